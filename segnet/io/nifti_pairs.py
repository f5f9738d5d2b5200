"""A header, .hdr, with its voxels in an .img: NIfTI pairs, and Analyze 7.5, from which they come.

Analyze's programs never agreed on left and right, so its header counts as silent on them.
"""

import gzip
from pathlib import Path
from typing import Any

import nibabel

from segnet.errors import UserError
from segnet.io import nifti
from segnet.io.codec import Codec, Mask, Source
from segnet.io.formats import format_of, header_of, stem
from segnet.io.raw import ASSUMED_SPACING, RawVolume, decompressing, found_data_file

_PLACEMENT = ("pixdim", "vox_units", "orient", "originator")


def read(source: Source) -> RawVolume:
    path = header_of(source.path)
    return nifti.read_voxels(path, nifti.read_header(path), _data_file(source.path))


def write(mask: Mask, path: Path) -> None:
    """An Analyze scan gets an Analyze mask, which any program will turn as it turns the scan."""
    image = nifti.placed_mask(mask)
    header = nibabel.nifti1.Nifti1PairHeader.from_header(image.header)
    header["magic"], header["vox_offset"] = header.pair_magic, 0
    header.set_slope_inter(1, 0)
    if original := _analyze_header(mask.scan):
        header = nibabel.AnalyzeHeader()
        header.set_data_shape(image.shape)
        header.set_data_dtype(image.get_data_dtype())
        for key in _PLACEMENT:
            header[key] = original[key]
        if original.endianness != header.endianness:  # SPM keeps five 16-bit numbers there.
            header = header.as_byteswapped(original.endianness)
        if not mask.labels.geometry.spacing_known:
            header["descrip"] = ASSUMED_SPACING
    voxels = image.dataobj.astype(header.get_data_dtype()).tobytes("F")
    for file, data in zip(files_written(path), (header.binaryblock, voxels), strict=True):
        file.write_bytes(gzip.compress(data, 6, mtime=0) if _is_zipped(file) else data)


def files_read(path: Path) -> list[Path]:
    """The header, then the voxels. Either stands for the pair."""
    if (header := header_of(path)) != path:
        return [header, path]
    own = files_written(path)[1]
    return [path, own if own.is_file() else found_data_file(path.parent, f"{stem(path)}.img")]


def files_written(path: Path) -> list[Path]:
    return [path, path.with_name(stem(path) + (".img.gz" if _is_zipped(path) else ".img"))]


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _data_file(path: Path) -> Path:
    if not (file := files_read(path)[1]).is_file():
        raise UserError(
            f"{path} keeps its voxels in {file.name}, which is missing",
            remedy="put that file beside the header.",
        )
    return file


def _analyze_header(scan: Source | None) -> Any:
    if scan is None or (row := format_of(scan)) is None or row.module != __name__:
        return None
    with decompressing(scan.path), nifti.opened(header_of(scan.path)) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    if not nifti.is_analyze(block):
        return None
    return nibabel.AnalyzeHeader(block[: nibabel.AnalyzeHeader.sizeof_hdr], check=False)


CODEC = Codec(read, write, files_read, files_written)
