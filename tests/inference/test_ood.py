from dataclasses import replace

import numpy as np
import pytest

from segnet.inference.ood import differences_from_training
from segnet.stored.plan import TrainingRanges
from segnet.volumes.volume import Image
from tests.plans import plan_of
from tests.scans import GRID

GRIDS = {"spacing_mm": [(0.8, 1.2), (1, 1.4), (2, 3)], "extent_mm": [(20, 25)] * 3}
MR = plan_of().model.model_copy(
    update={"training_ranges": TrainingRanges(**GRIDS, lows=[(0, 9)], highs=[(300, 900)])}
)
CT = plan_of("data.normalisation={fixed: {0: [-150, 250]}}").model.model_copy(
    update={"training_ranges": TrainingRanges(**GRIDS, lows=[(-1000, -990)], highs=[(400, 900)])}
)


def scan(low=0, high=500, **grid):
    grid = replace(GRID, **grid)
    values = np.random.default_rng(0).uniform(low, high, (1, *grid.shape))
    return Image(values.astype(np.float32), grid)


@pytest.mark.parametrize(
    ("plan", "low", "high"),
    [
        (MR, 0, 1),
        (MR, 900, 2e6),
        (MR, -2, 4),
        (MR, -200, 9000),
        (CT, -3024, 700),
        (CT, -1024, 2500),
    ],
)
def test_another_scanners_scale_is_no_alarm(plan, low, high):
    assert differences_from_training(scan(low, high), plan) == []


@pytest.mark.parametrize(
    ("plan", "odd", "words"),
    [
        (MR, scan(-1024, 1500), "is it a CT?"),
        (CT, scan(0, 700), "is it no CT"),
        (CT, scan(0, 2000), "not in Hounsfield units"),
        (CT, scan(-1000, 30000), "theirs from -1000 to 900"),
        (MR, scan(size=(22, 18, 3), spacing_mm=(1, 1.2, 8)), "1 x 1.2 x 8 mm, theirs 0.8 x 1 x 2"),
        (MR, scan(size=(90, 18, 10)), "its field of view is 90 x 21.6 x 25 mm"),
        (MR, scan(size=(22, 18, 1)), "its field of view is 22 x 21.6 x 2.5 mm"),
    ],
)
def test_a_far_scan_is_told_with_both_figures(plan, odd, words):
    (said,) = differences_from_training(odd, plan)
    assert words in said


def test_a_2d_network_takes_any_number_of_slices():
    flat = MR.model_copy(update={"window_voxels": (16, 16, 1)})
    assert differences_from_training(scan(size=(22, 18, 1), spacing_mm=(1, 1.2, 9)), flat) == []
