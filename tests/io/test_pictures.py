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


@pytest.mark.parametrize("name", ["a.bmp", "a.gif", "a.JPEG"])
@pytest.mark.parametrize("channels", [1, 3])
def test_everyday_pictures_are_scans_and_cut_ones_are_refused(name, channels):
    array = np.kron(COLOURS[..., :channels], np.ones((8, 8, 1), np.uint8))
    PIL.Image.fromarray(array.squeeze()).save(name, quality=100, subsampling=0)
    found = read_image(Path(name)).array[:, 0]
    np.testing.assert_allclose(found, np.moveaxis(array, -1, 0), atol=3 * (name == "a.JPEG"))
    data = Path(name).read_bytes()
    for length in (0, 10, len(data) // 2, len(data) - 40):
        Path(name).write_bytes(data[:length])
        with pytest.raises(UserError, match=name):
            read_image(Path(name))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_are_kept(name, channels):
    array = COLOURS[..., :channels].astype(np.uint16) * 200 + 7
    sitk.WriteImage(sitk.GetImageFromArray(array.squeeze(), isVector=channels > 1), name)
    np.testing.assert_array_equal(read_image(Path(name)).array[:, 0], np.moveaxis(array, -1, 0))


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_grey_that_is_marked_as_transparent_keeps_its_value(name):
    PIL.Image.fromarray(INDICES * 100).save(name, transparency=0)
    np.testing.assert_array_equal(read_image(Path(name)).array[:, 0], [INDICES * 100])
    np.testing.assert_array_equal(read_label_map(Path(name)).array[0], INDICES * 100)


def test_a_fourth_channel_is_dropped_only_if_it_is_transparency():
    array = np.dstack([COLOURS, COLOURS[..., 0] // 2])
    PIL.Image.fromarray(array).save("a.tif")
    assert len(read_image(Path("a.tif")).array) == 3
    sitk.WriteImage(sitk.GetImageFromArray(array, isVector=True), "a.tif")
    assert len(read_image(Path("a.tif")).array) == 4


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "PNG"), ("a.png", "TIFF"), ("a.tif", "BMP")])
def test_the_content_tells_the_format(name, kind):
    PIL.Image.fromarray(INDICES).save(name, kind)
    np.testing.assert_array_equal(read_label_map(Path(name)).array[0], INDICES)


def test_a_changed_byte_in_a_png_is_noticed():
    PIL.Image.fromarray(COLOURS).save("a.png", compress_level=0)
    data = bytearray(Path("a.png").read_bytes())
    data[-30] ^= 1
    Path("a.png").write_bytes(data)
    with pytest.raises(UserError, match="checksum"):
        read_image(Path("a.png"))


def test_the_frames_of_a_gif_are_slices():
    stack = np.moveaxis(COLOURS, -1, 0)
    first, *rest = map(PIL.Image.fromarray, stack)
    first.save("a.gif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(read_image(Path("a.gif")).array, [stack])
