import numpy as np
import pytest
import torch
from hypothesis import given
from monai import metrics
from scipy import ndimage

from segnet.config.schema import Evaluation
from segnet.evaluation.scoring import score_pair
from segnet.labels.scheme import LabelScheme
from segnet.volumes.geometry import Geometry
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import LabelMap
from tests.scans import GRID
from tests.strategies import geometries, orientations, seeded, seeds

ONE = LabelScheme({"background": (0,), "a": (1,)})
DIAGONAL = (22**2 + 21.6**2 + 25**2) ** 0.5


def box(*spans, grid=GRID):
    array = np.zeros(grid.shape, np.uint8)
    for span in spans:
        array[span] = 1
    return array


def scores(predicted, reference, grid=GRID, classes=ONE, code="file", **options):
    maps = (oriented(LabelMap(array, grid), code) for array in (predicted, reference))
    return score_pair(*maps, classes, Evaluation(**options))["a"]


def test_a_case_worked_by_hand():
    """Rows of voxels, 1 mm apart along x, in neighbouring slices 2.5 mm apart but for one voxel."""
    found = scores(box(np.s_[5, 3, 2:6], np.s_[4, 3, 2]), box(np.s_[4, 3, 2:4]), tolerance_mm=2.5)
    outward, back = [0, 2.5, 2.5, np.hypot(2.5, 1), np.hypot(2.5, 2)], [0, 1]
    assert found.status == "ok"
    assert found.values == pytest.approx(
        {
            "dice": 2 / 7,
            "jaccard": 1 / 6,
            "sensitivity": 1 / 2,
            "precision": 1 / 5,
            "hd_mm": outward[4],
            "hd95_mm": 0.2 * outward[3] + 0.8 * outward[4],
            "assd_mm": sum(outward + back) / 7,
            "surface_dice": 5 / 7,
            "label_ml": 0.006,
            "predicted_ml": 0.015,
            "label_voxels": 2,
            "predicted_voxels": 5,
            "volume_difference_percent": 150,
            "abs_volume_difference_percent": 150,
        }
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@seeded
@given(geometries(least=4), seeds)
def test_values_agree_with_monai(grid, seed):
    noise = np.random.default_rng(seed).normal(size=(2, *grid.shape))
    smooth = [ndimage.gaussian_filter(own, 1) for own in (noise[0], noise[0] + noise[1])]
    one, other = ((own > np.median(own)).astype(np.uint8) for own in smooth)
    pair = [torch.from_numpy(array[None, None]) for array in (one, other)]
    how = {"include_background": True, "spacing": grid.spacing_mm[::-1]}
    expected = {
        "dice": metrics.compute_dice(*pair),
        "jaccard": metrics.compute_iou(*pair),
        "hd_mm": metrics.compute_hausdorff_distance(*pair, **how),
        "hd95_mm": metrics.compute_hausdorff_distance(*pair, percentile=95, **how),
        "assd_mm": metrics.compute_average_surface_distance(*pair, symmetric=True, **how),
        "surface_dice": metrics.compute_surface_dice(*pair, [np.pi], **how),
    }
    found = scores(one, other, grid, tolerance_mm=np.pi).values
    assert {m: found[m] for m in expected} == pytest.approx(
        {m: v.item() for m, v in expected.items()}, rel=1e-4
    )


def test_a_miss_and_a_false_alarm_score_worst_and_two_empty_masks_not_at_all():
    some, none = box(np.s_[2:4, 2:4, 2:4]), box()
    assert (scores(none, none).status, scores(none, none).values) == ("both_empty", {})
    for found, status, change in (
        (scores(none, some), "missed", -100),
        (scores(some, none), "false_alarm", 100),
    ):
        assert (found.status, found.values["volume_difference_percent"]) == (status, change)
        assert {found.values[m] for m in ("dice", "sensitivity", "precision", "surface_dice")} == {
            0
        }
        assert [found.values[m] for m in ("hd_mm", "hd95_mm", "assd_mm")] == pytest.approx(
            [DIAGONAL] * 3
        )


def test_a_picture_has_an_outline_and_not_a_surface_all_over():
    grid = Geometry((9, 8, 1), (2, 1, 1), planar=True)
    found = scores(box(np.s_[:, 1:6, 1:6], grid=grid), box(np.s_[:, 2:5, 2:5], grid=grid), grid)
    inner, outer = 6 * 1 + 2 * 2, 6 * 1 + 6 * 2 + 4 * 5**0.5  # Rims of 8 and 16 pixels.
    assert found.values["assd_mm"] == pytest.approx((inner + outer) / 24)


def test_ignored_slices_neither_count_nor_make_surfaces():
    classes = LabelScheme(ONE.values, ignored=9)
    predicted, reference = box(np.s_[1:9, 3:9, 3:9], np.s_[3]), box(np.s_[1:9, 3:9, 4:10])
    reference[np.arange(10) != 4] = 9
    flat = Geometry((22, 18, 1), GRID.spacing_mm)
    found = scores(predicted, reference, classes=classes).values
    alone = scores(predicted[4:5], reference[4:5], flat).values
    assert "hd95_mm" in found and found == pytest.approx({name: alone[name] for name in found})


def test_lesions_are_found_missed_or_false():
    reference = box(
        np.s_[1, 1, 1:3], np.s_[2, 2, 3], np.s_[5, 5, 5], np.s_[5, 5, 7], np.s_[8, 9, 9]
    )
    predicted = box(np.s_[1, 1, 1], np.s_[5, 5, 5:8], np.s_[0, 15, 15], np.s_[8, 9, 10])
    found = scores(predicted, reference, lesions=True).values
    assert [found[f"lesions_{kind}"] for kind in ("found", "missed", "false")] == [3, 1, 2]


@seeded
@given(orientations)
def test_the_promise12_style_score_by_hand_in_any_axis_order(code):
    """Two columns of six voxels, which part in their lowest slice alone, by 1 mm."""
    reference, predicted = box(np.s_[2:8, 5, 5]), box(np.s_[3:8, 5, 5], np.s_[2, 5, 6])
    whole = [100 - 15 * e / r for e, r in ((1 / 6, 0.0998), (1 / 6, 1.815), (0.75, 5.6363), (0, 1))]
    apex = [100 - 15 * e / r for e, r in ((0.5, 0.2031), (0.5, 2.5479), (0.95, 6.3552), (0, 1))]
    found = scores(predicted, reference, code=code, promise12=True).values
    assert [
        found[f"promise12_{part}"] for part in ("whole", "apex", "base", "score")
    ] == pytest.approx([np.mean(whole), np.mean(apex), 100, np.mean([*whole, *apex, *[100] * 4])])


def test_the_cut_of_a_part_adds_no_surface_and_a_miss_scores_zero():
    reference = box(np.s_[1:7, 2:13, 2:13])
    hollow = reference.copy()
    hollow[3:5, 7, 7] = 0  # In the middle third; the slices beside it gain a surface voxel each.
    apex = scores(hollow, reference, promise12=True).values["promise12_apex"]
    assert apex == pytest.approx(100 - 15 * (2.5 / (2 * (121 + 40) + 1)) / 2.5479 / 4)
    assert scores(box(), reference, promise12=True).values["promise12_score"] == 0
