"""The model labels unlabelled and scribbled scans for itself, and learns from them."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.random import default_rng as rng
from torch import nn

import segnet
from segnet.model.wrapper import NetworkWrapper
from segnet.stored.plan import PatchPlan, SelfTrainingPlan
from segnet.training.anatomy import Anatomy, region_of
from segnet.training.calibration import background_odds, calibrate
from segnet.training.preflight.shapes import META
from segnet.training.pseudo_labels import pseudo_labelled
from segnet.transforms.mixing import balanced
from segnet.transforms.preprocess import PreprocessedCase
from segnet.transforms.sampling import place_patch
from segnet.volumes.volume import Image, LabelMap
from tests.plans import CPU, patches_of, plan_of, state_of, step_of
from tests.runs import FAULTY, assert_resumes_exactly, newest, weights
from tests.scans import GRID, SPACING, voxels

LARGE, SMALL, OTHER = np.s_[2:8, 2:8, 2:8], np.s_[2:4, 12:14, 16:18], np.s_[5:9, 11:16, 13:20]
IGNORED = 2


class Bright(nn.Module):
    def forward(self, image):
        return torch.cat([5 - 10 * image, 10 * image - 5], 1)


def mask_of(*boxes, value=1, elsewhere=0):
    array = np.full(GRID.shape, elsewhere, np.uint8)
    for box in boxes:
        array[box] = value
    return array


def by_teacher(brightness, strokes=None, margin_mm=0, odds=1, centres=(), **data):
    plan = plan_of("inference.overlap=0.5", **data).model
    labels = LabelMap(mask_of() if strokes is None else strokes, GRID)
    image = Image(brightness[None].astype("f4"), GRID)
    case = PreprocessedCase("new", image, labels, [], IGNORED, sparse=strokes is not None)
    how = SelfTrainingPlan(rounds=(0.5,), share=0.5, scan_voxels=1, margin_mm=margin_mm)
    is_usual = partial(Anatomy({1: np.array(centres)}, 2).is_usual_place, GRID)
    return pseudo_labelled(case, NetworkWrapper(Bright(), plan, CPU), plan, how, [odds], is_usual)


def counts(case):
    assert not case.sparse and len(case.points[1])
    return np.bincount(case.labels.array.ravel(), minlength=3)[1:].tolist()


def labelled_by_teacher(bright, strokes=None, **data):
    return counts(by_teacher(mask_of(*bright), strokes, **data))


def test_a_small_piece_is_dropped_only_from_a_class_that_was_always_one_piece():
    assert labelled_by_teacher([LARGE, SMALL, OTHER]) == [216 + 140, 0]
    assert labelled_by_teacher([LARGE, SMALL], single_pieces=()) == [216 + 8, 0]


def test_a_large_but_unsure_piece_is_dropped_and_its_place_is_trained_on():
    case = by_teacher(0.6 * mask_of(LARGE) + mask_of(OTHER))
    assert counts(case) == [140, 0]
    assert mask_of(LARGE)[*np.rint(case.mistakes).astype(int).T[::-1]].all()
    patches, random = PatchPlan(voxels=(4, 4, 4), batch_size=1, sampling="foreground"), rng(0)
    places = [place_patch(case, patches, np.eye(3), random) for _ in range(300)]
    centres = np.array([(GRID.to_indices @ own @ [1.5, 1.5, 1.5, 1])[:3] for own in places])
    assert 0.15 < (centres < 8.6).all(axis=1).mean() < 0.35


def test_of_two_sure_pieces_that_in_the_usual_place_is_kept():
    both = mask_of(LARGE, OTHER)
    assert counts(by_teacher(both, centres=[[0.7, 0.75, 0.7], [0.72, 0.75, 0.7]])) == [140, 0]
    assert counts(by_teacher(both, centres=[[0.7, 0.75, 0.7], [0.4, 0.4, 0.4]])) == [216 + 140, 0]
    assert counts(by_teacher(both, centres=[[0.9, 0.1, 0.1]] * 2)) == [216 + 140, 0]


def test_a_teacher_that_draws_too_large_is_held_to_the_drawn_volume():
    plan = plan_of()
    loader, model = patches_of(plan), NetworkWrapper(Bright(), plan.model, CPU)
    inner = np.s_[3:7, 3:7, 3:7]

    def odds(brightness):
        image, labels = Image(brightness[None].astype("f4"), GRID), LabelMap(mask_of(inner), GRID)
        cases = [replace(loader.cases[0], image=image, labels=labels)]
        return background_odds(model, replace(loader, cases=cases), 0)

    with_rim = np.maximum(0.6 * mask_of(LARGE), mask_of(inner))
    assert odds(mask_of(inner)) == [1] and odds(with_rim) == pytest.approx([np.exp(2)], rel=0.05)
    slightly_larger = mask_of(inner).astype(float)
    slightly_larger[2, 4, 4:6] = 0.6
    assert odds(slightly_larger) == [1]
    assert counts(by_teacher(with_rim)) == [216, 0]
    assert counts(by_teacher(with_rim, odds=np.exp(2.1))) == [64, 0]


def test_calibration_brings_the_default_networks_masks_to_the_drawn_volume():
    plan = plan_of()
    loader, model = patches_of(plan), state_of(plan).model
    nn.init.zeros_(model.network.head.bias)[1].data += 2
    model.network.eval()
    assert background_odds(model, loader, 0)[0] > 2
    calibrate(model, loader, 0)
    assert background_odds(model, loader, 0) == pytest.approx([1], abs=0.01)


def test_a_scan_in_which_the_teacher_misses_a_usual_class_is_known():
    cases = patches_of(plan_of()).cases
    missed = replace(cases[0], points=[cases[0].points[0], []])
    assert Anatomy.of(cases).lacks_a_class(missed) and not Anatomy.of(cases).lacks_a_class(cases[1])
    assert not Anatomy.of([*cases, missed]).lacks_a_class(missed)


def test_between_strokes_the_teachers_outline_is_not_taught():
    strokes = mask_of(np.s_[2, 2, 2], elsewhere=IGNORED)
    drawn, ignored = counts(by_teacher(mask_of(LARGE), strokes, margin_mm=max(SPACING[:2])))
    assert (drawn, ignored) == (6 * 4 * 4 + 1, 6 * (8 * 8 - 4 * 4) - 1)


def test_strokes_win_and_tell_which_pieces_are_true():
    strokes = mask_of(np.s_[2, 12, 16], elsewhere=IGNORED)
    strokes[3, 13, 17] = 0
    assert labelled_by_teacher([LARGE, SMALL], strokes) == [7, 0]
    strokes[6, 12, 14] = 1
    assert labelled_by_teacher([LARGE, SMALL, OTHER], strokes) == [7 + 140, 216]


def slices_kept(marked, drawn_on, brush=np.s_[3:7, 4], around=np.s_[1:9, 12]):
    strokes = mask_of(elsewhere=IGNORED)
    strokes[drawn_on, *around], strokes[marked, *brush] = 0, 1
    labels = by_teacher(mask_of(LARGE), strokes).labels
    return int((labels.array == 1).any(axis=(1, 2)).sum())


def test_a_class_ends_where_its_strokes_do_if_it_is_marked_on_every_slice_before():
    flat = {"brush": np.s_[3:7, 3:7], "around": np.s_[1:9, 10:14]}
    assert slices_kept([2, 4, 6], [2, 4, 6, 7], **flat) == 5
    assert slices_kept([2, 4, 6], [2, 4, 6], **flat) == 6
    assert slices_kept([2, 4], [2, 4, 7], **flat) == 6
    assert slices_kept([2, 4, 6], [2, 3, 4, 6, 7], **flat) == 6


def test_a_stray_mark_on_the_next_slice_does_not_end_a_class():
    strokes = mask_of(elsewhere=IGNORED)
    strokes[2:7:2, 3:7, 3:7], strokes[2:7:2, 1:9, 10:14], strokes[7, 1, 12] = 1, 0, 0
    assert labelled_by_teacher([LARGE], strokes) == [216, 0]


@pytest.mark.parametrize(
    "shape", [{}, {"brush": np.s_[3:7, 3:7], "around": np.s_[1:9, 10:18]}], ids=["upright", "ball"]
)
def test_strokes_that_run_through_slices_do_not_end_a_class(shape):
    assert slices_kept([3, 4, 5], range(1, 9), **shape) == 6


def test_a_scan_that_is_too_large_is_labelled_where_the_classes_usually_lie():
    case = PreprocessedCase("new", Image(mask_of(OTHER)[None].astype("f4"), GRID), None, [])
    part = region_of(case, np.array([0.75, 0.75, 0.7]), 600, (4, 4, 2)).image.array
    assert 300 < part.size <= 600 and part.sum() == 140


def mixed_loader(share, device=CPU):
    """The pseudo-labelled scans are bright and all foreground, and the others dark and empty."""
    loader = patches_of(plan_of("augmentation={strength: 0, probability: 0}"), device)

    def filled(case, value):
        image = Image(np.full_like(case.image.array, 100 * value), case.image.geometry)
        return replace(case, image=image, labels=LabelMap(mask_of(elsewhere=value), GRID))

    dark, bright = ([filled(case, value) for case in loader.cases] for value in (0, 1))
    return replace(loader, cases=dark, pseudo_labelled=bright, pseudo_share=share)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_pseudo_labelled_scans_give_their_share_of_the_patches(share):
    loader = mixed_loader(share)
    drawn = [case for step in range(30) for case in loader.cases_of(step)]
    assert [drawn.count(case) for case in loader.pseudo_labelled] == [20 * share] * 3


def test_a_box_changes_places_with_its_labels():
    batches = list(map(mixed_loader(0.5).draw, range(8)))
    assert all(torch.equal(batch.image[:, 0] > 40, batch.target == 1) for batch in batches)
    assert 0 < sum(bool(batch.target[0].any()) for batch in batches) < 8


def test_a_mixed_batch_needs_no_value_from_the_device():
    loader = mixed_loader(0.5, META)
    loader = replace(loader, cases=[replace(case, ignored=IGNORED) for case in loader.cases])
    step = step_of(plan_of(), META)
    assert all(step.objective(step.model, loader.draw(number)).is_meta for number in range(3))


def test_strokes_weigh_as_much_as_the_pseudo_labels_beside_them():
    weight = torch.ones(2, 1, 1, 10)
    weight[0, ..., 1:] = 0
    assert balanced(weight, [False, True]).flatten(1).sum(1).tolist() == pytest.approx([10, 10])


def test_the_share_follows_the_need_and_the_number_of_scans():
    def share(steps, **data):
        return plan_of(f"training.steps={steps}", **data).self_training.share

    assert plan_of().self_training is None
    assert share(500, unlabelled=100) == 0.1
    rounds = (
        plan_of(f"training.steps={n}", unlabelled=9).self_training.rounds for n in (1500, 9999)
    )
    assert list(rounds) == [(0.5, 0.7), (0.2, 0.35, 0.5, 0.7)]
    assert share(3000, unlabelled=100) == share(3000, sparse=3) == 0.5
    assert share(3000, cases=200, unlabelled=500) == share(3000, cases=9, unlabelled=1) == 0.1


def test_unlabelled_scans_change_the_model_and_a_stopped_run_resumes_exactly(
    cli, project, monkeypatch
):
    for number in (2, 3, 4):
        Path(f"scans/Case0{number}_segmentation.mhd").unlink()
    words = ("train", "-c", project, *FAULTY, "--set=data.validation=[Case00]")
    use = "--set=data.unlabelled=use"
    monkeypatch.setattr("segnet.planning.self_training.FIRST_STEP", 0)
    with monkeypatch.context() as patched:
        patched.setenv("FAULT", "raise:6:6")
        stopped = cli(*words, use, "--set=training.averaging=0.5")
    assert "Round 3 of 4: the model has labelled 1 scan" in stopped.stdout
    assert newest().counters.rounds == 3
    assert_resumes_exactly(lambda *more: cli(*words, use, "--set=training.averaging=0.5", *more), 5)
    assert cli(*words, "--set=data.unlabelled=skip", "--set=model_dir=skip").exit_code == 0
    assert weights() != weights("skip")
    assert cli("check", *words[1:], use, "--set=training.averaging=0.5", "--report").exit_code == 0
    captions = re.findall(
        "<figcaption>(Case..), model-labelled", next(Path("run").glob("check*.html")).read_text()
    )
    assert captions and set(captions) <= {"Case02", "Case03", "Case04"}
    assert b"teacher" not in weights()
    model = segnet.Model.load("run", ["network.name=tests.networks.Faulty"])
    assert voxels(model.predict("scans/Case03.mhd")).shape == GRID.shape
