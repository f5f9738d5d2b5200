"""Units and spacings in NRRD headers."""

from pathlib import Path

import pytest
import SimpleITK as sitk

from segnet.io.reading import read_label_map
from segnet.io.writing import write_mask
from tests.scans import assert_same_grid

SPACE = "space: RAS\nspace directions: (0,25,0) (50,0,0) (0,0,100)\nspace origin: (1000,0,0)\n"
PATH = Path("a.nrrd")


def read(fields):
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 3 2\n{fields}encoding: raw\n\n"
    PATH.write_bytes(header.encode() + bytes(range(24)))
    return read_label_map(PATH)


@pytest.mark.parametrize(
    ("unit", "mm"),
    [("microns", 1e-3), ("µm", 1e-3), ("um", 1e-3), ("cm", 10), ("m", 1e3), ("mm", 1), ("", 1)],
)
def test_units_become_millimetres(unit, mm):
    units = f'units: "{unit}" "{unit}" "{unit}"\n'
    for fields in ("spacings: 25 50 100\n" + units, f"{SPACE}space {units}"):
        grid = read(fields).geometry
        assert grid.spacing_known and grid.spacing_mm == pytest.approx((25 * mm, 50 * mm, 100 * mm))
    assert grid.origin_mm == pytest.approx((-1000 * mm, 0, 0))


@pytest.mark.parametrize(
    "fields", ["", "spacings: 1 2 nan\n", SPACE + 'space units: "pixel" "pixel" "pixel"\n']
)
def test_a_missing_spacing_or_an_unknown_unit_gives_no_millimetres(fields, caplog):
    assert not read(fields).geometry.spacing_known
    assert "sizes are in voxels" in caplog.text


@pytest.mark.parametrize("name", ["mask.nrrd", "mask.nhdr", "mask.seg.nrrd"])
def test_a_mask_has_its_scans_unit_and_so_overlays_it_in_itk(name):
    labels = read(SPACE + 'space units: "microns" "microns" "microns"\n')
    write_mask(labels, Path(name), {str(value): (value,) for value in range(24)}, PATH)
    assert_same_grid(sitk.ReadImage(name), sitk.ReadImage(PATH))
    assert read_label_map(Path(name)).geometry.spacing_mm == pytest.approx((0.025, 0.05, 0.1))
