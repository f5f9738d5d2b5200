"""DICOM SEG and .seg.nrrd, wherever label maps are read."""

import csv
from pathlib import Path

import numpy as np
import pytest
import yaml

import segnet
from segnet.io.writing import write_mask
from segnet.volumes.volume import LabelMap
from tests.exports import write_dicom_seg, write_series
from tests.scans import GRID, make_case, voxels

SUFFIXES = [".dcm", ".seg.nrrd", ".nii.gz"]


def write_masks(folder, suffix, slices, name="12"):
    """Case a has 40 voxels of value 12 in each of the slices, and b has none."""
    write_series(Path("series"), make_case(0)[0])
    for case, drawn in (("a", slices), ("b", [])):
        array = np.zeros(GRID.shape, np.uint8)
        array[drawn, 3:8, 4:12] = 12
        classes = {"background": (0,), name: (12,)}
        write_mask(LabelMap(array, GRID), Path(folder, case + suffix), classes, Path("series"))


def scores(**more):
    segnet.evaluate(predictions="masks", labels="drawn", output="scores", **more)
    with Path("scores/cases.csv").open(encoding="utf-8-sig") as table:
        return next(csv.DictReader(table))


@pytest.mark.parametrize("labels", SUFFIXES)
@pytest.mark.parametrize("predictions", SUFFIXES[:2])
def test_any_two_formats_score_alike_though_they_span_other_slices(predictions, labels):
    write_masks("masks", predictions, [2, 4])
    write_masks("drawn", labels, [4, 5, 8])
    row = scores()
    assert (row["case"], row["class"], float(row["dice"])) == ("a", "12", pytest.approx(0.4))


def test_named_segments_against_plain_labels_need_the_classes():
    write_masks("masks", ".dcm", [4], "liver")
    write_masks("drawn", ".nii.gz", [4, 5, 8])
    with pytest.raises(segnet.UserError, match="say which value each name has"):
        scores()
    assert float(scores(overrides=["data.classes={Liver: 12}"])["dice"]) == pytest.approx(0.5)


@pytest.mark.parametrize("labels", ["labels/{}.dcm", "dicom/{}/seg.dcm"])
def test_init_finds_seg_labels_which_train_and_score(labels):
    for number in range(4):
        scan, drawn = make_case(number)
        files = write_series(Path(f"data/dicom/p{number}"), scan)
        path = Path("data", labels.format(f"p{number}"))
        write_dicom_seg(path, files, voxels(drawn).astype(np.uint8), ["Gland"])
    segnet.init("data", output="config.yaml")
    assert yaml.safe_load(Path("config.yaml").read_text())["data"]["classes"] == {"Gland": 1}
    segnet.train("config.yaml", overrides=["training.steps=2", "threads=1"])
    config = segnet.load_config("config.yaml")
    masks = Path("masks")
    for number in range(4):
        array = voxels(make_case(number)[1])
        classes, series = (
            {"background": (0,), "Gland": (1,)},
            Path(f"data/dicom/p{number}"),
        )
        write_mask(LabelMap(array, GRID), masks / f"p{number}.dcm", classes, series)
    segnet.evaluate(config, cases="all", predictions=masks, output="scores")
    with Path("scores/cases.csv").open(encoding="utf-8-sig") as table:
        assert [float(row["dice"]) for row in csv.DictReader(table)] == [1] * 4
