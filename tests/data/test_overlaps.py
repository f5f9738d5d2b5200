"""Structures that overlap: in label maps, in targets, in the loss and in scores."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from segnet import UserError
from segnet.data.class_stats import class_stats
from segnet.evaluation.metrics import dice_by_class
from segnet.labels.layering import overlaps_in, with_layers
from segnet.labels.merge import NamedMask, merge_masks
from segnet.labels.scheme import LabelScheme, count_values
from segnet.model.losses import loss_function
from segnet.registry import LOSSES
from segnet.training.objective import Objective
from segnet.training.preflight.shapes import META
from segnet.transforms.loader import Batch
from segnet.volumes.orientation import oriented
from segnet.volumes.resampling import cut, sample
from segnet.volumes.volume import Image, content_checksum, drawn_part
from tests.plans import plan_of, state_of
from tests.scans import GRID

CLASSES = {"background": (0,), "liver": (1,), "kidney": (2, 3), "target": (850,)}
LAYERS = (("liver", "kidney"), ("target",))
PLAIN = LabelScheme(CLASSES, ignored=255)
LAYERED = LabelScheme(CLASSES, ignored=255, layers=LAYERS)
LIVER, KIDNEY, TARGET = np.s_[1:9, 2:16, 1:11], np.s_[1:9, 2:16, 11:21], np.s_[3:8, 5:12, 7:15]


def filled(where):
    array = np.zeros(GRID.shape, bool)
    array[where] = True
    return array


def merged(scheme=PLAIN, **places):
    masks = (NamedMask(name, Path(name), filled(own), GRID) for name, own in places.items())
    return merge_masks(masks, scheme)


def layers_of(*cases, scheme=PLAIN):
    found = {
        f"Case{n}": list(overlaps_in(own, count_values(own), scheme.ignored))
        for n, own in enumerate(cases)
    }
    return with_layers(scheme, found).layers


def test_any_number_of_structures_stay_whole_in_any_order():
    scheme = LabelScheme({"background": (0,)} | {f"s{n}": (n,) for n in range(1, 11)})
    masks = np.random.default_rng(0).random((10, *GRID.shape)) < 0.4
    places = dict(zip(scheme.foreground_names, masks, strict=True))
    labels = merged(scheme, **places)
    assert len(labels.overlaps) > 255
    assert content_checksum(labels) == content_checksum(
        merged(scheme, **dict(reversed(places.items())))
    )
    turned = oriented(oriented(drawn_part(labels), "SRA"), "LPS")
    for value, mask in enumerate(masks, start=1):
        np.testing.assert_array_equal(turned.inside([value]), mask)
        assert count_values(labels)[value] == mask.sum()


def test_a_priority_settles_only_the_overlaps_of_the_classes_that_it_lists():
    scheme = LabelScheme(CLASSES, priority=("kidney",))
    labels = merged(scheme, target=TARGET, liver=LIVER, kidney=KIDNEY)
    np.testing.assert_array_equal(labels.inside([850]), filled(TARGET) & ~filled(KIDNEY))
    np.testing.assert_array_equal(labels.inside([1]), filled(LIVER))


def test_classes_part_into_layers_only_where_they_share_more_than_a_sliver(caplog):
    caplog.set_level("INFO")
    touching = merged(liver=LIVER, kidney=np.s_[1:9, 2:16, 10:21])
    assert layers_of(touching) == ()
    assert "slivers" in caplog.text and "liver and kidney (up to 10% of the smaller" in caplog.text
    assert layers_of(touching, merged(liver=LIVER, kidney=KIDNEY, target=TARGET)) == LAYERS
    small_but_thick, thin_but_all = np.s_[6:, 13:, 8:], np.s_[4, 5:9, 3:8]
    for place in (small_but_thick, thin_but_all):
        assert layers_of(merged(liver=LIVER, target=place)) == LAYERS


def test_a_sliver_trains_as_the_smaller_and_is_scored_as_both():
    labels = merged(liver=LIVER, kidney=np.s_[1:9, 2:16, 10:22])
    targets = PLAIN.to_targets(labels)
    np.testing.assert_array_equal(targets.array == 1, filled(LIVER))
    dice = dice_by_class(PLAIN.to_values(targets), labels, PLAIN)
    assert dice == {"liver": 1, "kidney": pytest.approx(2 * 11 / (11 + 12))}


def test_a_structure_is_as_thin_as_its_wall_round_another_unless_that_fills_it():
    scan = Image(np.zeros((1, *GRID.shape), np.float32), GRID)
    for inner, path in ((np.s_[1:9, 2:16, 3:9], 2), (np.s_[1:9, 2:16, 1:10], 10), (TARGET, 10)):
        liver = next(class_stats(scan, merged(liver=LIVER, target=inner), PLAIN))
        assert (liver.voxels, (liver.voxels - liver.hollow) / liver.runs[0]) == (1120, path)


def test_too_many_layers_are_refused():
    scheme = LabelScheme({"background": (0,)} | {f"s{n}": (n,) for n in range(1, 33)})
    with pytest.raises(UserError, match="need 32 layers"):
        layers_of(merged(scheme, **dict.fromkeys(scheme.foreground_names, TARGET)), scheme=scheme)


def test_resampled_targets_hold_each_structure_as_nearest_neighbour_gives_it_alone():
    places = {"liver": LIVER, "kidney": KIDNEY, "target": TARGET}
    skewed = GRID.affine @ [[0.7, 0.2, 0, 1], [-0.2, 0.7, 0.1, 3], [0, 0.1, 0.6, 0.2], [0, 0, 0, 1]]

    def resampled(labels):
        return sample(cut(labels, skewed, (20, 16, 12)), (20, 16, 12)).numpy()

    targets = resampled(LAYERED.to_targets(merged(**places)))
    for index, (name, place) in enumerate(places.items(), start=1):
        alone = resampled(merged(**{name: place})) > 0
        np.testing.assert_array_equal(LAYERED.encoding.holds(targets, index), alone)


def batch_of(labels):
    target = torch.from_numpy(LAYERED.to_targets(labels).array).long()[None]
    logits = torch.randn(1, 4, *GRID.shape, generator=torch.Generator().manual_seed(0))
    return logits.requires_grad_(), target


def test_the_loss_is_a_softmax_among_neighbours_and_a_sigmoid_for_what_crosses_them():
    logits, target = batch_of(merged(liver=LIVER, kidney=KIDNEY, target=TARGET))
    organs = torch.from_numpy(filled(LIVER) + 2 * filled(KIDNEY))[None]
    crossing = torch.from_numpy(filled(TARGET)).float()[None]
    expected = 2 * functional.cross_entropy(logits[:, :3], organs)
    expected += functional.binary_cross_entropy_with_logits(logits[:, 3] - logits[:, 0], crossing)
    found = loss_function("cross_entropy", LAYERED)(logits, target)
    torch.testing.assert_close(found, expected / 3)


@pytest.mark.parametrize("name", LOSSES)
def test_no_loss_teaches_what_is_ignored_or_not_drawn(name):
    logits, target = batch_of(merged(liver=LIVER, target=TARGET, ignore=np.s_[:3]))
    known = target != LAYERED.ignored_target
    drawn = torch.tensor([[True, True, False, True]])
    loss = loss_function(name, LAYERED)(logits, target * known, known.float(), drawn)
    (slopes,) = torch.autograd.grad(loss, logits)
    taught = slopes[0].numpy() != 0
    assert slopes.isfinite().all() and taught[3, 3:].any() and not taught[3, :3].any()
    np.testing.assert_array_equal(taught[1, :3], filled(LIVER)[:3])
    logits, target = batch_of(merged(liver=LIVER))
    loss = loss_function(name, LAYERED)(logits, target, None, torch.tensor([[1, 1, 1, 0]]).bool())
    assert torch.autograd.grad(loss, logits)[0][0, 3].abs().max() < 1e-9


def test_a_structure_that_is_ignored_inside_another_is_not_scored_there():
    labels = merged(liver=LIVER, target=np.s_[5:8, 5:12, 3:9], ignore=np.s_[:5])
    found = merged(liver=LIVER, target=np.s_[2:8, 5:12, 3:9])
    assert dice_by_class(found, labels, PLAIN) == {"liver": 1, "target": 1}
    # Where the two exclude each other, the liver tells that the target is not there.
    labels = merged(liver=LIVER, ignore=np.s_[:5])
    assert dice_by_class(merged(target=np.s_[2:4, 5:12, 3:9]), labels, PLAIN)["target"] == 0


NESTED = {"background": (0,), "oedema": (1,), "dead": (2,), "live": (4,), "other": (5,)}
REGIONS = ("training.targets=regions", "data.regions={whole: [1, 2, 4], core: [dead, live]}")


@pytest.mark.parametrize("keys", [REGIONS, ()])
def test_a_step_on_regions_or_layers_never_waits_for_the_device(keys):
    layers = () if keys else (("oedema", "dead"), ("live", "other"))
    plan = plan_of(*keys, classes=NESTED, layers=layers)
    state, image = state_of(plan, META), torch.zeros(2, 1, 4, 8, 8, device="meta")
    drawn = torch.ones(2, 5, dtype=torch.bool, device="meta")
    batch = Batch(image, image[:, 0].long(), image[:, 0], drawn)
    Objective(plan, state.network)(state.model, batch).backward()


def test_regions_are_learnt_with_the_classes_that_they_do_not_tell():
    assert plan_of(*REGIONS, classes=NESTED).regions == {
        "whole": ("oedema", "dead", "live"),
        "core": ("dead", "live"),
        "live": ("live",),
        "other": ("other",),
    }
    assert not plan_of(REGIONS[1], classes=NESTED).regions
    for settings, layers, said in (
        (REGIONS[:1], (), "data.regions names none"),
        (REGIONS, (("oedema", "dead"), ("live", "other")), "no class follows"),
        ((*REGIONS, "training.softmax=false", "training.loss=tversky"), (), "through a softmax"),
    ):
        with pytest.raises(UserError, match=said):
            plan_of(*settings, classes=NESTED, layers=layers)


def test_the_loss_of_regions_is_that_of_their_summed_probabilities():
    random, regions = torch.Generator().manual_seed(0), [(1, 2, 3), (2, 3), (3,)]
    logits = torch.randn(2, 5, 3, 4, 5, generator=random)
    target, expected = torch.randint(5, (2, 3, 4, 5), generator=random), 0
    for own in regions:
        found, truth = logits.softmax(1)[:, own].sum(1), torch.isin(target, torch.tensor(own))
        dice = (2 * found[truth].sum() + 1) / (found.sum() + truth.sum() + 1)
        expected += (functional.binary_cross_entropy(found, truth.float()) + 1 - dice) / 3
    loss = loss_function("dice_ce", LabelScheme(NESTED), regions=regions)
    torch.testing.assert_close(loss(logits, target), expected)
