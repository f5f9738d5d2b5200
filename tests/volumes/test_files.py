import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from segnet import UserError
from segnet.volumes.formats import is_scan
from segnet.volumes.reading import read_header, read_image, read_label_map
from segnet.volumes.volume import LabelMap
from segnet.volumes.writing import write_label_map
from tests.scans import GRID, assert_same_grid, make_case, on_grid, voxels

SUFFIXES = [".mhd", ".mha", ".nii", ".nii.gz", ".nrrd", ".nhdr"]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("channels", [1, 3])
def test_voxels_and_grid_are_read_as_written(suffix, compressed, channels):
    parts = [make_case(seed)[0] for seed in range(channels)]
    path = Path(f"Müller 患者 [1]{suffix}")
    sitk.WriteImage(sitk.Compose(parts) if channels > 1 else parts[0], path, compressed)
    image = read_image(path)
    np.testing.assert_array_equal(image.array, [voxels(part) for part in parts])
    assert image.geometry.matches(GRID, 1e-4)
    assert read_header(path) == (image.geometry, channels)


def test_a_4d_nifti_from_nibabel_is_channels_in_lps():
    array = np.arange(5 * 4 * 3 * 2, dtype=np.int16).reshape(5, 4, 3, 2)
    affine = np.array([[2, 0, 0, 10], [0, 3, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(array, affine), "a.nii.gz")
    image = read_image(Path("a.nii.gz"))
    np.testing.assert_array_equal(image.array, array.T)
    np.testing.assert_allclose(image.geometry.affine, np.diag([-1, -1, 1, 1]) @ affine)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_mask_keeps_its_values_and_grid(suffix, tmp_path):
    expected = make_case(0, value=850)[1]
    write_label_map(LabelMap(voxels(expected), GRID), tmp_path / f"mask{suffix}")
    written = sitk.ReadImage(f"mask{suffix}")
    assert_same_grid(written, expected)
    np.testing.assert_array_equal(voxels(written), voxels(expected))
    assert not list(tmp_path.glob(".*"))


def test_a_2d_picture_gives_a_2d_mask():
    picture = on_grid(np.ones((4, 6), np.uint8), (0.5, 2), (3, 4), (0, -1, 1, 0))
    sitk.WriteImage(picture, "a.mha")
    write_label_map(read_label_map(Path("a.mha")), Path("b.mha"))
    assert_same_grid(sitk.ReadImage("b.mha"), picture)


@pytest.mark.parametrize(
    ("name", "compressed", "damaged"),
    [
        ("a.mhd", False, "a.raw"),
        ("a.mhd", True, "a.zraw"),
        ("a.mha", False, "a.mha"),
        ("a.mha", True, "a.mha"),
        ("a.nii", False, "a.nii"),
        ("a.nii.gz", True, "a.nii.gz"),
        ("a.nrrd", False, "a.nrrd"),
    ],
)
def test_a_cut_file_is_never_read_as_data(name, compressed, damaged):
    sitk.WriteImage(make_case(0)[0], name, compressed)
    Path(damaged).write_bytes(Path(damaged).read_bytes()[:-200])
    with pytest.raises(UserError, match=damaged):
        read_image(Path(name))


@pytest.mark.parametrize(("name", "damaged"), [("a.mhd", "a.zraw"), ("a.nii.gz", "a.nii.gz")])
def test_a_flipped_bit_is_never_read_as_data(name, damaged):
    sitk.WriteImage(make_case(0)[0], name, True)
    data = bytearray(Path(damaged).read_bytes())
    data[-500] ^= 4
    Path(damaged).write_bytes(data)
    with pytest.raises(UserError, match=damaged):
        read_image(Path(name))


def test_a_missing_raw_file_and_a_decimal_comma_are_named():
    sitk.WriteImage(sitk.Image(4, 3, 2, sitk.sitkUInt8), "a.mhd")
    header = Path("a.mhd").read_text()
    Path("b.mhd").write_text(header.replace("a.raw", "b.raw"))
    Path("c.mhd").write_text(header.replace("Spacing = 1 1 1", "Spacing = 1 1 2,5"))
    with pytest.raises(UserError, match=r"b\.raw, which is missing"):
        read_image(Path("b.mhd"))
    with pytest.raises(UserError, match="decimal comma"):
        read_image(Path("c.mhd"))


def test_a_nifti_with_an_unzipped_twin_is_refused():
    for seed, name in enumerate(["a.nii", "a.nii.gz"]):
        sitk.WriteImage(make_case(seed)[0], name)
    with pytest.raises(UserError, match="twin"):
        read_image(Path("a.nii.gz"))


def test_float_labels_are_rounded_but_blurred_ones_refused():
    sitk.WriteImage(on_grid(np.array([[[0, 0.9999999, 300]]], np.float32)), "a.mha")
    assert read_label_map(Path("a.mha")).array.tolist() == [[[0, 1, 300]]]
    for bad in (0.4, np.nan):
        sitk.WriteImage(on_grid(np.array([[[0, bad, 1]]], np.float32)), "a.mha")
        with pytest.raises(UserError, match="no whole numbers"):
            read_label_map(Path("a.mha"))


def test_nan_in_an_image_is_background_with_a_warning(caplog):
    sitk.WriteImage(on_grid(np.array([[[-5, np.nan, 7]]], np.float32)), "a.mha")
    assert read_image(Path("a.mha")).array.tolist() == [[[[-5, -5, 7]]]]
    assert "1 voxel with no finite value" in caplog.text


def test_files_from_other_software_give_their_known_values(shared):
    folder = shared / "data/format-files"
    expected = json.loads((folder / "expected.json").read_text())["files"]
    readable = {
        n: e for n, e in expected.items() if is_scan(Path(n)) and "simpleitk_error" not in e
    }
    assert len(readable) > 20
    for name, known in readable.items():
        image = read_image(folder / name)
        assert list(image.geometry.size) == [*known["size"], 1][:3], name
        assert image.geometry.spacing_mm == pytest.approx([*known["spacing"], 1][:3]), name
        assert image.array.sum(dtype=float) == pytest.approx(known["voxel_sum"], rel=1e-5), name
