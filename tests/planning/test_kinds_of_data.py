"""From generated files to a plan."""

from pathlib import Path

import numpy as np
import pytest

import segnet
from segnet.transforms.loader import PatchLoader
from tests.planning.cases import BOX, drawn, in_body, noisy, planned
from tests.plans import CPU


def test_ct_has_one_scale_that_holds_every_class():
    labels = drawn(BOX, np.s_[1, 2:7, 18:23])
    thin, wide = (in_body(labels, (20, 80, 700), -1000) for _ in range(2))
    wide[:, :, :8] = 20
    plan, (one, other) = planned([(thin, labels), (wide, labels)])
    low, high = plan.model.preprocessing.normalisation.fixed[0]
    assert -200 < low < 20 and 700 < high < 1000
    np.testing.assert_array_equal(one.image.array[..., 10:], other.image.array[..., 10:])
    assert one.image.array[..., :7].max() == 0
    assert plan.augmentation.uneven_channels == ()
    assert plan.augmentation.intensity_scale[1] < 1.25


def test_the_users_modality_wins():
    case = (in_body(drawn(BOX), (20, 80), -1000), drawn(BOX))
    assert planned([case], "data.modality=MRI")[0].model.preprocessing.normalisation.fixed is None


def test_a_masked_background_stays_out_of_the_statistics():
    labels = drawn(BOX)
    scan = np.stack([in_body(labels, (gain, 2 * gain), 0) for gain in (50, 90, 400, 900)], axis=-1)
    plan, (case,) = planned([(scan, labels)], "data.spacing_mm=file")
    assert plan.model.preprocessing.normalisation.foreground == "nonzero"
    inside = case.image.array[..., 8:-8]
    np.testing.assert_allclose(inside.mean(axis=(1, 2, 3)), 0, atol=1e-4)
    np.testing.assert_allclose(inside.std(axis=(1, 2, 3)), 1, atol=1e-4)


def test_colours_keep_their_balance():
    labels = drawn(BOX)[5:6]
    picture = noisy(np.array([[200, 100, 50], [90, 90, 200]])[labels]).astype(np.uint8)
    plan, (case,) = planned([(picture, labels)], "data.spacing_mm=file")
    np.testing.assert_allclose(case.image.array, np.moveaxis(picture, -1, 0) * (4 / 255), rtol=1e-6)
    assert plan.patches.voxels[2] == 1


def test_a_tiny_lesion_in_one_of_many_cases_is_kept_and_drawn_often():
    plain, rare = drawn(BOX), drawn(BOX, np.s_[1:3, 2:5, 4:7])
    cases = [(noisy(100.0 + 50 * own, n), own) for n, own in enumerate([rare] + [plain] * 19)]
    plan, preprocessed = planned(cases, "training.window_voxels=[8, 8, 4]")
    assert plan.model.preprocessing.spacing_mm == (1, 1.2, 2.5)
    patches = PatchLoader(preprocessed, plan.patches, plan.augmentation, 0, CPU)
    names = [case.name for step in range(48) for case in patches.cases_of(step)]
    assert names.count("0") == 5 * names.count("7") == 20
    assert sum((patches.draw(step).target == 2).any() for step in range(100)) >= 5


@pytest.mark.parametrize("shift", [0, 19])
def test_mirror_images_are_not_flipped_wherever_they_lie(shift, caplog):
    labels = drawn(*(np.s_[3:9, 10:20, x : x + 5] for x in (2 + shift, 14 + shift)))
    cases = [(noisy(100.0 + 50 * own), own) for own in (labels, np.roll(labels, 19 - 2 * shift, 2))]
    assert planned(cases)[0].augmentation.flip == ()
    assert "mirror images: the network" not in caplog.text
    assert planned(cases, "augmentation.flip=[x]")[0].augmentation.flip == ("x",)
    assert "1 and 2 are each other's mirror images: the network" in caplog.text


@pytest.mark.parametrize(
    ("names", "flip"), [("{hip_l: 1, hip_R: 2}", ()), ("{liver: 1, river: 2}", ("x",))]
)
def test_mirror_images_are_known_by_name_if_no_scan_shows_both(names, flip):
    cases = [(noisy(100.0 + 50 * drawn(BOX), value), drawn(BOX) * value) for value in (1, 2)]
    assert planned(cases, f"data.classes={names}")[0].augmentation.flip == flip


@pytest.mark.parametrize(("inner", "solid"), [(0, ()), (1, ("1",)), (2, ("2",))])
def test_the_plan_knows_which_classes_have_no_cavity(inner, solid):
    labels = drawn(BOX)
    labels[5:7, 13:17, 18:22] = inner
    plan, _ = planned([(noisy(100.0 + 50 * labels), labels)])
    assert plan.model.solid == solid


def test_a_thin_wall_keeps_finer_voxels_than_its_volume_would():
    solid = drawn(np.s_[1:11, 2:28, 2:38])
    wall = solid.copy()
    wall[:, 4:26, 4:36] = 0
    plans = (
        planned([(noisy(100.0 + own), own)], "training.window_voxels=[8, 8, 8]")
        for own in (solid, wall)
    )
    coarse, fine = (plan.model.preprocessing.spacing_mm[0] for plan, _ in plans)
    assert fine < 1.5 < coarse


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("data.modality={t9: ct}", "use the names image"),
        ("data.modality=ultrasound", "are treated as mr"),
        ("data.normalisation.fixed={1: [0, 9]}", "from 0 to 0"),
        ("data.normalisation.fixed={0: [9, 9]}", "two different values"),
    ],
)
def test_mistakes_are_named(refusal, setting, said):
    assert said in refusal(setting)


def test_the_printed_plan_can_be_pasted_into_a_config(project):
    text = segnet.check(project, overrides=["data.modality=ct"])
    Path("pasted.yaml").write_text("model_dir: run\n" + text)
    assert segnet.load_config("pasted.yaml").data.normalisation.fixed.keys() == {0}
