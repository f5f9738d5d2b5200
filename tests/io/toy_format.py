"""A whole file format, to start a new one from. docs/development.md points here."""

import json
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from segnet.errors import UserError
from segnet.io.codec import Codec, Mask, Source
from segnet.io.raw import COPY_AGAIN, RawVolume
from segnet.volumes.geometry import Geometry


def read(source: Source) -> RawVolume:
    try:
        with np.load(source.path) as file:
            voxels, grid = file["voxels"], json.loads(str(file["grid"]))
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise UserError(f"{source.path} is damaged: {error}", remedy=COPY_AGAIN) from error
    fields = {key: tuple(own) if isinstance(own, list) else own for key, own in grid.items()}
    return RawVolume(voxels[None], Geometry(**fields))


def write(mask: Mask, path: Path) -> None:
    with path.open("wb") as stream:
        np.savez(stream, voxels=mask.labels.array, grid=json.dumps(asdict(mask.labels.geometry)))


CODEC = Codec(read, write)
