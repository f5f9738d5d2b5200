"""DICOM scans: a folder of slices, or one file that holds a whole volume or an X-ray."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from segnet.errors import UserError
from segnet.io.codec import Codec, Source
from segnet.io.dicom_files import is_dicom, slice_files
from segnet.io.dicom_headers import Slice
from segnet.io.dicom_pixels import values_of
from segnet.io.dicom_scans import is_whole
from segnet.io.dicom_series import Series, any_slice, chosen, series_in, stacked
from segnet.io.dicom_stack import stack
from segnet.io.dicom_tags import scan_tags
from segnet.io.raw import RawVolume, ScanTags, check_size
from segnet.io.suv import suv_factors
from segnet.text import join_some
from segnet.volumes.geometry import Geometry
from segnet.volumes.notices import collect_notices, notice, warn
from segnet.volumes.slices import spread

_PROJECTIONS = {"TOMO", "GATED TOMO"}


def claims(source: Source) -> bool:
    return source.path.is_dir() or is_dicom(source.path)


def read(source: Source) -> RawVolume:
    path = source.path
    series = chosen(path, source.series)
    _check_is_a_scan(path, series)
    stacks = [stack(path, own) for own in series.volumes.values()]
    (slices, grid), every = stacks[0], [one for own, _ in stacks for one in own]
    check_size(path, grid.size, len(stacks))
    _remark(path, series, slices, grid)
    array = values_of(every)
    if not source.as_labels and (
        pet := {s.file: t for s in every if (t := s.instance.suv_tags) is not None}
    ):
        factors = suv_factors(path, pet)
        array *= np.array([factors.get(one.file, 1) for one in every], np.float32)[:, None, None]
    array = array.reshape(-1, len(slices), *grid.shape[1:])
    grid = replace(grid, orientation_known=slices[0].has_axes or grid.planar)
    return RawVolume(spread(array, grid, source.as_labels), grid)


def _check_is_a_scan(path: Path, series: Series) -> None:
    first = series.slices[0].instance
    if path.is_file() and not is_whole(series_in(path)[0].slices):
        raise UserError(
            f"{path} is one DICOM file, and may be one slice of many",
            remedy="give the folder that holds its series.",
        )
    if first.tags.modality == "NM" and not _PROJECTIONS.isdisjoint(first.image_type):
        raise UserError(
            f"{path} holds the projections of a SPECT, and no slices",
            remedy="export its reconstruction.",
        )


def _remark(path: Path, series: Series, slices: Sequence[Slice], grid: Geometry) -> None:
    if not grid.spacing_known:
        warn("the DICOM files give no spacing or thickness, so sizes are in voxels", path)
    if not slices[0].has_axes and not grid.planar:
        warn("the DICOM files give no ImageOrientationPatient, so axial is assumed", path)
    if slices[0].doubt:
        warn(slices[0].doubt, path)
    if series.asides:
        notice("A localiser or a dose page among the slices is left out", series.asides[0].file)
    if grid.slices_mm and grid.skew > 1e-3:
        notice("Tilted scans are set upright inside, and their masks lean as they do", path)
    if grid.size[2] > len(slices):
        notice("Slices at several thicknesses are read on one finer, even grid", path)
    if len(names := list(series.volumes)) > 1:
        notice(
            f"The volumes {join_some(names)} of a series are its channels. To take one alone, add "
            f"its name to data.series, as in '{f'{series.description} {names[-1]}'.strip()}'",
            path,
        )


def read_tags(source: Source) -> ScanTags:
    path = source.path
    return any_slice(path, source.series).instance.tags if path.is_dir() else scan_tags(path)


def read_grid(source: Source) -> Geometry:
    with collect_notices():  # Reading says them.
        return stacked(source.path, chosen(source.path, source.series))[1]


def files_read(path: Path) -> list[Path]:
    return slice_files(path) if path.is_dir() else [path]


CODEC = Codec(read, files_read=files_read, read_tags=read_tags, read_grid=read_grid, claims=claims)
