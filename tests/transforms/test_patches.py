from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import PatchPlan
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase, class_points
from segnet.transforms.spatial import NO_AUGMENTATION, draw_affine
from segnet.volumes import resampling
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap
from tests.plans import CPU, patches_of, plan_of
from tests.scans import GRID, TILT


def always(**changes):
    return NO_AUGMENTATION.model_copy(update={"probability": 1} | changes)


def patches_on(array, grid, voxels, sampling, augmentation=NO_AUGMENTATION):
    labels = LabelMap(array.astype(np.uint8), grid)
    classes = LabelScheme({str(value): (value,) for value in range(labels.array.max() + 1)})
    image = Image(array[None].astype(np.float32), grid)
    case = PreprocessedCase("case", image, labels, class_points(labels, classes, grid))
    plan = PatchPlan(voxels=voxels, batch_size=1, sampling=sampling)
    return PatchLoader([case], plan, augmentation, 0, CPU)


def test_rotation_and_scaling_are_in_millimetres_not_voxels():
    grid = Geometry((61, 31, 13), (1, 2, 5), direction=TILT)
    bar = np.zeros(grid.shape)
    bar[6, 13:18, 15:46] = 1  # 31 mm along x and 10 mm along y.
    turned = always(rotation={"z": (90, 90)}, scaling=dict.fromkeys("xy", (1.5, 1.5)))
    target = patches_on(bar, grid, grid.size, "resize", turned).draw(0).target[0, 6]
    assert target.any(dim=0).sum() * 1 == pytest.approx(15, abs=1)
    assert target.any(dim=1).sum() * 2 == pytest.approx(46.5, abs=2)


def test_a_positive_angle_turns_the_anatomy_from_x_towards_y():
    to_scan = draw_affine(always(rotation={"z": (90, 90)}), np.random.default_rng(0))
    np.testing.assert_allclose(to_scan @ [0, 1, 0], [1, 0, 0], atol=1e-12)


@pytest.mark.parametrize(("axis", "dimension"), [("x", 2), ("y", 1), ("z", 0)])
def test_half_of_the_patches_are_flipped_along_the_named_axis(axis, dimension):
    array = np.random.default_rng(0).integers(0, 3, GRID.shape)
    patches = patches_on(array, GRID, GRID.size, "resize", always(flip=(axis,)))
    targets = [patches.draw(step).target[0].numpy() for step in range(60)]
    flipped = sum(np.array_equal(target, np.flip(array, dimension)) for target in targets)
    assert flipped + sum(np.array_equal(target, array) for target in targets) == 60
    assert 18 < flipped < 42


def test_intensity_changes_reach_the_image_alone():
    array = np.random.default_rng(0).integers(0, 3, GRID.shape)
    brighter = always(intensity_scale=(2, 2), intensity_shift=(1, 1))
    batch = patches_on(array, GRID, GRID.size, "resize", brighter).draw(0)
    np.testing.assert_allclose(batch.image[0, 0], 2 * array + 1, atol=0.03)
    np.testing.assert_array_equal(batch.target[0], array)


@pytest.mark.parametrize(
    ("sampling", "least", "most"),
    [("uniform", 0, 0.1), ("balanced", 0.4, 0.65), ("foreground", 0.55, 0.8)],
)
def test_how_often_a_patch_holds_a_tiny_structure(sampling, least, most):
    grid = Geometry((60, 50, 20), (1, 1, 2))
    speck = np.zeros(grid.shape)
    speck[12, 20, 40] = 1
    patches = patches_on(speck, grid, (12, 10, 6), sampling)
    assert least <= np.mean([patches.draw(step).target.any() for step in range(200)]) <= most


def test_labels_from_a_grid_twice_as_fine_lean_to_neither_side():
    fine = Geometry((16, 4, 2), (1, 1, 1))
    patches = patches_on(np.indices(fine.shape)[2] % 2, fine, (8, 4, 2), "resize")
    coarse = resampling.resized(patches.cases[0].image, (8, 4, 2))
    patches = replace(patches, cases=[replace(patches.cases[0], image=coarse)])
    assert 0.4 < np.mean([patches.draw(step).target.float().mean() for step in range(200)]) < 0.6


def test_a_batch_depends_only_on_the_seed_and_the_step():
    patches = patches_of(plan_of())
    with closing(patches.stream(5)) as batches:
        streamed = [next(batches) for _ in range(4)]
    assert torch.equal(streamed[3].image, patches.draw(8).image)
    assert torch.equal(streamed[3].target, patches.draw(8).target)
    assert not torch.equal(streamed[3].image, streamed[2].image)
    assert not torch.equal(streamed[3].image, replace(patches, seed=1).draw(8).image)


def test_every_case_is_seen_equally_often():
    patches = patches_of(plan_of())
    seen = Counter(case.name for step in range(9) for case in patches.cases_of(step))
    assert list(seen.values()) == [6, 6, 6]


@pytest.mark.parametrize("slices", [1, 4])
def test_enlarging_is_trilinear_whatever_the_slab(slices):
    values = torch.rand(2, 4, 5, 6, generator=torch.Generator().manual_seed(0))
    result = torch.cat(
        list(resampling.resized_slabs(values.split(slices, dim=1), (6, 5, 4), (13, 11, 7))), dim=1
    )
    expected = functional.interpolate(values[None], (7, 11, 13), mode="trilinear")[0]
    torch.testing.assert_close(result, expected)


def test_shrinking_does_not_alias():
    grid = Geometry((60, 2, 2), (1, 1, 1))
    stripes = Image((np.indices((1, *grid.shape))[3] % 2).astype(np.float32), grid)
    np.testing.assert_allclose(resampling.resized(stripes, (20, 2, 2)).array, 0.5, atol=0.07)
