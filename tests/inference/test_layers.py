"""Models whose classes overlap, from the windows to the mask."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from segnet import UserError
from segnet.inference.decoder import Decoder
from segnet.inference.postprocess import Postprocessing
from segnet.inference.predictor import Ensemble
from segnet.labels.merge import NamedMask, merge_masks
from segnet.labels.scheme import LabelScheme
from segnet.model.wrapper import NetworkWrapper
from segnet.stored.plan import SelfTrainingPlan
from segnet.training.anatomy import Anatomy
from segnet.training.pseudo_labels import pseudo_labelled
from segnet.transforms.preprocess import PreprocessedCase
from segnet.volumes.volume import Image, LabelMap
from tests.models import AS_IT_IS, ensemble_of, predicted, random_network
from tests.plans import CPU, plan_of
from tests.scans import GRID

CLASSES = {"background": (0,), "a": (1,), "b": (2,), "c": (7,)}
LAYERS = (("a", "c"), ("b",))
NOISE = Image(np.random.default_rng(0).normal(size=(1, *GRID.shape)).astype("f4"), GRID)
KEYS = ("inference.overlap=0.3", "data.spacing_mm=[1.4, 1.3, 3]", "inference.mirror=true")
SMALL = {"window_voxels": (8, 8, 4), "mirror_axes": ("x",)}


class Picked(nn.Module):
    def __init__(self, network, outputs):
        super().__init__()
        self.network, self.outputs = network, outputs

    def forward(self, image):
        return self.network(image)[:, self.outputs]


class Bits(nn.Module):
    """A class is where the scan's value has its bit."""

    def forward(self, image):
        held = [image.round().long() >> bit & 1 for bit in range(3)]
        return torch.cat([0 * image, *(10.0 * own - 5 for own in held)], 1)


def model_of(network, *keys, classes=CLASSES, layers=LAYERS, **changes):
    return ensemble_of(network, *keys, classes=classes, layers=layers, **changes)


def test_each_layer_comes_out_as_from_a_model_of_its_classes_alone():
    network, keys = random_network(4), (*KEYS, "inference.fill_holes=true")
    model = model_of(network, *keys, single_pieces=("b",), **SMALL)
    mask, (_, probabilities) = model.predict(NOISE).mask, predicted(model, NOISE)
    assert set(mask.overlaps.values()) == {(1, 2), (2, 7)}
    for outputs in ([0, 1, 3], [0, 2]):
        classes = dict(list(CLASSES.items())[n] for n in outputs)
        alone = Picked(network, outputs)
        alone = model_of(alone, *keys, classes=classes, layers=(), single_pieces=("b",), **SMALL)
        expected, theirs = predicted(alone, NOISE)
        np.testing.assert_allclose(probabilities[outputs[1:]], theirs[1:], atol=1e-4)
        assert (probabilities[0] <= theirs[0] + 1e-4).all()
        for (value,) in list(classes.values())[1:]:
            assert (mask.inside([value]) != (expected == value)).sum() <= 1


def test_an_ensemble_matches_classes_by_name_whatever_their_layers():
    keys, order = (AS_IT_IS, "data.spacing_mm=file"), [0, 3, 1, 2]
    one, other = random_network(4), random_network(4, seed=1)
    reordered = dict(list(CLASSES.items())[n] for n in order)
    models = [
        model_of(one, *keys),
        model_of(Picked(other, order), *keys, classes=reordered, layers=(("c",), ("a", "b"))),
    ]
    both = Ensemble.of_models([(n, own.predictors) for n, own in enumerate(models)])
    first, second, mean = (predicted(own, NOISE)[1] for own in (*models, both))
    np.testing.assert_allclose(mean[1:], (first + second[np.argsort(order)])[1:] / 2, atol=1e-5)
    mask = both.predict(NOISE).mask
    for index, value in enumerate([1, 2, 7], start=1):
        np.testing.assert_array_equal(mask.inside([value]), mean[index] > 0.5)
    plain = model_of(one, *keys, layers=())
    with pytest.raises(UserError, match="overlap in whole and not in plain"):
        Ensemble.of_models([("plain", plain.predictors), ("whole", models[0].predictors)])


def test_memory_does_not_grow_with_the_number_of_layers():
    def peak(count):
        names, grid = [f"s{n}" for n in range(count)], replace(GRID, size=(96, 96, 64))
        classes = {name: (n,) for n, name in enumerate(["background", *names])}
        scheme = LabelScheme(classes, layers=tuple((name,) for name in names))
        slab = torch.zeros(count + 1, 4, 96, 96)
        slab[1:, :, 40:52, 40:52] = 0.9
        tracemalloc.start()
        decoder = Decoder(scheme, grid, Postprocessing(unsure_pieces=tuple(names)))
        for z in range(0, 64, 4):
            decoder.add(np.s_[z : z + 4, :, :], slab)
        assert decoder.finish()[0].inside([count]).sum() == 64 * 12 * 12
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(12) < 1.2 * peak(2)


def test_a_teacher_labels_each_layer_and_keeps_to_the_strokes_in_each():
    plan = plan_of("inference.overlap=0.5", classes=CLASSES, layers=LAYERS, single_pieces=("b",))
    scheme, bits = LabelScheme(CLASSES, 9, layers=LAYERS), np.zeros(GRID.shape, np.uint8)
    bits[1:8, 2:12, 2:12] = 1
    bits[3:6, 4:9, 8:16] += 2
    bits[0, 16:, 20:] = 2
    stroke = np.zeros(GRID.shape, bool)
    stroke[2, 3, 3:6] = stroke[0, 17, 21] = True
    masks = {"a": stroke & (bits == 1), "b": stroke & (bits == 2), "ignore": np.ones_like(stroke)}
    strokes = merge_masks((NamedMask(n, None, own, GRID) for n, own in masks.items()), scheme)
    teacher, image = NetworkWrapper(Bits(), plan.model, CPU), Image(bits[None].astype("f4"), GRID)
    how = SelfTrainingPlan(rounds=(0.5,), share=0.5, scan_voxels=1)
    anywhere = partial(Anatomy({}, 0).is_usual_place, GRID)
    for labels, sizes in ((LabelMap(0 * bits, GRID), [700, 120]), (strokes, [700, 4])):
        targets, sparse = scheme.to_targets(labels), labels is strokes
        case = PreprocessedCase("new", image, targets, [], scheme.ignored_target, sparse=sparse)
        found = pseudo_labelled(case, teacher, plan.model, how, [1, 1], anywhere)
        assert [scheme.encoding.holds(found.labels.array, n).sum() for n in (1, 2)] == sizes
        assert [len(points) for points in found.points[1:]] == [*sizes, 0]
