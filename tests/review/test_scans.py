"""Whatever a scan's format, `train` reads a stroke on the voxels that the page showed under it."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

import segnet
from segnet.data.find import find_sets
from segnet.data.labels import ReadOptions
from segnet.data.load import read_case
from segnet.pipeline.loading import open_project
from tests import scanners
from tests.contours import box, placed, write_rtstruct
from tests.exports import save, write_series
from tests.review.served import served, write_config
from tests.scans import GRID, make_case, voxels

SCAN = make_case(0)[0]


def turned_photograph():
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray((voxels(SCAN)[4] // 2).astype(np.uint8)).save("a.jpg", exif=exif)


def two_channels():
    save(SCAN, Path("a_t1.mha"))
    save(sitk.Shrink(SCAN, (2, 2, 1)), Path("a_t2.mha"))


KINDS = {
    "tilted": ("'{case}/'", lambda: scanners.write_stack(Path("a"), SCAN, degrees=20)),
    "uneven": (
        "'{case}/'",
        lambda: scanners.write_stack(
            Path("a"), SCAN, scanners.TWO_THICKNESSES, 0, [2.5] * 5 + [5] * 5
        ),
    ),
    "x-ray": ("'{case}.dcm'", lambda: scanners.saved(scanners.x_ray(SCAN), Path("a.dcm"))),
    "photograph": ("'{case}.jpg'", turned_photograph),
    "stack": ("'{case}.tif'", lambda: tifffile.imwrite("a.tif", voxels(SCAN))),
    "channels": ("{t1: '{case}_t1.mha', t2: '{case}_t2.mha'}", two_channels),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stroke_is_read_where_it_was_shown(kind):
    pattern, write = KINDS[kind]
    write()
    with served(write_config(pattern, "  classes: {liver: 1}\n")) as client:
        client.paint("a", 0, (3, 5), (6, 9))
        shown = client.pixels("a", 0, 0)[3:5, 6:9]
    data = open_project(segnet.load_config("config.yaml")).config.data
    scan, labels, _ = read_case(find_sets(data, labels_needed=True).pool[0], ReadOptions.of(data))
    assert sorted(scan.array[0][labels.array == 1]) == sorted(shown.ravel())


def test_a_test_case_with_contours_is_mended_apart_from_its_namesake():
    for folder in ("train/a", "test/a"):
        files = write_series(Path(folder, "image"), SCAN)
        outlines = [placed(GRID, z, box(4, 9, 4, 7)) for z in (4, 5)]
        write_rtstruct(Path(folder, "RS.dcm"), files, {"Liver": outlines})
    test = "  test: {images: 'test/{case}/image', labels: 'test/{case}/RS.dcm'}\n"
    config = write_config("train/{case}/image", "  labels: train/{case}/RS.dcm\n" + test)
    with served(config) as client:
        client.paint("test/a", 0, (0, 1), (0, 3))
        assert client.states() == {"a": "labelled", "test/a": "edited"}
    data = segnet.load_config(config).data
    sets, reading = find_sets(data, True), ReadOptions.of(data)
    cases = [*sets.pool, *sets.test]
    counts = [read_case(case, reading.with_structures_of(cases))[1].array.sum() for case in cases]
    assert counts == [30, 33]
