"""FreeSurfer's .mgh, and .mgz, which is the same in gzip."""

import gzip
import io
import math
import struct
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.freesurfer import mghformat

from segnet.errors import UserError
from segnet.io import nifti
from segnet.io.codec import OTHER_FORMAT, Codec, Mask, Source
from segnet.io.raw import (
    ASSUMED_SPACING,
    COPY_AGAIN,
    RawVolume,
    channels_first,
    check_size,
    cut_short,
    decompressing,
)
from segnet.volumes.geometry import Geometry, as_floats, as_triple
from segnet.volumes.notices import warn

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_TYPES = {0: ">u1", 1: ">i4", 3: ">f4", 4: ">i2", 10: ">u2"}
_COMMAND_LINE = 3  # A tag after the voxels, with any text.
_MARK = (
    struct.pack(">iq", _COMMAND_LINE, len(ASSUMED_SPACING) + 1) + f"{ASSUMED_SPACING}\0".encode()
)


def read(source: Source) -> RawVolume:
    path = source.path
    with decompressing(path), nifti.opened(path) as stream:
        fields = _fields(path, stream.read(mghformat.DATA_OFFSET))
        dtype = np.dtype(_TYPES[int(fields["type"])])
        needed = math.prod(fields["dims"].tolist()) * dtype.itemsize
        data = nifti.read_up_to(stream, needed)
        tags = stream.read(2**16)
        stream.seek(0, io.SEEK_END)  # The end of a gzip stream holds its checksum.
    if len(data) < needed:
        raise cut_short(path, len(data), needed)
    grid = _geometry(path, fields, spacing_known=_MARK not in tags)
    return RawVolume(channels_first(np.frombuffer(data, dtype), grid, 1), grid)


def write(mask: Mask, path: Path) -> None:
    array, grid = mask.labels.array, mask.labels.geometry
    if array.dtype.itemsize > 4:
        raise UserError(f"{path.name}: this format cannot hold the values", remedy=OTHER_FORMAT)
    image: Any = nibabel.MGHImage(array.T, _RAS_TO_LPS @ grid.affine)
    data = image.to_bytes() if grid.spacing_known else image.to_bytes() + _MARK
    path.write_bytes(gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".mgz" else data)


def _fields(path: Path, block: bytes) -> Any:
    """Unlike nibabel's header, these still tell whether the file gave an orientation."""
    if len(block) < mghformat.DATA_OFFSET:
        raise UserError(f"{path} has no whole MGH header", remedy=COPY_AGAIN)
    fields = np.frombuffer(block, mghformat.header_dtype, 1)[0]
    # The version's higher bytes may tell what the volume is for, such as labels.
    if fields["version"] & 0xFF != 1 or int(fields["type"]) not in _TYPES:
        raise UserError(f"{path} is no MGH file, or its header is damaged", remedy=COPY_AGAIN)
    check_size(path, fields["dims"].tolist())
    return fields


def _geometry(path: Path, fields: Any, spacing_known: bool) -> Geometry:
    size = as_triple(fields["dims"][:3])
    if fields["goodRASFlag"] <= 0:
        warn("the header gives no spacing, so sizes are in voxels", path)
        warn("the header does not say how the scan lies, so FreeSurfer's LIA is assumed", path)
        spacing, centre, spacing_known = np.ones(3), np.zeros(3), False
        axes = np.array([[-1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
    else:
        spacing, axes, centre = fields["delta"], fields["Mdc"].T, fields["Pxyz_c"]
    to_lps = _RAS_TO_LPS[:3, :3]
    origin = to_lps @ (centre - axes @ (spacing * np.divide(size, 2)))
    placement = as_floats(spacing), as_floats(origin), as_floats(to_lps @ axes)
    is_oriented = bool(fields["goodRASFlag"] > 0)
    return Geometry(size, *placement, spacing_known=spacing_known, orientation_known=is_oriented)


CODEC = Codec(read, write)
