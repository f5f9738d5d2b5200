from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import segnet
from segnet.config.schema import Data
from segnet.data.cache import Cache
from segnet.data.dataset import check_cases
from segnet.data.find import CaseSets
from segnet.data.labels import ReadOptions
from segnet.data.patterns import find_cases
from segnet.inference.postprocess import agreed_postprocessing
from segnet.model.networks import build_network, output_margin
from segnet.planning.describe import plan_as_yaml
from segnet.planning.fingerprint import fingerprint_of
from segnet.planning.planner import make_plan
from segnet.planning.sizes import cost_of
from segnet.registry import NETWORKS
from tests.plans import CPU, TINY, plan_of
from tests.scans import on_grid
from tests.strategies import seeded, triples

GLAND = {
    "spacing_mm": (0.6, 0.6, 3.6),
    "extent_mm": (200, 200, 80),
    "foreground_mm": (60, 50, 55),
    "thinnest_mm": (28, 25, 28),
}
BODY = {
    "spacing_mm": (0.8, 0.8, 1),
    "extent_mm": (410, 410, 600),
    "foreground_mm": (250, 180, 300),
    "thinnest_mm": (8, 8, 9),
}
CARD = replace(CPU, where=torch.device("cuda"), memory_gib=16, throughput=7e13)


def test_a_large_structure_gets_coarser_voxels_and_a_patch_that_holds_it():
    model = plan_of("training.time=5m", **GLAND).model
    x, y, z = model.preprocessing.spacing_mm
    assert 1.2 < x == y < 2.4
    assert z == 3.6
    assert (np.multiply(model.window_voxels, (x, y, z)) >= GLAND["foreground_mm"]).all()
    assert model.network.levels[0].kernel == (3, 3, 1)
    assert model.network.levels[1].stride == (2, 2, 1)


def test_a_small_class_keeps_the_scans_own_spacing():
    plan = plan_of(**GLAND | {"thinnest_mm": (2, 2, 4)})
    assert plan.model.preprocessing.spacing_mm == GLAND["spacing_mm"]


def test_the_finest_parts_of_a_class_are_not_coarsened_away():
    picture = {"spacing_mm": (1, 1, 1), "extent_mm": (3000, 2000, 1)}
    picture |= {"foreground_mm": (2900, 1900, 1), "thinnest_mm": (11, 11, 1)}

    def spacing(**more):
        return plan_of("training.time=3m", **picture | more).model.preprocessing.spacing_mm[0]

    assert spacing() > 2
    assert spacing(finest_mm=2) == 1
    assert spacing(thickest_mm=5) == 1  # Nor does anything so thin need the whole picture.


def test_vessels_all_over_a_picture_are_augmented_mildly_and_never_blurred():
    picture = {"spacing_mm": (1, 1, 1), "extent_mm": (600, 600, 1), "cases": 16}
    vessels = {"foreground_mm": (550, 550, 1), "thinnest_mm": (5, 5, 1), "finest_mm": 1}
    disc = {"foreground_mm": (90, 90, 1), "thinnest_mm": (60, 60, 1), "finest_mm": 30}
    mild, strong = (plan_of("training.time=5m", **picture | own) for own in (vessels, disc))
    assert mild.augmentation.strength < 0.5 and not mild.augmentation.degrades
    assert strong.augmentation.strength == 1 and strong.augmentation.degrades


def test_a_spacing_near_the_scans_own_is_not_worth_resampling():
    plan = plan_of("training.time=1m", **GLAND | {"thinnest_mm": (3.5, 3.5, 28)})
    assert plan.model.preprocessing.spacing_mm == GLAND["spacing_mm"]


def test_small_scans_get_no_huge_network_however_long_the_run():
    for plan in (plan_of("training.steps=99"), plan_of("training.time=9h", device=CARD)):
        assert plan.model.network.levels[0].width == 16


def test_a_cards_start_and_compiling_come_out_of_the_budget():
    plan = plan_of("training.time=5m", device=replace(CARD, throughput=7e14), **BODY)
    cost = cost_of(plan.model.network.levels, plan.patches.voxels, 2, 1, 2)
    assert (
        200 < plan.schedule.expected_steps * cost.seconds_on(replace(CARD, throughput=7e14)) < 235
    )


def test_dice_is_smoothed_by_as_much_of_each_class_as_a_batch_holds():
    classes = {"background": (0,), "speck": (1,), "gland": (2,), "body": (3,)}
    settings = ("training.window_voxels=[20, 20, 10]", "data.spacing_mm=[1, 1, 2]")
    volumes = {"speck": 1, "gland": 300, "body": 1e6}
    assert plan_of(*settings, classes=classes, volumes_mm3=volumes).smoothing == (1, 150, 400)
    assert plan_of("training.loss=tversky").smoothing == ()


def test_more_time_or_a_gpu_buys_finer_voxels():
    plans = [plan_of(f"training.time={time}", **GLAND) for time in ("1m", "5m", "1h")]
    plans.append(plan_of("training.time=1h", device=CARD, **GLAND))
    spacings = [plan.model.preprocessing.spacing_mm[0] for plan in plans]
    assert spacings == sorted(set(spacings), reverse=True)
    steps = [plan.schedule.expected_steps for plan in plans]
    assert steps == sorted(set(steps))


def test_augmentation_and_averaging_grow_with_the_draws_from_each_case():
    plans = [plan_of(f"training.steps={steps}", cases=50) for steps in (300, 600, 900, 30000)]
    for grows in (lambda plan: plan.averaging, lambda plan: plan.augmentation.strength):
        values = list(map(grows, plans))
        assert values == sorted(set(values))


def test_scaling_is_as_wide_as_the_structures_vary_and_then_keeps_their_shape():
    plans = (plan_of("training.steps=9", size_spread=s, cases=100) for s in (0.03, 0.15))
    alike, unlike = (plan.augmentation for plan in plans)
    assert (alike.scaling["x"], alike.scale_axes_together) == ((0.87, 1.15), False)
    assert (unlike.scaling["x"], unlike.scale_axes_together) == ((0.7, 1.43), True)
    given = plan_of("augmentation.scaling=[0.5, 2]", size_spread=0.18).augmentation
    assert not given.scale_axes_together


def test_few_cases_get_room_for_sizes_that_they_do_not_show():
    few, many = (plan_of("training.steps=9", size_spread=0.12, cases=n) for n in (16, 400))
    assert (few.augmentation.scaling["x"][1], many.augmentation.scaling["x"][1]) == (1.43, 1.3)


def test_hours_on_a_large_card_buy_a_residual_encoder():
    plan = plan_of("training.time=4h", device=replace(CARD, memory_gib=80), **BODY)
    levels = plan.model.network.levels
    assert [level.blocks for level in levels] == [0, 3, 4, 6, 6, 6]
    assert [level.width for level in levels] == [32, 64, 128, 256, 320, 320]
    with torch.device("meta"):
        weights = sum(own.numel() for own in build_network(plan.model).parameters())
    assert 80e6 < weights < 110e6
    assert plan.schedule.save_every.total_seconds() > 300


@pytest.mark.parametrize("gib", [2, 6, 12])
def test_the_plan_stays_within_the_cards_memory(gib):
    many = {"classes": {str(value): (value,) for value in range(60)}}
    plan = plan_of("training.time=9h", device=replace(CARD, memory_gib=gib), **BODY | many)
    assert gib / 4 < plan.schedule.expected_gib <= 0.7 * gib + 0.05


@pytest.mark.parametrize("time", ["5m", "30h"])
def test_costs_are_those_that_torch_counts(time):
    plan = plan_of(f"training.time={time}", device=CARD if "h" in time else CPU, **GLAND)
    patch, levels = plan.patches.voxels, plan.model.network.levels
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(plan.model)
        network(torch.empty(2, 1, *patch[::-1])).sum().backward()
    cost = cost_of(levels, patch, 2, 1, 2)
    assert cost.weights == pytest.approx(sum(w.numel() for w in network.parameters()), rel=0.01)
    assert 1 < cost.operations / counter.get_total_flops() < 1.5


def test_with_no_budget_one_is_chosen_and_shown():
    few, many = (plan_of(**GLAND | {"cases": cases}) for cases in (20, 2000))
    assert plan_of(device=CARD, **GLAND).schedule.default_seconds < few.schedule.default_seconds
    assert few.schedule.default_seconds < many.schedule.default_seconds
    assert f"time: {few.schedule.default_seconds / 60:.0f}m  # no budget" in plan_as_yaml(few)
    assert "  time:" not in plan_as_yaml(plan_of("training.steps=9"))


@pytest.mark.parametrize(("slices", "thickness"), [(1, 1), (3, 8)])
def test_pictures_and_a_few_thick_slices_are_2d(slices, thickness):
    depth = slices * thickness
    sizes = {"extent_mm": (400, 300, depth), "foreground_mm": (90, 90, depth)}
    plan = plan_of(spacing_mm=(1, 1, thickness), thinnest_mm=(40, 40, depth), **sizes)
    assert (plan.patches.voxels[2], plan.patches.batch_size) == (1, 8)
    assert plan.model.preprocessing.spacing_mm[2] == thickness
    assert all(level.kernel == (3, 3, 1) for level in plan.model.network.levels)


def test_a_step_budget_gives_one_plan_whatever_the_cores():
    many = replace(CPU, threads=32, throughput=2e12)
    assert plan_of("training.steps=9", **GLAND).schedule.expected_steps == 9
    one, other = (plan_of("training.steps=9", device=own, **GLAND) for own in (CPU, many))
    assert one.model_dump(exclude={"schedule"}) == other.model_dump(exclude={"schedule"})


def test_a_single_slice_stays_in_its_plane():
    sagittal = plan_of("training.window_voxels=[1, 32, 24]").augmentation
    assert (set(sagittal.rotation), set(sagittal.scaling)) == ({"x"}, {"y", "z"})
    assert set(plan_of(spacing_mm=(1, 1, 1)).augmentation.rotation) == {"x", "y", "z"}


def test_thick_slices_are_augmented_in_their_plane():
    varied = plan_of("training.time=10m", **GLAND).augmentation
    assert (set(varied.rotation), varied.fine_axes) == ({"z"}, ("x", "y"))
    thicker = plan_of("training.time=10m", **GLAND | {"spacing_mm": (0.6, 0.6, 8)}).augmentation
    assert set(thicker.scaling) == {"x", "y"}


def test_the_thick_axis_may_be_any():
    levels = plan_of(**GLAND | {"spacing_mm": (4, 0.5, 0.5)}).model.network.levels
    assert (levels[0].kernel, levels[1].stride) == ((1, 3, 3), (1, 2, 2))


def test_the_users_values_win_and_printed_choices_can_be_pasted():
    plan = plan_of(**GLAND)
    Path("pasted.yaml").write_text("model_dir: run\n" + plan_as_yaml(plan))
    config = segnet.load_config("pasted.yaml", ["training.steps=1"])
    again = make_plan(replace(TINY, **GLAND | {"one_sided": True}), CPU, config)
    assert again.decisions == ()
    assert again.model_dump(exclude={"schedule"}) == plan.model_dump(exclude={"schedule"}) | {
        "decisions": ()
    }


@seeded
@given(
    triples(st.floats(0.1, 8)),
    triples(st.integers(1, 600)),
    triples(st.floats(0.01, 1)),
    st.sampled_from(list(NETWORKS)),
)
def test_any_data_gets_a_patch_that_network_and_device_can_take(spacing, size, share, network):
    extent = np.multiply(spacing, size)
    drawn = np.maximum(extent * share, spacing)
    data = {"spacing_mm": spacing, "extent_mm": tuple(extent), "foreground_mm": tuple(drawn)}
    small = tuple(drawn / 2)
    plan = plan_of(f"network.name={network}", "training.steps=9", thinnest_mm=small, **data)
    scored = np.maximum(np.subtract(plan.model.window_voxels, 2 * output_margin(network)), 1)
    assert scored.prod() <= 1.2 * 2**18
    assert (np.array(plan.model.preprocessing.spacing_mm) >= 0.95 * np.array(spacing)).all()


@pytest.mark.parametrize(
    ("boxes", "one_sided", "whole"),
    [
        ({(8, 14): 1}, False, ("1",)),
        ({(2, 6): 1, (16, 20): 1}, False, ()),
        ({(2, 6): 1, (16, 20): 2}, True, ("1", "2")),
        ({(2, 6): 1, (8, 14): 2, (16, 20): 1}, False, ("2",)),
    ],
)
def test_sides_and_pieces_are_read_from_the_labels(boxes, one_sided, whole):
    array = np.zeros((10, 18, 22), np.uint8)
    for (start, stop), value in boxes.items():
        array[3:7, 6:12, start:stop] = value
    for name in ("a.mha", "a_gt.mha"):
        sitk.WriteImage(sitk.DICOMOrient(on_grid(array), "SAR"), name)
    cases = find_cases({"image": Path("{case}.mha")}, Path("{case}_gt.mha"))
    reading = ReadOptions.of(Data(orientation="ARS"))
    dataset = check_cases(CaseSets(cases, []), reading, Cache(Path("cache")), threads=1)
    fingerprint = fingerprint_of(dataset, ["a"])
    assert fingerprint.one_sided == one_sided
    assert fingerprint.spacing_mm == pytest.approx((1.2, 1, 2.5))
    plan = plan_of(**vars(fingerprint))
    assert plan.augmentation.flip == (() if one_sided else ("y",))
    assert plan.model.single_pieces == whole


STACK = {
    "cases": 100,
    "spacing_mm": (1.5, 1.5, 10),
    "extent_mm": (350, 350, 100),
    "foreground_mm": (100, 100, 90),
    "thinnest_mm": (14, 14, 30),
}


@pytest.mark.parametrize(
    ("settings", "data", "device", "flat_axis"),
    [
        ((), {}, CPU, 2),
        ((), {key: own[::-1] for key, own in STACK.items() if key != "cases"}, CPU, 0),
        ((), {"spacing_mm": (1.5, 1.5, 4)}, CPU, None),
        ((), {"foreground_mm": (100, 100, 300), "extent_mm": (350, 350, 400)}, CPU, None),
        ((), {"foreground_mm": (99, 99, 160), "usual_foreground_mm": (90, 90, 90)}, CPU, 2),
        (("data.spacing_mm=[2, 2, 2]",), {}, CPU, None),
        (("network.name=monai_unet",), {}, CPU, None),
        ((), {}, CARD, None),
        ((), {"cases": 6}, CARD, 2),
        ((), {"cases": 2, "foreground_mm": (99, 99, 160), "extent_mm": (350, 350, 160)}, CPU, 2),
        ((), {"cases": 2, "foreground_mm": (99, 99, 300), "extent_mm": (350, 350, 400)}, CPU, None),
        ((), {"cases": 2, **GLAND}, CPU, None),
    ],
)
def test_a_few_thick_slices_are_learnt_one_by_one(settings, data, device, flat_axis):
    plan = plan_of("training.time=10m", *settings, device=device, **STACK | data)
    flat = [axis for axis, side in enumerate(plan.patches.voxels) if side == 1]
    assert flat == ([] if flat_axis is None else [flat_axis])
    assert plan.model.by_slices == agreed_postprocessing([plan.model]).strict == bool(flat)


def test_one_large_case_does_not_coarsen_slices():
    usual = STACK | {"usual_foreground_mm": STACK["foreground_mm"]}
    plans = (
        plan_of("training.time=10m", **usual | {"foreground_mm": (side, side, 90)})
        for side in (100, 180)
    )
    assert len({plan.model.preprocessing.spacing_mm for plan in plans}) == 1


def test_the_fewer_the_cases_the_more_they_are_turned_and_distorted():
    few, some, many = (plan_of("training.steps=9999", cases=n).augmentation for n in (3, 14, 40))
    assert few.distortion == 1 > some.distortion > many.distortion == 0
    assert few.rotation["z"] == (-60, 60) and many.rotation["z"] == (-25, 25)
    assert (
        plan_of("training.steps=9999", **STACK | {"cases": 18}).augmentation.rotation["z"][1] == 60
    )
    assert not plan_of("training.steps=9999", finest_mm=1).augmentation.distortion


def test_patients_are_made_up_only_for_slices_of_very_few_dense_cases():
    def synthesis(**changes):
        return plan_of("training.time=10m", **STACK | {"cases": 2} | changes).augmentation.synthesis

    assert synthesis() == 1 > synthesis(cases=4) > synthesis(cases=6) == 0
    assert synthesis(sparse=1) == synthesis(spacing_mm=(1.5, 1.5, 2)) == 0
    assert synthesis(mirrored=(("left", "right"),)) == 0
