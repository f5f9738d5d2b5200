"""PNG. Its print resolution is no spacing; the scale of its subject, which ITK writes, is."""

from dataclasses import replace
from pathlib import Path

import PIL.Image
import PIL.ImageSequence
import SimpleITK as sitk

from segnet.io import itk, pictures
from segnet.io.codec import Codec, Mask, Source
from segnet.io.raw import RawVolume, check_size
from segnet.volumes.volume import LabelMap


def read(source: Source) -> RawVolume:
    stored = _by_pillow(source) or itk.read(source.path, "PNGImageIO")
    grid = replace(stored.geometry, spacing_known=stored.geometry.spacing_mm != (1, 1, 1))
    # A fourth channel is transparency.
    return pictures.without_colour(replace(stored, array=stored.array[:3], geometry=grid), source)


def write(mask: Mask, path: Path) -> None:
    labels = pictures.unsigned(mask.labels, path, most_slices=1)
    if not labels.geometry.spacing_known:
        labels = LabelMap(labels.array, replace(labels.geometry, spacing_mm=(1.0, 1.0, 1.0)))
    sitk.WriteImage(itk.from_label_map(labels), path, True, imageIO="PNGImageIO")


def _by_pillow(source: Source) -> RawVolume | None:
    if (picture := pictures.opened(source.path)) is None:
        return None  # ITK names any damage.
    with picture:
        if picture.mode not in pictures.PILLOW_MODES:
            return None
        check_size(source.path, (*picture.size, getattr(picture, "n_frames", 1)))
        stored = pictures.by_pillow(PIL.ImageSequence.Iterator(picture), source)
    with PIL.Image.open(source.path) as again:
        again.verify()  # Its checksums.
    return stored


CODEC = Codec(read, write, read_palette=pictures.read_palette)
