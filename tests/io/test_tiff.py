"""TIFF files as other programs lay them out and calibrate them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

from segnet import UserError
from segnet.io.reading import read_image, read_label_map, read_raw
from segnet.io.writing import write_mask
from segnet.volumes.alignment import aligned_channel

PATH = Path("a.tif")
RAMP = np.arange(3 * 20 * 27).reshape(3, 20, 27)
OME = '<?xml version="1.0"?><OME><Image><Pixels SizeC="1" SizeZ="3" {}></Pixels></Image></OME>'


def by_hand(pages, tile=None, photometric=1, order="<", deflate=False):
    """From (pages, y, x) or (pages, y, x, samples). Booleans take one bit."""
    data, link = bytearray({"<": b"II*\0", ">": b"MM\0*"}[order] + bytes(4)), 4
    for page in map(np.atleast_3d, pages):
        height, width, samples = page.shape
        blocks = [page]
        if tile:
            page = np.pad(page, [(0, -height % tile), (0, -width % tile), (0, 0)])
            corners = [(y, x) for y in range(0, height, tile) for x in range(0, width, tile)]
            blocks = [page[y : y + tile, x : x + tile] for y, x in corners]
        starts = []
        for block in blocks:
            stored = block.astype(block.dtype.newbyteorder(order))
            starts.append(len(data))
            raw = (np.packbits(block, axis=1) if block.dtype == bool else stored).tobytes()
            data += zlib.compress(raw) if deflate else raw
        sizes = np.diff([*starts, len(data)]).tolist()
        bits = 1 if page.dtype == bool else 8 * page.itemsize
        kind = {"i": 2, "f": 3}.get(page.dtype.kind, 1)
        tags = {256: [width], 257: [height], 258: [bits] * samples, 262: [photometric]}
        tags |= {259: [8 if deflate else 1], 277: [samples], 339: [kind] * samples}
        strips = {273: starts, 278: [height], 279: sizes}
        tags |= {322: [tile], 323: [tile], 324: starts, 325: sizes} if tile else strips
        entries = b""
        for tag, values in sorted(tags.items()):
            entry = (tag, 4, len(values), values[0] if len(values) == 1 else len(data))
            entries += struct.pack(order + "HHII", *entry)
            data += struct.pack(f"{order}{len(values)}I", *values)
        struct.pack_into(order + "I", data, link, len(data))
        data += struct.pack(order + "H", len(tags)) + entries + bytes(4)
        link = len(data) - 4
    PATH.write_bytes(data)
    return PATH


def stack(count=3, **options):
    first, *rest = map(PIL.Image.fromarray, RAMP[:count].astype(np.uint16))
    first.save(PATH, save_all=True, append_images=rest, **options)
    return read_image(PATH).geometry


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "i4", "u4", "i8", "f4", "f8"])
def test_tiles_are_read_as_written(kind, order, deflate):
    array = (RAMP - 100).astype(kind)
    path = by_hand(array, 16, order=order, deflate=deflate)
    np.testing.assert_array_equal(read_raw(path).array, array[None])


def test_tiled_labels_and_colours_are_read_as_written():
    labels = (RAMP[:1] % 3).astype(np.uint16)
    for kind, photometric in (("u2", 1), ("u2", 0), ("u1", 0)):
        found = read_label_map(by_hand(labels.astype(kind), 16, photometric))
        np.testing.assert_array_equal(found.array, labels)
    colours = np.moveaxis(RAMP, 0, -1)[None].astype(np.uint8)
    np.testing.assert_array_equal(read_image(by_hand(colours, 16, 2)).array[:, 0], RAMP % 256)


def test_tiles_keep_16_bits_of_colour():
    path = by_hand(np.moveaxis(RAMP, 0, -1)[None].astype("u2"), 16, photometric=2)
    np.testing.assert_array_equal(read_image(path).array[:, 0], RAMP)


@pytest.mark.parametrize("photometric", [0, 1])
@pytest.mark.parametrize("tile", [None, 16])
def test_the_set_bits_of_a_boolean_mask_are_the_structure(photometric, tile):
    mask = RAMP % 7 == 0
    np.testing.assert_array_equal(read_label_map(by_hand(mask, tile, photometric)).array > 0, mask)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"dpi": (72, 72)}, {"dpi": (300, 300), "description": "ImageJ=1.54\nunit=inch\n"}],
)
def test_print_resolution_is_no_spacing(count, options):
    grid = stack(count, **options)
    assert grid.spacing_mm == (1, 1, 1) and not grid.spacing_known


@pytest.mark.parametrize(
    ("description", "mm"),
    [
        ("ImageJ=1.54\nslices=3\nunit=mm\nspacing=3\n", 1),
        ("ImageJ=1.54\nunit=\\u00B5m\nspacing=3.0\n", 1e-3),
        ("ImageJ=1.54\nunit=micron\nzunit=nm\nspacing=3000\n", 1e-3),
        (OME.format('PhysicalSizeX="0.5" PhysicalSizeY="0.25" PhysicalSizeZ="3"'), 1e-3),
        (
            OME.format(
                'PhysicalSizeX="500" PhysicalSizeXUnit="µm" PhysicalSizeY="250" '
                'PhysicalSizeZ="0.3" PhysicalSizeZUnit="cm"'
            ),
            1,
        ),
    ],
)
def test_a_calibration_is_the_spacing_of_scan_and_mask(description, mm):
    grid = stack(
        description=description.encode(), resolution_unit=1, x_resolution=2, y_resolution=4
    )
    assert grid.spacing_known and grid.spacing_mm == pytest.approx((0.5 * mm, 0.25 * mm, 3 * mm))
    write_mask(read_label_map(PATH), Path("mask.tif"), scan=PATH)
    assert read_label_map(Path("mask.tif")).geometry.spacing_mm == pytest.approx(grid.spacing_mm)


def test_a_stack_with_no_distance_between_slices_has_no_volume():
    options = {"description": "ImageJ=1.54\nunit=mm\n", "x_resolution": 2, "y_resolution": 2}
    assert not stack(3, **options).spacing_known and stack(1, **options).spacing_known


def test_a_mask_overlays_a_picture_in_programs_that_go_by_its_resolution():
    stack(dpi=(300, 150))
    write_mask(read_label_map(PATH), Path("mask.tif"), scan=PATH)
    assert sitk.ReadImage("mask.tif").GetSpacing() == sitk.ReadImage(PATH).GetSpacing()


def test_stacks_over_time_are_not_taken_for_one():
    with pytest.raises(UserError, match="each point in time"):
        stack(description="ImageJ=1.54\nslices=2\nframes=2\n")


def test_a_channel_with_no_spacing_pairs_by_pixel_or_not_at_all():
    grid = stack(description="ImageJ=1\nunit=mm\nspacing=2\n", x_resolution=2, y_resolution=2)
    stack()
    np.testing.assert_array_equal(aligned_channel(read_image(PATH), grid, "b").array[0], RAMP)
    stack(2)
    with pytest.raises(UserError, match="gives no spacing"):
        aligned_channel(read_image(PATH), grid, "b")


@pytest.mark.parametrize(
    "options",
    [
        {"truncate": True},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"bigtiff": True, "predictor": True},
    ],
)
def test_large_stacks_have_all_their_slices(options):
    array = np.concatenate([RAMP, RAMP]).astype(np.uint16)
    tifffile.imwrite(PATH, array, compression="lzw" if "predictor" in options else None, **options)
    np.testing.assert_array_equal(read_image(PATH).array[0], array)


def test_colours_in_separate_planes_are_channels():
    tifffile.imwrite(PATH, RAMP.astype(np.uint16), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_image(PATH).array[:, 0], RAMP)
