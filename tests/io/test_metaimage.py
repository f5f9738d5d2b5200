import gzip
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from segnet import UserError
from segnet.io.reading import files_of_scan, read_raw
from tests.scans import on_grid
from tests.strategies import geometries, seeded

VOXELS = np.arange(4 * 5 * 6, dtype="<i2").reshape(4, 5, 6) - 7
HEADER = "NDims = 3\nDimSize = 6 5 4\nElementType = MET_SHORT\nElementSpacing = 1 2 3\n"
DATA = VOXELS.tobytes()
SLICES = {f"s{z + 1:03}.raw": part.tobytes() for z, part in enumerate(VOXELS)}
ZIPPED = "CompressedData = True\nElementDataFile = a.zraw\n"


def read(rest="ElementDataFile = a.raw\n", files=None, header=HEADER):
    Path("a.mhd").write_bytes((header + rest).encode())
    for name, data in ({"a.raw": DATA} if files is None else files).items():
        Path(name).write_bytes(data)
    return read_raw(Path("a.mhd"))


@seeded
@given(geometries(), st.sampled_from("bBhHiIqQfd"), st.booleans(), st.sampled_from(["mhd", "mha"]))
def test_what_itk_writes_is_read_as_itk_reads_it(grid, kind, compressed, suffix):
    array = np.random.default_rng(0).integers(100, size=grid.shape).astype(kind)
    image = on_grid(array, grid.spacing_mm, grid.origin_mm, grid.direction)
    sitk.WriteImage(image, f"{compressed}.{suffix}", compressed)
    stored = read_raw(Path(f"{compressed}.{suffix}"))
    np.testing.assert_array_equal(stored.array[0], array, strict=True)
    np.testing.assert_allclose(stored.geometry.affine, grid.affine, atol=1e-9)


FORMS = {
    "big-endian": (
        "ElementByteOrderMSB = True\nElementDataFile = a.raw",
        {"a.raw": VOXELS.byteswap().tobytes()},
    ),
    "header size": ("HeaderSize = 5\nElementDataFile = a.raw", {"a.raw": b"xxxxx" + DATA}),
    "data at the end": ("HeaderSize = -1\nElementDataFile = a.raw", {"a.raw": bytes(999) + DATA}),
    "list": ("ElementDataFile = LIST 2D\n" + "\n".join(SLICES), SLICES),
    "numbered": ("ElementDataFile = s%03d.raw 1 4 1", SLICES),
    "numbered from 1": ("ElementDataFile = s%03d.raw", SLICES),
    "zlib": (ZIPPED, {"a.zraw": zlib.compress(DATA)}),
    "zipped afterwards": ("ElementDataFile = a.raw", {"a.raw.gz": gzip.compress(DATA)}),
    "text": (
        "BinaryData = False\nElementDataFile = a.txt",
        {"a.txt": " ".join(map(str, VOXELS.flat)).encode()},
    ),
    "other letter case": ("ElementDataFile = Scan.RAW", {"scan.raw": DATA}),
    "named like a list": ("ElementDataFile = LIST_7.raw", {"LIST_7.raw": DATA}),
    "named like a pattern": ("ElementDataFile = p50%d.raw", {"p50%d.raw": DATA}),
    "another machine's path": ("ElementDataFile = C:\\scans\\a.raw", {"a.raw": DATA}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_voxels(form, caplog):
    np.testing.assert_array_equal(read(*FORMS[form]).array[0], VOXELS)
    assert {file.name for file in files_of_scan(Path("a.mhd"))} == {"a.mhd", *FORMS[form][1]}
    assert not caplog.text


@pytest.mark.parametrize(
    "header",
    [
        "\ufeff" + HEADER,
        HEADER.replace("\n", " \r\n").replace(" = ", "\t=\t"),
        HEADER.replace("\n", "\r"),
        HEADER.replace("ElementSpacing", "elementspacing"),
        HEADER.replace("ElementSpacing", "ElementSize"),
        HEADER + "ElementSize = 9 9 9\n",
    ],
)
def test_headers_as_people_edit_them_give_the_spacing(header):
    assert read(header=header).geometry.spacing_mm == (1, 2, 3)


def test_a_spacing_below_the_last_line_counts_and_none_gets_a_warning(caplog):
    bare = HEADER.replace("ElementSpacing = 1 2 3\n", "")
    late = "ElementDataFile = a.raw\nElementSpacing = 1 2 3\n"
    assert read(late, header=bare).geometry.spacing_mm == (1, 2, 3)
    assert read(header=bare).geometry.spacing_mm == (1, 1, 1)
    assert caplog.text.count("so sizes are in voxels") == 1


def test_a_negative_spacing_turns_its_axis_as_in_itk():
    grid = read(header=HEADER.replace("1 2 3", "1 -2 3")).geometry
    assert grid.direction == sitk.ReadImage("a.mhd").GetDirection()
    assert grid.spacing_mm == (1, 2, 3)


def test_a_scale_of_intensity_is_applied():
    scale = "ElementToIntensityFunctionSlope = 2\nElementToIntensityFunctionOffset = -9\n"
    np.testing.assert_array_equal(read(header=HEADER + scale).array[0], 2 * VOXELS - 9)


DAMAGE = {
    "holds 239 of 240 bytes": {"files": {"a.raw": DATA[:-1]}},
    "holds 0 of 240 bytes": {"files": {"a.raw": b""}},
    "holds 200 of 240 bytes": {"rest": ZIPPED, "files": {"a.zraw": zlib.compress(DATA[:200])}},
    "its checksum is missing": {"rest": ZIPPED, "files": {"a.zraw": zlib.compress(DATA)[:-2]}},
    "checksum are wrong": {"rest": ZIPPED, "files": {"a.zraw": zlib.compress(DATA)[:-1] + b"x"}},
    "more than the 120 bytes": {"header": HEADER.replace("SHORT", "UCHAR")},
    "more than the 180 bytes": {"header": HEADER.replace("6 5 4", "6 5 3")},
    "lists 3 data files for 4": {"rest": "ElementDataFile = s%03d.raw 1 3 1", "files": SLICES},
    "s000.raw, which is missing": {"rest": "ElementDataFile = s%03d.raw 0 3 1", "files": SLICES},
    "was it renamed to a.raw?": {"rest": "ElementDataFile = old.raw"},
    "'Offset = 1,5 2 3' has a decimal comma": {"header": HEADER + "Offset = 1,5 2 3\n"},
    "does not hold 3 finite numbers": {"header": HEADER.replace("1 2 3", "1 2")},
    "no usable spacing": {"header": HEADER.replace("1 2 3", "1 0 3")},
    "spacing or direction": {"header": HEADER + "TransformMatrix = 0 0 0 0 0 0 0 0 0\n"},
    "its size is 6 x 0 x 4": {"header": HEADER.replace("6 5 4", "6 0 4")},
    "contradict": {"header": HEADER + "ElementByteOrderMSB = 1\nBinaryDataByteOrderMSB = 0\n"},
    "has no ElementDataFile": {"rest": ""},
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_refused_with_its_cause(cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read(**DAMAGE[cause])


@pytest.mark.parametrize(
    ("finding", "how"),
    [
        ("a.raw (12 bytes)", {"files": {"a.raw": DATA + bytes(12)}}),
        ("outside its folder", {"rest": "ElementDataFile = ../b.raw", "files": {"../b.raw": DATA}}),
    ],
)
def test_doubtful_files_are_read_with_a_warning(finding, how, caplog, monkeypatch):
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    np.testing.assert_array_equal(read(**how).array[0], VOXELS)
    assert finding in caplog.text


@pytest.mark.parametrize("matrix", ["", "TransformMatrix = 1 0 0 0 1 0 0 0 1\n"])
def test_an_orientation_that_the_matrix_does_not_bear_out_is_refused(matrix):
    with pytest.raises(UserError, match="contradicts itself: AnatomicalOrientation is LAI"):
        read(header=f"{HEADER}{matrix}AnatomicalOrientation = LAI\n")
    mirrored = "TransformMatrix = -1 0 0 0 1 0 0 0 1\n"
    for code in ("LAI", "RAI", "???"):
        grid = read(header=f"{HEADER}{mirrored}AnatomicalOrientation = {code}\n").geometry
        assert grid.axes[0, 0] == -1
