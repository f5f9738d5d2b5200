"""Analyze and NIfTI pairs, FreeSurfer's files, and NRRD with bzip2, as nibabel and ITK see them."""

import bz2
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from segnet import UserError
from segnet.data.find import cases_from_paths
from segnet.data.patterns import find_cases
from segnet.io.formats import default_mask_extension
from segnet.io.reading import read_image, read_label_map
from segnet.io.writing import write_mask
from tests.scans import GRID, make_case

VOXELS = (np.arange(np.prod(GRID.size)).reshape(GRID.size) % 300).astype(np.int16)  # x, y, z
AFFINE = np.diag([-1, -1, 1, 1]) @ GRID.affine


def mask_of(scan):
    mask = Path("mask" + default_mask_extension(scan))
    write_mask(read_label_map(scan), mask, scan=scan)
    return nibabel.load(mask)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Pair, "a.hdr"),
        (nibabel.Nifti1Pair, "a.img"),
        (nibabel.Nifti2Pair, "a.hdr.gz"),
        (nibabel.Nifti1Pair, "a.img.gz"),
        (nibabel.MGHImage, "a.mgz"),
        (nibabel.MGHImage, "a.mgh"),
    ],
)
def test_scan_and_mask_lie_where_nibabel_puts_them(kind, name):
    kind(VOXELS, AFFINE).to_filename(name)
    image = read_image(Path(name))
    np.testing.assert_array_equal(image.array[0].T, VOXELS)
    assert image.geometry.matches(GRID, 1e-3) and image.geometry.spacing_known
    mask = mask_of(Path(name))
    assert isinstance(mask, nibabel.MGHImage if kind is nibabel.MGHImage else nibabel.Nifti1Pair)
    np.testing.assert_array_equal(mask.dataobj, VOXELS)
    np.testing.assert_allclose(mask.affine, AFFINE, atol=1e-3)


@pytest.mark.parametrize("order", "<>")
def test_analyze_is_silent_on_orientation_and_its_mask_is_analyze_too(order, caplog):
    header = nibabel.Spm99AnalyzeHeader(endianness=order)
    header.set_data_shape((*GRID.size, 1))
    header.set_data_dtype(np.int16)
    header.set_zooms((0.5, 2, 3, 0))
    header["origin"][:3], header["scl_slope"] = (3, 4, 5), 2
    Path("a.hdr").write_bytes(header.binaryblock)
    Path("a.img").write_bytes(VOXELS.astype(f"{order}i2").tobytes("F"))
    image = read_image(Path("a.hdr"))
    np.testing.assert_array_equal(image.array[0].T, 2 * VOXELS)
    assert image.geometry.spacing_mm == (0.5, 2, 3) and "LPS is assumed" in caplog.text
    mask = mask_of(Path("a.hdr"))
    assert not isinstance(mask, nibabel.Nifti1Pair)
    np.testing.assert_array_equal(mask.dataobj, 2 * VOXELS)
    np.testing.assert_array_equal(mask.affine, nibabel.load("a.hdr").affine)


def test_a_pair_is_one_scan():
    Path("data").mkdir()
    for number in range(3):
        for image, name in zip(make_case(number), ("", "_seg"), strict=True):
            sitk.WriteImage(image, f"data/c{number}{name}.hdr")
    segnet.init("data", output="config.yaml")
    assert "{case}_seg.hdr" in Path("config.yaml").read_text()
    for ending in ("hdr", "img", "*"):
        images, labels = (Path(f"data/{{case}}{own}.{ending}").absolute() for own in ("", "_seg"))
        cases = find_cases({"image": images}, labels)
        assert [(own.name, own.problem) for own in cases] == [(f"c{n}", None) for n in range(3)]
        assert read_label_map(cases[0].label).geometry.matches(GRID)
    for paths in ([Path("data")], sorted(Path("data").iterdir())):
        assert len(cases_from_paths(paths, "image")) == 6


@pytest.mark.parametrize(
    ("name", "damaged"),
    [("a.hdr", "a.img"), ("a.hdr.gz", "a.img.gz"), ("a.mgz",) * 2, ("a.mgh",) * 2],
)
def test_a_cut_or_missing_file_is_named(name, damaged):
    (nibabel.MGHImage if "mg" in name else nibabel.Nifti1Pair)(VOXELS, AFFINE).to_filename(name)
    data = Path(damaged).read_bytes()
    Path(damaged).write_bytes(data[: len(data) // 2])
    with pytest.raises(UserError, match=f"{damaged} is cut short"):
        read_image(Path(name))
    Path(damaged).unlink()
    with pytest.raises(UserError, match=r"a\.(img|mg.).*(missing|does not exist)"):
        read_image(Path(name))


@pytest.mark.parametrize("detached", [False, True])
def test_nrrd_with_bzip2(detached):
    sizes = " ".join(map(str, GRID.size))
    header = f"NRRD0004\ntype: short\ndimension: 3\nsizes: {sizes}\nspacings: 1 2 3\n"
    header += "endian: big\nencoding: bzip2\nbyte skip: 3\n"
    header += "data file: a.raw.bz2\n" if detached else "\n"
    packed = bz2.compress(b"abc" + VOXELS.astype(">i2").tobytes("F"))
    path = Path("a.nhdr" if detached else "a.nrrd")

    def read(data):
        Path("a.raw.bz2").write_bytes(data)
        path.write_bytes(header.encode() + (b"" if detached else data))
        return read_image(path)

    np.testing.assert_array_equal(read(packed).array[0].T, VOXELS)
    assert read(packed).geometry.spacing_mm == (1, 2, 3)
    for data in (packed[:-9], packed[:50] + bytes(9) + packed[59:]):
        with pytest.raises(UserError, match=r"a\.n|a\.raw"):
            read(data)
