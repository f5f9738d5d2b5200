from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from segnet import UserError
from segnet.io.reading import read_image, read_label_map
from segnet.io.writing import write_mask
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import LabelMap
from tests.scans import voxels

COLOURS = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
INDICES = COLOURS[..., 0] % 3
BOTH = pytest.mark.parametrize("name", ["a.png", "a.tif", "a.TIFF"])


@BOTH
@pytest.mark.parametrize("mode", ["L", "LA", "I;16", "RGB", "RGBA", "P"])
def test_grey_gives_one_channel_and_colour_three(name, mode):
    grey = mode in ("L", "LA", "I;16")
    picture = PIL.Image.fromarray(COLOURS[..., 0] if grey else COLOURS)
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(name)
    image = read_image(Path(name))
    np.testing.assert_array_equal(
        image.array[:, 0], np.moveaxis(COLOURS, -1, 0)[: 1 if grey else 3]
    )
    assert image.geometry.planar


@BOTH
def test_label_maps_of_one_bit_a_palette_or_grey_in_colour_give_their_values(name):
    indexed = PIL.Image.fromarray(INDICES)
    indexed.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    for picture, values in (
        (indexed, INDICES),
        (PIL.Image.fromarray(INDICES > 0), 255 * (INDICES > 0)),
        (PIL.Image.fromarray(INDICES * 100).convert("RGBA"), INDICES * 100),
    ):
        picture.save(name)
        np.testing.assert_array_equal(read_label_map(Path(name)).array[0], values)
    indexed.convert("RGB").save(name)
    with pytest.raises(UserError, match="is a colour picture"):
        read_label_map(Path(name))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_mask_keeps_values_over_255_and_refuses_what_it_cannot_hold(name):
    grid = Geometry((7, 5, 1), (0.25, 0.5, 1), planar=True)
    write_mask(LabelMap(INDICES[None] * np.int16(850), grid), Path(name))
    np.testing.assert_array_equal(voxels(name), INDICES * np.int16(850))
    assert sitk.ReadImage(name).GetSpacing() == pytest.approx((0.25, 0.5))
    with pytest.raises(UserError, match="--format"):
        write_mask(LabelMap(INDICES[None] * np.int16(-1), grid), Path(name))


def test_a_stack_is_slices_and_a_cut_one_is_refused():
    sitk.WriteImage(sitk.GetImageFromArray(np.tile(COLOURS, 20), isVector=False), "a.tif")
    np.testing.assert_array_equal(read_image(Path("a.tif")).array[0], np.tile(COLOURS, 20))
    data = Path("a.tif").read_bytes()
    for length in range(0, len(data) - 30, 97):
        Path("a.tif").write_bytes(data[:length])
        with pytest.raises(UserError, match=r"a\.tif"):
            read_image(Path("a.tif"))


def test_channels_in_pages_are_not_taken_for_slices():
    page = PIL.Image.fromarray(INDICES)
    page.save("a.tif", save_all=True, append_images=[page], description="ImageJ=1.5\nchannels=2\n")
    with pytest.raises(UserError, match="channels as pages"):
        read_image(Path("a.tif"))
