from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st

import segnet
from segnet.cases.cache import Cache
from segnet.cases.finding import Sets
from segnet.cases.patterns import find_cases
from segnet.cases.survey import survey
from segnet.config.schema import Data
from segnet.config.values import NETWORKS
from segnet.model.networks import unscored_rim
from segnet.planning.planner import make_plan
from segnet.planning.summary import summarise
from segnet.planning.wording import plan_as_yaml
from tests.plans import CPU, TINY, plan_of
from tests.scans import on_grid
from tests.strategies import seeded, triples

GLAND = {
    "spacing_mm": (0.6, 0.6, 3.6),
    "extent_mm": (200, 200, 80),
    "foreground_mm": (60, 50, 55),
    "thinnest_mm": (28, 25, 28),
}


def test_a_large_structure_gets_coarser_voxels_and_a_window_that_holds_it():
    model = plan_of("training.time=5m", **GLAND).model
    x, y, z = model.preparation.spacing_mm
    assert 1.2 < x == y < 2.2
    assert z == 3.6
    assert (np.multiply(model.window_voxels, (x, y, z)) >= GLAND["foreground_mm"]).all()
    assert model.network.levels[0].kernel == (3, 3, 1)
    assert model.network.levels[1].stride == (2, 2, 1)


def test_a_small_class_keeps_the_scans_own_spacing():
    plan = plan_of(**GLAND | {"thinnest_mm": (2, 2, 4)})
    assert plan.model.preparation.spacing_mm == GLAND["spacing_mm"]


def test_more_time_or_a_gpu_buys_finer_voxels():
    card = replace(CPU, where=torch.device("cuda"), memory_gib=16)
    plans = [plan_of(f"training.time={time}", **GLAND) for time in ("1m", "5m", "1h")]
    spacings = [p.model.preparation.spacing_mm[0] for p in [*plans, plan_of(device=card, **GLAND)]]
    assert spacings == sorted(set(spacings), reverse=True)


def test_a_step_budget_gives_one_plan_whatever_the_cores():
    many = replace(CPU, threads=32)
    assert plan_of("training.steps=9", **GLAND) == plan_of("training.steps=9", device=many, **GLAND)


def test_a_single_slice_stays_in_its_plane():
    sagittal = plan_of("training.window_voxels=[1, 32, 24]").augmentation
    assert (set(sagittal.rotation), set(sagittal.scaling)) == ({"x"}, {"y", "z"})
    assert set(plan_of().augmentation.rotation) == {"x", "y", "z"}


def test_the_thick_axis_may_be_any():
    levels = plan_of(**GLAND | {"spacing_mm": (4, 0.5, 0.5)}).model.network.levels
    assert (levels[0].kernel, levels[1].stride) == ((1, 3, 3), (1, 2, 2))


def test_the_users_values_win_and_printed_choices_can_be_pasted():
    plan = plan_of(**GLAND)
    Path("pasted.yaml").write_text("model_dir: run\n" + plan_as_yaml(plan))
    config = segnet.load_config("pasted.yaml", ["training.time=1s"])
    again = make_plan(replace(TINY, **GLAND | {"one_sided": True}), CPU, config)
    assert again == plan.model_copy(update={"decisions": ()})


@seeded
@given(
    triples(st.floats(0.1, 8)),
    triples(st.integers(1, 600)),
    triples(st.floats(0.01, 1)),
    st.sampled_from(NETWORKS),
)
def test_any_data_gets_a_window_that_network_and_device_can_take(spacing, size, share, network):
    extent = np.multiply(spacing, size)
    drawn = np.maximum(extent * share, spacing)
    data = {"spacing_mm": spacing, "extent_mm": tuple(extent), "foreground_mm": tuple(drawn)}
    small = tuple(drawn / 2)
    plan = plan_of(f"network.name={network}", "training.steps=9", thinnest_mm=small, **data)
    scored = np.maximum(np.subtract(plan.model.window_voxels, 2 * unscored_rim(network)), 1)
    assert scored.prod() <= 1.2 * 2**16
    assert (np.array(plan.model.preparation.spacing_mm) >= 0.95 * np.array(spacing)).all()


@pytest.mark.parametrize(
    ("boxes", "one_sided", "single_pieces"),
    [
        ({(8, 14): 1}, False, True),
        ({(2, 6): 1, (16, 20): 1}, False, False),
        ({(2, 6): 1, (16, 20): 2}, True, True),
    ],
)
def test_sides_and_pieces_are_read_from_the_labels(boxes, one_sided, single_pieces):
    array = np.zeros((10, 18, 22), np.uint8)
    for (start, stop), value in boxes.items():
        array[3:7, 6:12, start:stop] = value
    for name in ("a.mha", "a_gt.mha"):
        sitk.WriteImage(sitk.DICOMOrient(on_grid(array), "SAR"), name)
    cases = find_cases({"image": Path("{case}.mha")}, Path("{case}_gt.mha"))
    seen = survey(Sets(cases, []), Data(orientation="ARS"), Cache(Path("cache")), threads=1)
    summary = summarise(seen, ["a"])
    assert (summary.one_sided, summary.single_pieces) == (one_sided, single_pieces)
    assert summary.spacing_mm == pytest.approx((1.2, 1, 2.5))
    plan = plan_of(**vars(summary))
    assert plan.augmentation.flip == (() if one_sided else ("y",))
    assert plan.model.inference.largest_component == single_pieces
