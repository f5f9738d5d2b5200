"""What stands in for more patients when there are only one or two."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import PatchPlan
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase, class_points
from segnet.transforms.spatial import NO_AUGMENTATION
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap, drawn_part
from tests.plans import CPU, META
from tests.scans import TILT

SCHEME = LabelScheme({"background": (0,), "wall": (1,), "cavity": (2,)})
RADII = np.hypot(*(np.indices((48, 48)) - 23.5))
RING = (RADII < 11).astype(np.uint8) + (RADII < 8)


def case_of(background=0, across=2, **more):
    """The scan shows the labels. `across` is the axis of its one slice."""
    array = np.expand_dims(RING, 2 - across)
    grid = Geometry(array.shape[::-1], (1.5, 1.5, 1.5), direction=TILT)
    labels = drawn_part(LabelMap(array, grid))
    image = Image(np.where(array, array, float(background))[None].astype(np.float32), grid)
    return PreprocessedCase("case", image, labels, class_points(labels, SCHEME, grid), **more)


def patches(*cases, **changes):
    size = cases[0].image.geometry.size
    fine = tuple(axis for axis, side in zip("xyz", size, strict=True) if side > 1)
    how = NO_AUGMENTATION.model_copy(update={"synthesis": 1, "fine_axes": fine} | changes)
    return PatchLoader(cases, PatchPlan(voxels=size, batch_size=40, sampling="resize"), how, 0, CPU)


@pytest.mark.parametrize("across", range(3))
def test_a_wall_grows_thicker_and_thinner_and_its_labels_go_with_it(across):
    batch = patches(case_of(across=across)).draw(0)
    walls = (batch.target == 1).flatten(1).sum(1) / (RING == 1).sum()
    assert walls.min() < 0.8 and walls.max() > 1.4
    assert batch.target.unique().tolist() == [0, 1, 2]
    assert (batch.image[:, 0].round() != batch.target).float().mean() < 0.004


def test_surroundings_are_borrowed_and_structures_are_not():
    loader = patches(case_of(-10), case_of(-20))
    batch, own = loader.draw(0), [case.image.array.min() for case in loader.cases_of(0)]
    changed = 0
    for image, target, background in zip(batch.image[:, 0], batch.target, own, strict=True):
        assert image[target == 2].min() > 1
        assert image[target == 0].max() < 0
        changed += bool(abs(image.median() - background) > 5)
    assert 3 < changed < 20


def test_a_structure_that_was_not_drawn_is_not_borrowed_as_background():
    loader = patches(case_of(-10), case_of(-20, not_drawn=(2,)))
    own = [case.image.array.min() for case in loader.cases_of(0)]
    np.testing.assert_allclose(loader.draw(0).image.flatten(1).median(1).values, own, rtol=0.01)


def test_only_channels_with_no_fixed_scale_get_another_texture():
    case = case_of()
    twice = Image(np.repeat(case.image.array, 2, axis=0), case.image.geometry)
    batch = patches(replace(case, image=twice), uneven_channels=(1,)).draw(0)
    fixed, uneven = batch.image.unbind(1)
    assert (fixed.round() != batch.target).float().mean() < 0.004
    assert ((uneven - fixed).abs().flatten(1).amax(1) > 0.1).sum() > 10
    assert torch.isfinite(uneven).all()


def test_it_runs_on_meta():
    assert replace(patches(case_of(), uneven_channels=(0,)), device=META).draw(0).image.is_meta
