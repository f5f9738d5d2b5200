"""Between strokes, outlines are drawn to the scan's edges."""

import pytest
import torch

from segnet.model.potts import potts
from segnet.training.preflight.shapes import META
from segnet.transforms.loader import Batch
from tests.plans import plan_of, step_of

COLUMNS = torch.arange(16).expand(1, 1, 1, 16, 16)
SCAN = (COLUMNS >= 8).float()
STROKES = {"sparse": 3, "thickness_known": False}


def cost(outline, scan=SCAN, undrawn=1.0):
    inside = (outline <= COLUMNS).float()
    probabilities = torch.cat([1 - inside, inside], 1)
    return potts(probabilities, scan, torch.full_like(scan, undrawn), [-1, -2], 25).item()


def test_an_outline_costs_least_on_an_edge_whatever_the_scale_of_the_values():
    assert min(range(1, 16), key=cost) == 8
    assert cost(8) == pytest.approx(0, abs=1e-6)
    assert cost(5, 300 * SCAN - 1000) == pytest.approx(cost(5), rel=1e-3)


def test_drawn_voxels_cost_nothing():
    assert cost(5, undrawn=0) == 0 < cost(5)


def test_only_strokes_are_planned_for_and_the_step_needs_no_value_from_the_device():
    assert not plan_of().potts and not plan_of(sparse=3).potts
    plan = plan_of(**STROKES)
    step, shape = step_of(plan, META), (2, *plan.patches.voxels[::-1])
    weight = torch.empty(shape, device="meta")
    assert (
        plan.potts
        and step.objective(step.model, Batch(weight[:, None], weight.long(), weight)).is_meta
    )
