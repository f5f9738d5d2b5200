"""Scribbles and single slices are recognised, and not taken for anatomy."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from segnet.labels.scheme import LabelScheme
from segnet.labels.sparsity import Sparsity, sparsity_of
from segnet.planning.fingerprint import fingerprint_of
from segnet.volumes.volume import LabelMap
from tests.data.projects import data_of
from tests.plans import plan_of, setup_of
from tests.scans import GRID, SIZE, on_grid
from tests.tables import table

IGNORED, IGNORE = 9, "data.ignore_label=9"
WHOLE = np.zeros(SIZE[::-1], np.uint8)
WHOLE[2:8, 4:14, 5:17] = 1


def only(*places, of=WHOLE):
    array = np.full_like(of, IGNORED)
    for place in places:
        array[place] = of[place]
    return array


STROKES = only(np.s_[2:8, 8, 6:16], np.s_[2:8, 5:13, 10], np.s_[4, 1, 1:4])
SLICES = only(np.s_[::3])
RIM = np.where(ndimage.binary_dilation(WHOLE) > WHOLE, IGNORED, WHOLE).astype(np.uint8)


def draw(*arrays):
    for number, array in enumerate(arrays):
        sitk.WriteImage(on_grid(array), f"scans/Case0{number}_segmentation.mhd")


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (WHOLE, Sparsity()),
        (RIM, Sparsity()),
        (only(np.s_[1:9, 3:15, 4:18]), Sparsity()),
        (only(np.s_[:4], np.s_[5:]), Sparsity()),
        (SLICES, Sparsity("slices", 2)),
        (only(np.s_[::2]), Sparsity("slices", 2)),
        (only(np.s_[:5]), Sparsity("slices", 2)),
        (only(np.s_[:, :, 9]), Sparsity("slices", 0)),
        (only(np.s_[0]), Sparsity("slices", 2)),
        (STROKES, Sparsity("scribbles")),
        (only(np.s_[4, 8]), Sparsity("scribbles")),
        (only(np.s_[4, 1, 1:4]), Sparsity("scribbles")),
    ],
)
def test_each_kind_is_recognised(array, expected):
    scheme = LabelScheme({"background": (0,), "1": (1,)}, IGNORED)
    assert sparsity_of(LabelMap(array, GRID), scheme) == expected


def test_shapes_come_from_the_labels_that_tell_most(project):
    draw(WHOLE, SLICES, STROKES, STROKES, STROKES)
    dataset = data_of(project, IGNORE).dataset
    mixed, sliced, scribbled = (
        fingerprint_of(dataset, [f"Case0{n}" for n in range(first, 5)]) for first in range(3)
    )
    assert mixed.thinnest_mm == mixed.foreground_mm == pytest.approx((12, 12, 15))
    assert (mixed.sparse, mixed.single_pieces, mixed.solid) == (4, ("1",), ("1",))
    assert sliced.thinnest_mm == pytest.approx((12, 12, 12)) and sliced.thickness_known
    assert not (sliced.single_pieces or sliced.solid or scribbled.thickness_known)
    assert scribbled.foreground_mm == pytest.approx((12, 12, 15), rel=0.2)


def test_an_unknown_thickness_allows_some_coarsening():
    data = {"spacing_mm": (1, 1, 1), "extent_mm": (400,) * 3, "foreground_mm": (200,) * 3}
    plan = plan_of(**data, thinnest_mm=(np.inf,) * 3, thickness_known=False)
    assert plan.model.preprocessing.spacing_mm == (2, 2, 2)


def test_patches_lie_on_the_strokes_and_count_nothing_else(project, caplog):
    far = only(np.s_[4, 12, 12:16], np.s_[4, 1, 1:4])
    draw(*[far] * 5)
    still = ("augmentation.probability=0", "augmentation.strength=0", "data.spacing_mm=file")
    loader = setup_of(project, IGNORE, "training.window_voxels=[8, 8, 4]", *still).loader
    assert "rests on sparse labels in 1 of 1 case" in caplog.text
    assert [len(points) for points in loader.cases[0].points] == [3, 4]
    batches = [loader.draw(step) for step in range(15)]
    counted = [t[w > 0].tolist() for b in batches for t, w in zip(b.target, b.weight, strict=True)]
    assert all(1 <= len(own) <= 4 for own in counted)
    assert {own[0] for own in counted} == {0, 1}


def test_scores_say_that_they_rest_on_sparse_labels(project, cli):
    draw(WHOLE, SLICES, STROKES, STROKES, STROKES)
    Path("masks").mkdir()
    for number in range(5):
        sitk.WriteImage(on_grid(np.roll(WHOLE, 1, axis=2)), f"masks/Case0{number}.mha")
    labels = "scans/{case}_segmentation.mhd"
    words = ("evaluate", "--predictions", "masks", "--labels", labels, f"--set={IGNORE}")
    result = cli(*words, "-o", "out")
    assert "the scores of 4 cases rest on sparse labels" in result.stderr
    dense, sliced, scribbled, *_ = table("out/cases.csv")
    assert (dense["labels"], sliced["labels"]) == ("dense", "sparse")
    assert dense["hd95_mm"] and dense["label_ml"] and "label_voxels" not in dense
    assert not (scribbled["hd95_mm"] or sliced["label_ml"] or sliced["volume_difference_percent"])
    assert [float(row["dice"]) for row in (sliced, scribbled)] == pytest.approx([11 / 12, 1], 1e-4)
