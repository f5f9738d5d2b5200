"""Every row of the table of formats, and a new one."""

import csv
import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from segnet import UserError
from segnet.io import formats
from segnet.io.codec import Source
from segnet.io.formats import FORMATS, Format, format_of, named_format
from segnet.io.reading import (
    files_of_scan,
    fill_contours,
    read_image,
    read_label_map,
    read_segment_names,
    read_segmentation,
)
from segnet.io.segments import Segment
from segnet.io.writing import files_of_mask, write_mask
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import LabelMap
from tests.exports import write_series
from tests.scans import GRID, make_case, voxels

CLASSES = {"background": (0,), "gland": (1,)}
EACH_EXTENSION = pytest.mark.parametrize(
    ("row", "suffix"),
    [pytest.param(r, own, id=own) for r in FORMATS if r.codec.write for own in r.extensions],
)


@pytest.mark.parametrize("row", FORMATS, ids=lambda row: row.name)
def test_each_row_has_what_it_promises(row):
    assert row.extensions or row.by_content
    assert row.by_content == bool(row.codec.claims)
    assert not row.segments or (
        row.codec.read_names and (row.codec.read_segments or row.codec.fill)
    )


@EACH_EXTENSION
def test_a_mask_comes_back_from_each_format(row, suffix):
    write_series(series := Path("series"), make_case(0)[0])
    labels, path = LabelMap(voxels(make_case(0)[1]), GRID), Path("out/a" + suffix)
    if not row.placed:
        labels = LabelMap(labels.array[4:5], Geometry((22, 18, 1), (0.2, 0.3, 1), planar=True))
    write_mask(labels, path, CLASSES, series, kind=row.option)
    assert (
        named_format(row.option or suffix) == (row.option or suffix)
        and format_of(Source(path)) == row
    )
    assert sorted(Path("out").iterdir()) == sorted(files_of_mask(path))
    assert sorted(files_of_scan(path)) == sorted(files_of_mask(path))
    assert read_segment_names(path) == (["gland"] if row.segments else None)
    if row.codec.fill:
        assert [inside.sum() for _, inside in fill_contours(path, GRID)] == [labels.array.sum()]
        return
    found = read_segmentation(path, GRID)[0] if row.segments else read_label_map(path)
    assert found.array.sum() == labels.array.sum() and found.geometry.spacing_known
    assert found.geometry.spacing_mm == pytest.approx(labels.geometry.spacing_mm, rel=1e-4)


@EACH_EXTENSION
def test_an_assumed_spacing_does_not_come_back_as_a_real_one(row, suffix):
    grid = Geometry((4, 3, 1), (1, 1, 1), planar=True, spacing_known=False)
    labels = LabelMap(np.ones(grid.shape, np.uint8), grid)
    if not row.by_content:  # DICOM SEG needs a series with a spacing.
        write_mask(labels, Path("a" + suffix), CLASSES)
        assert not read_label_map(Path("a" + suffix)).geometry.spacing_known


@pytest.mark.slow
def test_a_formats_library_is_imported_only_when_the_format_is_met():
    sitk.WriteImage(make_case(0)[0], "a.mha")
    code = (
        "import sys, pathlib; from segnet.io import reading\n"
        "reading.read_image(pathlib.Path('a.mha'))\n"
        "assert not {'nibabel', 'pydicom', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def toy(monkeypatch):
    row = Format("Toy", "tests.io.toy_format", (".toy",))
    monkeypatch.setattr(formats, "FORMATS", [*FORMATS, row])
    Path("data").mkdir()
    for number in range(4):
        for image, name in zip(make_case(number), ("", "_seg"), strict=True):
            with Path(f"data/c{number}{name}.toy").open("wb") as stream:
                np.savez(stream, voxels=voxels(image), grid=json.dumps(asdict(GRID)))
    return row


def test_one_module_and_one_row_add_a_format_to_every_command(toy):
    segnet.init("data", output="config.yaml")
    config = segnet.load_config("config.yaml", ["training.steps=2", "threads=1", "device=cpu"])
    segnet.train(config)
    (mask,) = segnet.infer(config).values()
    assert mask.suffix == ".toy"
    assert read_label_map(mask).geometry == read_image(Path("data/c0.toy")).geometry


def test_a_new_format_with_named_segments_is_found_and_scored(toy, monkeypatch):
    def segments(path, _):
        return toy.codec.read(Source(path)), [Segment("gland", 0, 1)]

    named = replace(toy.codec, read_names=lambda _: ["gland"], read_segments=segments)
    monkeypatch.setattr("tests.io.toy_format.CODEC", named)
    monkeypatch.setattr(formats, "FORMATS", [*FORMATS, replace(toy, segments=True)])
    write_mask(read_label_map(Path("data/c0_seg.toy")), Path("masks/c0.toy"), CLASSES)
    Path("drawn").mkdir()
    Path("data/c0_seg.toy").rename("drawn/c0.toy")
    segnet.evaluate(predictions="masks", labels="drawn/{case}.*", output="scores")
    with Path("scores/cases.csv").open(encoding="utf-8-sig") as table:
        assert [(row["class"], row["dice"]) for row in csv.DictReader(table)] == [("gland", "1")]


def test_a_format_with_no_writer_gets_nifti_masks(toy, monkeypatch):
    monkeypatch.setattr("tests.io.toy_format.CODEC", replace(toy.codec, write=None))
    assert formats.default_mask_extension(Path("data/c0.toy")) == ".nii.gz"
    with pytest.raises(UserError, match="reads Toy, but cannot write it"):
        write_mask(read_label_map(Path("data/c0_seg.toy")), Path("a.toy"))


def test_a_writer_that_loses_voxels_leaves_no_file(toy, monkeypatch):
    def lossy(mask, path, write=toy.codec.write):
        write(replace(mask, labels=LabelMap(0 * mask.labels.array, mask.labels.geometry)), path)

    monkeypatch.setattr("tests.io.toy_format.CODEC", replace(toy.codec, write=lossy))
    with pytest.raises(OSError, match="did not read back"):
        write_mask(read_label_map(Path("data/c0_seg.toy")), Path("out/a.toy"))
    assert not list(Path("out").iterdir())


def test_the_toy_format_passes_what_is_asked_of_every_row_and_names_damage(toy):
    test_a_mask_comes_back_from_each_format(toy, ".toy")
    test_an_assumed_spacing_does_not_come_back_as_a_real_one(toy, ".toy")
    Path("cut.toy").write_bytes(Path("data/c0.toy").read_bytes()[:99])
    with pytest.raises(UserError, match=r"cut\.toy is damaged"):
        read_image(Path("cut.toy"))
