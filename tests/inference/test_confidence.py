import math

import numpy as np
import pytest
import torch

from segnet.inference.confidence import DiceEstimate
from segnet.inference.limits import MemoryLimits
from segnet.inference.predictor import Ensemble
from segnet.stored.masks import MaskRecord, ScanIdentity
from segnet.volumes.volume import Image
from tests import exports
from tests.hooked import HOOKED, write_model
from tests.models import AS_IT_IS, Counting, ensemble_of
from tests.plans import setup_of
from tests.scans import GRID, edit_voxels, make_case, on_grid, voxels
from tests.tables import table

LN_3, LN_9 = 2.5 * math.log(3), 2.5 * math.log(9)  # Logits that count as chances of 3/4 and 9/10.
HALF = 2.5 * math.log(1.5)  # As 3/5, and its negative as 2/5.


def by_logits(sign=1, **changes):
    """The scan's values are the structure's logits."""
    network = Counting(lambda image: torch.cat([0 * image, sign * image], dim=1))
    return ensemble_of(network, AS_IT_IS, "data.spacing_mm=file", **changes)


def scan_of(*runs):
    """Each run is a logit and its number of voxels."""
    values = np.full(GRID.shape, -20, np.float32)
    chosen = [logit for logit, count in runs for _ in range(count)]
    values[3:, 5:, 2:12].flat[: len(chosen)] = chosen
    return Image(values[None], GRID)


def test_confidence_is_the_expected_dice_however_the_scan_is_cut():
    scan = scan_of((LN_9, 100), (LN_3, 60), (-HALF, 50), (-3.5, 200))
    overlap = 90 + 45
    expected = pytest.approx(2 * overlap / (160 + overlap + 20), abs=1e-4)
    assert by_logits().predict(scan).confidence == {"1": expected}
    thin = by_logits(limits=MemoryLimits(slab_values=1))
    assert thin.run(thin.preprocess(scan), spool_in=".").confidence == {"1": expected}


def test_members_that_disagree_lower_it():
    scan, other = scan_of((LN_9, 100)), by_logits(sign=0).predictors
    alone = by_logits().predict(scan).confidence["1"]
    assert Ensemble(by_logits().predictors * 2).predict(scan).confidence["1"] >= alone
    assert Ensemble(by_logits().predictors + other).predict(scan).confidence["1"] < 0.7 * alone


@pytest.mark.parametrize(
    ("absent", "logit", "expected"),
    [({}, -20, 0), ({"1": 0.5}, -20, 10 / 11), ({"1": 0.5}, -HALF, 0.6 * 10 / 11)],
)
def test_an_empty_mask_is_only_as_sure_as_the_structure_may_be_absent(absent, logit, expected):
    found = by_logits(absent_shares=absent).predict(scan_of((logit, 5)))
    assert found.confidence == {"1": pytest.approx(expected, abs=1e-4)}


def test_the_plan_knows_how_many_training_cases_lack_a_class(project):
    edit_voxels("scans/Case01_segmentation.mhd", ..., 0)
    run = setup_of(project, "data.validation=[Case00]", HOOKED).run
    assert run.plan.model.absent_shares == {"1": 0.25}


def test_structures_that_overlap_are_judged_apart():
    estimate = DiceEstimate(["organ", "tumour"])
    estimate.add(torch.tensor([LN_9, LN_3]).sigmoid().view(2, 1, 1, 1))
    wanted = {"organ": 1.8 / 1.9, "tumour": 1.5 / 1.75}
    assert estimate.by_structure({}) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(("of_empty", "mean"), [(1, 0.8), (0, 0.4)])
def test_a_missed_class_lowers_a_masks_confidence_and_an_absent_one_does_not(of_empty, mean):
    record = MaskRecord(
        case="a",
        scan=ScanIdentity(place="", content=""),
        settings="",
        trained_on=False,
        warnings=[],
        voxels={"organ": 9, "tumour": 0},
        confidence={"organ": 0.8, "tumour": of_empty},
    )
    assert record.mean_confidence == mean


def test_doubt_lies_on_the_unsure_voxels_of_the_scans_own_grid():
    scan, ensemble = scan_of((20, 30), (0, 7)), by_logits()
    doubt = ensemble.run(ensemble.preprocess(scan), with_doubt=True).doubt
    np.testing.assert_array_equal(doubt, 255 * (scan.array[0] == 0))


def test_infer_writes_it_and_names_the_most_doubtful_first(cli, tmp_path):
    clear = make_case(1)[0]
    noise = np.random.default_rng(0).normal(0, 150, GRID.shape)
    exports.save(clear, tmp_path / "in/clear.mha")
    exports.save(on_grid(voxels(clear) + noise), tmp_path / "in/noisy.mha")
    call = ("infer", "--model", write_model("m"), "--set", HOOKED, "in", "-o", "out")
    for _ in range(2):  # The second call finds the masks done.
        last = cli(*call).stdout.splitlines()[-2:]
        sure, unsure = (float(row["confidence"]) for row in table("out/volumes.csv"))
        assert last == [f"  {unsure:.2f}  noisy", f"  {sure:.2f}  clear"]
    assert 0 < unsure < 0.9 < sure <= 1
    edit_voxels("out/noisy.mha", (0, 0, 0), 7)
    cli(*call)
    assert table("out/volumes.csv")[1]["confidence"] == ""
