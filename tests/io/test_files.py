import contextlib
import json
import os
import struct
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError
from segnet.io.reading import read_image, read_label_map, read_raw
from segnet.io.values import check_drawn
from segnet.io.writing import files_of_mask, write_mask
from segnet.volumes.volume import LabelMap
from tests.scans import GRID, assert_same_grid, make_case, on_grid, voxels
from tests.strategies import seeded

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
    write_mask(LabelMap(voxels(expected), GRID), tmp_path / f"mask{suffix}")
    written = sitk.ReadImage(f"mask{suffix}")
    assert_same_grid(written, expected)
    np.testing.assert_array_equal(voxels(written), voxels(expected))
    assert not list(tmp_path.glob(".*"))


def test_a_2d_picture_gives_a_2d_mask():
    picture = on_grid(np.ones((4, 6), np.uint8), (0.5, 2), (3, 4), (0, -1, 1, 0))
    sitk.WriteImage(picture, "a.mha")
    write_mask(read_label_map(Path("a.mha")), Path("b.mha"))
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


def test_a_nifti_with_an_unzipped_twin_gives_its_own_voxels():
    for seed, name in enumerate(["a.nii", "a.nii.gz"]):
        sitk.WriteImage(make_case(seed)[0], name)
    np.testing.assert_array_equal(read_image(Path("a.nii.gz")).array[0], voxels(make_case(1)[0]))


def test_float_labels_are_rounded_but_blurred_ones_refused():
    sitk.WriteImage(on_grid(np.array([[[0, 0.9999999, 300]]], np.float32)), "a.mha")
    assert read_label_map(Path("a.mha")).array.tolist() == [[[0, 1, 300]]]
    for bad, message in ((0.4, "no whole numbers"), (np.nan, "1 voxel with NaN")):
        sitk.WriteImage(on_grid(np.array([[[0, bad, 1]]], np.float32)), "a.mha")
        with pytest.raises(UserError, match=message):
            read_label_map(Path("a.mha"))


@pytest.mark.parametrize("name", ["a.mha", "a.nii.gz", "a.nrrd"])
def test_nan_in_an_image_is_background_with_a_warning_and_in_labels_refused(caplog, name):
    sitk.WriteImage(on_grid(np.array([[[-5, np.nan, 7, np.inf]]], np.float32)), name)
    assert read_image(Path(name)).array.tolist() == [[[[-5, -5, 7, -5]]]]
    assert f"count as background: {name} (2 voxels)" in caplog.text
    with pytest.raises(UserError, match="2 voxels with NaN"):
        read_label_map(Path(name))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("stem", ["100%", "p50%d", "LIST_7", "é 肝 (1) [a]", "LOCAL"])
def test_a_mask_of_any_name_is_read_rightly_by_itk_too(stem, suffix):
    labels, path = LabelMap(voxels(make_case(0)[1]), GRID), Path("5%s of", stem + suffix)
    write_mask(labels, path)
    assert sorted(path.parent.iterdir()) == sorted(files_of_mask(path))
    np.testing.assert_array_equal(read_label_map(path).array, labels.array)
    np.testing.assert_array_equal(voxels(path.parent.rename("plain") / path.name), labels.array)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("spelling", [str.upper, str.title])
def test_extensions_may_be_in_any_letter_case(suffix, spelling):
    sitk.WriteImage(make_case(0)[0], f"a{suffix}")
    path = Path(f"a{suffix}").rename(f"a{spelling(suffix)}")
    np.testing.assert_array_equal(read_image(path).array[0], voxels(make_case(0)[0]))


def test_a_name_that_is_not_utf_8_is_refused_and_aborts_nothing():
    name = Path(os.fsdecode(b"caf\xe9.nrrd"))
    with pytest.raises(UserError, match="not valid UTF-8"):
        read_image(name)
    with pytest.raises(UserError, match="not valid UTF-8"):
        write_mask(LabelMap(voxels(make_case(0)[1]), GRID), name)


@pytest.mark.parametrize("name", ["a.mha", "a.nii.gz", "a.nrrd", "a.png"])
def test_no_flipped_bit_or_cut_in_compressed_voxels_is_read_as_data(name):
    scan = sitk.Cast(make_case(0)[0], sitk.sitkUInt16)
    sitk.WriteImage(scan[:, :, 5] if name == "a.png" else scan, name, True)
    sound, data = read_image(Path(name)).array, Path(name).read_bytes()
    for place in np.random.default_rng(0).integers(len(data) // 3, len(data), 40):
        for damaged in (data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :], data[:place]):
            Path(name).write_bytes(damaged)
            with contextlib.suppress(UserError):
                np.testing.assert_array_equal(read_image(Path(name)).array, sound)


@pytest.mark.parametrize("name", ["a.mha", "a.nii", "a.nrrd"])
def test_any_damage_to_a_header_gives_a_scan_or_a_plain_error(name):
    sitk.WriteImage(make_case(0)[0][:3, :4, :2], name)
    data = Path(name).read_bytes()

    @seeded
    @given(st.dictionaries(st.integers(0, len(data) - 49), st.integers(0, 255), max_size=4))
    def attempt(changes):
        Path(name).write_bytes(bytes(changes.get(n, byte) for n, byte in enumerate(data)))
        try:
            assert np.isfinite(read_image(Path(name)).geometry.to_indices).all()
        except UserError as error:
            assert name in str(error)

    attempt()


@pytest.mark.parametrize("name", ["a.mha", "a.nii", "a.nrrd"])
def test_a_header_over_the_limit_is_refused_without_allocating(name):
    sitk.WriteImage(sitk.Image(4, 3, 2, sitk.sitkUInt8), name)
    data = Path(name).read_bytes().replace(b" 4 3 2\n", b" 30000 30000 30000\n")
    Path(name).write_bytes(
        data.replace(struct.pack("3h", 4, 3, 2), struct.pack("3h", *[30000] * 3))
    )
    with pytest.raises(UserError, match="30000 x 30000 x 30000 voxels, over the limit of 4,000"):
        read_image(Path(name))


def test_a_decimal_comma_in_nrrd_is_named():
    header = "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 2 2\nspacings: 1 2,5\nencoding: raw\n\n"
    Path("a.nrrd").write_bytes(header.encode() + bytes(4))
    with pytest.raises(UserError, match="decimal comma"):
        read_image(Path("a.nrrd"))


def test_files_from_other_software_give_their_known_values(shared):
    folder = shared / "data/format-files"
    expected = json.loads((folder / "expected.json").read_text())["files"]
    refused = {"simple4d_raw.nrrd": "axes"}
    assert len(expected) > 25
    for name, known in expected.items():
        if cause := next((words for end, words in refused.items() if name.endswith(end)), None):
            with pytest.raises(UserError, match=cause):
                read_image(folder / name)
            continue
        stored = read_raw(folder / name)
        total, grid = np.nansum(stored.array, dtype=float), stored.geometry
        if name.endswith("_bz2.nrrd"):  # ITK reads only its twin.
            known = expected[name.replace("_bz2", "_gz")]
        if "simpleitk_error" in known:  # NIfTI-2.
            assert total == known["nibabel"]["voxel_nansum"]
            continue
        kept, count = min(len(known["size"]), 3), len(known["size"])
        direction = np.reshape(known["direction"], (count, count))[:kept, :kept]
        assert list(grid.size) == [*known["size"], 1][:3], name
        assert len(stored.array) == known["components"] * np.prod(known["size"][3:]), name
        assert grid.spacing_mm[:kept] == pytest.approx(known["spacing"][:3]), name
        assert grid.origin_mm[:kept] == pytest.approx(known["origin"][:3], abs=1e-4), name
        assert grid.axes[:kept, :kept] == pytest.approx(direction, abs=1e-5), name
        assert total == pytest.approx(known["voxel_sum"], rel=1e-6), name


@pytest.mark.parametrize(
    ("name", "compressed"), [("a.nii", False), ("a.nrrd", False), ("a.nrrd", True)]
)
def test_a_type_that_is_too_narrow_for_the_data_is_refused(name, compressed):
    sitk.WriteImage(on_grid(np.full((3, 4, 5), 300, np.int16)), name, compressed)
    data = Path(name).read_bytes().replace(b"type: short", b"type: uchar")
    Path(name).write_bytes(data.replace(struct.pack("2h", 4, 16), struct.pack("2h", 2, 8), 1))
    with pytest.raises(UserError, match="holds more than the 60 bytes"):
        read_image(Path(name))


def test_the_data_file_of_an_nhdr_is_found_in_another_letter_case():
    sitk.WriteImage(scan := make_case(0)[0], "a.nhdr")
    Path("a.raw").rename("A.RAW")
    np.testing.assert_array_equal(read_image(Path("a.nhdr")).array[0], voxels(scan))


def test_a_decimal_comma_in_a_vector_of_nrrd_is_named():
    sitk.WriteImage(sitk.Image(4, 3, 2, sitk.sitkUInt8), path := Path("a.nrrd"))
    path.write_bytes(path.read_bytes().replace(b"(0,0,1)", b"(0,0,2,5)"))
    with pytest.raises(UserError, match="decimal comma"):
        read_image(path)


@pytest.mark.parametrize(
    ("values", "stored"), [([0, 1, 2], "u1"), ([2, 64, 850], "i2"), ([0, 1, 20000], "f4")]
)
def test_labels_that_nibabel_scaled_or_float32_rounded_keep_their_values(values, stored):
    array = np.resize(values, (3, 4, 5))
    nibabel.save(nibabel.Nifti1Image(array.T * 0.9999999, np.eye(4), dtype=stored), "a.nii")
    np.testing.assert_array_equal(read_label_map(Path("a.nii")).array, array)


def test_a_blurred_mask_is_refused_when_scaled_too():
    nibabel.save(nibabel.Nifti1Image(np.resize([0, 0.9, 1], (3, 4, 5)), None, dtype="u1"), "a.nii")
    with pytest.raises(UserError, match="no whole numbers"):
        read_label_map(Path("a.nii"))


def test_two_greys_round_a_white_mask_are_interpolation():
    array = np.zeros((3, 14, 14), np.uint8)
    array[:, 2:12, 2:12], array[:, 3:11, 3:11], array[:, 4:10, 4:10] = 64, 191, 255
    with pytest.raises(UserError, match="fill no regions"):
        check_drawn(LabelMap(array, GRID.resized((14, 14, 3))), "a")


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_a_renamed_header_does_not_give_another_scans_voxels(suffix):
    for seed, name in enumerate("ab"):
        sitk.WriteImage(make_case(seed)[0], name + suffix)
    Path("b" + suffix).write_bytes(Path("a" + suffix).read_bytes())
    with pytest.raises(UserError, match=r"from a\.raw, though b\.raw lies beside it"):
        read_image(Path("b" + suffix))
    Path("b.raw").write_bytes(Path("a.raw").read_bytes())
    np.testing.assert_array_equal(read_image(Path("b" + suffix)).array[0], voxels(make_case(0)[0]))
