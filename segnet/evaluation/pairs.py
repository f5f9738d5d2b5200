"""A case's label map and a prediction for it, checked and on one grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Literal

import numpy as np

from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.data.patterns import structure_files
from segnet.data.tags import check_same_patient
from segnet.errors import UserError
from segnet.io.class_files import is_per_class
from segnet.io.formats import is_picture, is_scan
from segnet.io.raw import check_size
from segnet.io.reading import (
    holds_contours,
    read_image,
    read_irregular_grid,
    read_label_map,
    read_segment_names,
    read_segmentation,
)
from segnet.io.segments import needs_scan
from segnet.labels.scheme import LabelScheme
from segnet.labels.unwanted import misspelt
from segnet.runtime.parallel import MultiError
from segnet.text import join_some
from segnet.volumes.alignment import aligned_labels, grown_to_hold, shares_lattice
from segnet.volumes.geometry import Geometry, apply_map, box_corners
from segnet.volumes.notices import collect_notices, notice
from segnet.volumes.orientation import oriented_like
from segnet.volumes.volume import LabelMap

# Whether the model trained on a case's scan: not at all, with its labels, or without them.
Subset = Literal["held_out", "training", "unlabelled", "unknown"]


@dataclass(frozen=True)
class EvalCase:
    """A case to score."""

    source: Case  # Its labels, and its images if there are any.
    prediction: Path  # With {class} in it, where each structure has a file.
    own: bool = False  # The masks are segnet's, and so lie on the scan's grid.
    subset: Subset = "unknown"
    read: Callable[[Path], LabelMap] | None = None  # For a prediction that is no plain label map.

    @property
    def name(self) -> str:
        return self.source.name


def read_pair(case: EvalCase, prediction: Path, reading: ReadOptions) -> tuple[LabelMap, LabelMap]:
    """The prediction and the reference."""
    predicted = _as_labels(case.name, prediction, reading.scheme)
    files, source = predicted.label_files, replace(case.source, images=predicted.images)
    if {file.resolve() for file in files} & {file.resolve() for file in source.label_files}:
        raise scored_against_itself(prediction)
    check_same_patient(case.source, files)
    boxed = _is_boxed(source.label_files[0])
    unplaced = not reading.trust_headers or any(map(is_picture, [*files, *source.label_files]))
    if case.read and prediction == case.prediction:
        mask = case.read(prediction)
    else:
        mask = _read_prediction(case, predicted, reading)
    if not unplaced:
        mask = replace(mask, geometry=_with_own_slices(mask.geometry, case.source))
    if boxed:
        if reading.trust_headers and not case.own:
            for reference in _boxes(source.label_files, mask.geometry):
                if not shares_lattice(reference, mask.geometry):
                    raise _on_another_grid(prediction, mask.geometry, reference)
        drawn_on = case.source if holds_contours(source.label_files[0]) else source
        return mask, read_labels(drawn_on, mask.geometry, reading)
    if unplaced:
        # Only the picture itself can tell how a label map with no EXIF orientation lies on it.
        has_picture = case.own and any(map(is_picture, case.source.images.values()))
        labels = read_labels(case.source if has_picture else source, mask.geometry, reading)
        grid = _unplaced_grid(case, mask.geometry, reading)
        return replace(mask, geometry=grid), replace(labels, geometry=grid)
    labels = read_labels(source, None, reading)
    turned = oriented_like(mask, labels.geometry)
    if labels.geometry.matches(turned.geometry):
        return replace(turned, geometry=labels.geometry), labels
    if mask.geometry.slices_mm:  # Only the scan tells where a label map's uneven slices lie.
        return mask, read_labels(source, mask.geometry, reading)
    if not case.own:
        raise _on_another_grid(prediction, mask.geometry, labels.geometry)
    with collect_notices():
        on_scan = read_labels(source, mask.geometry, reading)  # It refuses what training would.
        if not _covers(labels.geometry, mask.geometry):
            return mask, on_scan
        resampled = aligned_labels(mask, labels.geometry, prediction, boxed=True)
    notice("Masks are scored on their label maps' grids, by nearest neighbour", case.name)
    return resampled, labels


def _as_labels(name: str, prediction: Path, scheme: LabelScheme) -> Case:
    """A tool may write many more structures than are scored. Those of no class are left out."""
    if not is_per_class(prediction):
        return Case(name, {"prediction": prediction}, prediction)
    found = structure_files(prediction)
    values = {own: scheme.value_of_structure(own) for own in found}
    others = [] if scheme.is_open else [own for own in found if values[own] is None]
    if problems := misspelt(others, set(values.values()), scheme, prediction):
        raise MultiError(problems)
    if not (kept := {own: file for own, file in found.items() if own not in others}):
        raise UserError(
            f"no mask is named after a class; there is {join_some(found) or 'none'}  {prediction}",
            remedy=f"name the files after {join_some(scheme.foreground_names)}, or list their "
            "names in data.aliases.",
        )
    if others:
        notice(f"Predicted structures that are no class are left out: {join_some(others)}", name)
    return Case(name, {"prediction": next(iter(kept.values()))}, None, kept)


def _read_prediction(case: EvalCase, source: Case, reading: ReadOptions) -> LabelMap:
    prediction = source.label_files[0]
    # segnet's own .seg.nrrd spans its scan. Its DICOM SEG lacks the empty slices, as others do.
    whole = is_scan(prediction) and (case.own or not reading.trust_headers)
    if whole or not _is_boxed(prediction) or is_picture(case.source.label_files[0]):
        return read_labels(source, None, reading)
    placed = replace(reading, trust_headers=True)
    if holds_contours(prediction):
        source = replace(case.source, label=source.label, structures=source.structures)
    return read_labels(source, _grid_for_box(case, source.label_files), placed)


def _grid_for_box(case: EvalCase, predicted: Sequence[Path]) -> Geometry:
    """The label map's grid, or else the scan's; with neither, a box round both segmentations."""
    prediction = predicted[0]
    files, boxed = case.source.label_files, _is_boxed(case.source.label_files[0])
    if case.source.images and (case.own or boxed):
        grid = _scan_grid(case.source)
    elif not boxed:
        grid = read_label_map(files[0]).geometry
        grid = _irregular_grid(case.source) or grid
    elif contours := [file for file in (prediction, *files) if holds_contours(file)]:
        raise needs_scan(contours[0])
    else:
        # An object of few frames may not show its slices' distance. The finest is the true one.
        boxes = sorted(_boxes([*predicted, *files], None), key=lambda box: box.voxel_mm3)
        grid = reduce(grown_to_hold, boxes) if boxes else read_segmentation(prediction)[0].geometry
        check_size(prediction, grid.size)
    for box in _boxes(predicted, grid):
        if not shares_lattice(box, grid):
            raise _on_another_grid(prediction, box, grid)
    return grid


def _with_own_slices(grid: Geometry, case: Case) -> Geometry:
    """A mask's header cannot say which of its planes are the slices of an uneven scan."""
    scan = _irregular_grid(case)
    return scan if scan and scan.matches(grid) else grid


def _irregular_grid(case: Case) -> Geometry | None:
    if not case.images:
        return None
    channel, path = next(iter(case.images.items()))
    return read_irregular_grid(path, case.series.get(channel)) if path.exists() else None


def _is_boxed(path: Path) -> bool:
    """Files with segments span only their segments, and so have no grid to keep."""
    return read_segment_names(path) is not None


def _boxes(files: Sequence[Path], scan: Geometry | None) -> list[Geometry]:
    boxed = (file for file in files if _is_boxed(file) and not holds_contours(file))
    grids = (read_segmentation(file, scan)[0].geometry for file in boxed)
    # One voxel is how Slicer saves segments that are all empty.
    return [grid for grid in grids if grid.size != (1, 1, 1)]


def _scan_grid(case: Case) -> Geometry:
    channel, path = next(iter(case.images.items()))
    return read_image(path, case.series.get(channel)).geometry


def scored_against_itself(path: Path) -> UserError:
    return UserError(
        f"{path} is both the prediction and the label map, and would score perfectly",
        remedy="point --predictions at the model's masks, and --labels at the reference.",
    )


def _on_another_grid(prediction: Path, predicted: Geometry, reference: Geometry) -> UserError:
    return UserError(
        f"the prediction is on another grid than the label map  {prediction}",
        details=[f"prediction: {predicted}", f"label map:  {reference}"],
        remedy="write each prediction on its label map's grid; if only a header is wrong, add "
        "--set data.trust_headers=false to pair the two voxel by voxel.",
    )


def _unplaced_grid(case: EvalCase, predicted: Geometry, reading: ReadOptions) -> Geometry:
    """For files that pair voxel by voxel. Tools often drop a header, so theirs comes last."""
    source, scan = case.source, None
    with collect_notices():
        reference = read_label_map(source.label_files[0], reading.trust_headers).geometry
        if source.images and not (reading.trust_headers and reference.spacing_known):
            scan = _scan_grid(source)
    if scan and scan.size == predicted.size and (scan.spacing_known or not reference.spacing_known):
        if not case.own and not reference.matches(predicted):
            notice("Where the headers differ, millimetres are the scan's", case.name)
        return scan
    if not reference.spacing_known:
        # A format that must state a size gets 1 mm from a tool that knew none.
        is_stated = predicted.spacing_known and not np.allclose(predicted.spacing_mm, 1)
        return replace(predicted, spacing_known=is_stated)
    if reference.matches(predicted):
        return reference
    if case.own and predicted.spacing_known:
        return predicted
    notice("Where the headers differ, millimetres are the label map's", case.name)
    return reference


def _covers(outer: Geometry, inner: Geometry) -> bool:
    corners = apply_map(outer.to_indices @ inner.affine, box_corners(inner.size))
    return bool(((corners >= -1) & (corners <= np.array(outer.size))).all())
