from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy.interpolate import BSpline

from segnet.stored.plan import BiasFieldPlan, ElasticPlan, NormalisationPlan, PaddingPlan, PatchPlan
from segnet.transforms.fields import draw_bias, draw_lens, draw_warp, shares_of_scan
from segnet.transforms.normalise import normalised
from segnet.transforms.padding import padded
from segnet.transforms.sampling import sampled_centres
from segnet.volumes.geometry import Geometry, apply_map
from segnet.volumes.volume import Image
from tests.plans import CPU, plan_of, setup_of
from tests.scans import GRID, make_case, on_grid, voxels

PLAIN = (
    *("augmentation.rotation={}", "augmentation.scaling={}", "augmentation.flip=[]"),
    *("augmentation.intensity_scale=[1, 1]", "augmentation.intensity_shift=[0, 0]"),
    *("data.spacing_mm=file", "data.normalisation.whiten=false", "training.batch_size=8"),
)
WARP = ElasticPlan(cells=3, sigma_voxels=15, probability=1)
WHOLE = shares_of_scan(GRID, GRID.affine, GRID.size)


def patches_for(project, *settings):
    return setup_of(project, *PLAIN, "data.validation=0", *settings).loader


def write_maps(make):
    for number in range(5):
        array = make(voxels(make_case(number)[1])).astype(np.float32)
        sitk.WriteImage(on_grid(array), f"scans/Case{number:02}_map.mhd")


@pytest.mark.parametrize("mode", ["symmetric", "minimum"])
def test_scan_labels_and_weights_stay_together_when_padded_and_warped(project, mode):
    write_maps(lambda drawn: 1 + 2 * drawn)
    settings = (
        *("data.weight_maps=scans/{case}_map.mhd", "training.window_voxels=[40, 32, 16]"),
        *(f"data.padding={{voxels: [9, 7, 3], mode: {mode}}}", "training.sampling=uniform"),
    )
    still = patches_for(project, *settings).draw(0)
    warp = "augmentation.elastic={sigma_voxels: 4, probability: 1}"
    batch = patches_for(project, *settings, warp).draw(0)
    drawn = batch.target == 1
    assert batch.target.unique().tolist() == [0, 1]
    assert (drawn != (still.target == 1)).sum() > 0.3 * drawn.sum()
    assert (drawn != (batch.image[:, 0] > 200)).sum() < 0.15 * drawn.sum()
    assert (drawn != (batch.weight > 2)).sum() < 0.15 * drawn.sum()
    assert still.target[:, :, :, :7].any() == (mode == "symmetric")


def test_the_warp_is_a_cubic_spline_as_long_along_thick_slices_as_across():
    random = np.random.default_rng(0)
    fields = [draw_warp(WARP, GRID, 0.5, WHOLE, random, CPU) for _ in range(60)]
    basis = BSpline.design_matrix(WHOLE[0], np.arange(-3, 7) / 3, 3).toarray()
    np.testing.assert_allclose(fields[0].bases[0], basis, atol=1e-6)
    assert all(field.values().norm(dim=0).max() <= field.bound for field in fields)
    shifts_mm = torch.stack([field.values() for field in fields]).std(dim=(0, 2, 3, 4))
    # The squares of a cubic B-spline's weights add up to 0.479 on average, along each axis.
    np.testing.assert_allclose(shifts_mm, 15 * 0.5 * 0.479**1.5, rtol=0.08)


def test_a_single_slice_is_warped_in_its_plane():
    flat = replace(GRID, size=(22, 18, 1))
    shares = shares_of_scan(flat, flat.affine, flat.size)
    shifts = draw_warp(WARP, flat, 1, shares, np.random.default_rng(0), CPU).values()
    assert np.abs(np.tensordot(flat.axes[:, 2], shifts, 1)).max() < 1e-4 < shifts.abs().max()


def test_the_bias_field_is_a_polynomial_and_leaves_the_labels(project):
    how = BiasFieldPlan(coefficients=(0.1, 0.1), order=2)
    z, y, x = np.meshgrid(*(2 * share - 1 for share in WHOLE[::-1]), indexing="ij")
    expected = 0.1 * (1 + x + y + z + x * x + y * y + z * z + x * y + x * z + y * z)
    found = draw_bias(how, 1, WHOLE, np.random.default_rng(0), CPU).values()
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
    whole = ("training.window_voxels=[0, 0, 0]", "training.sampling=uniform")
    bias = "augmentation.bias_field={coefficients: [0.1, 0.1], order: 2}"
    plain, biased = (patches_for(project, *whole, *more).draw(0) for more in ((), (bias,)))
    np.testing.assert_allclose(
        biased.image[0, 0], plain.image[0, 0].numpy() * np.exp(expected), atol=1
    )
    assert torch.equal(biased.target, plain.target)


def test_padding_keeps_places_and_puts_an_odd_voxel_last():
    image = Image(
        np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4), replace(GRID, size=(4, 3, 1))
    )
    grown = padded(image, PaddingPlan(up_to_voxels=(7, 2, 5), mode="minimum"))
    assert grown.array[0, 0, 1].tolist() == [4, 4, 5, 6, 7, 4, 4] and grown.geometry.size == (
        7,
        3,
        1,
    )
    np.testing.assert_allclose(apply_map(grown.geometry.affine, (1, 0, 0)), GRID.origin_mm)


@pytest.mark.parametrize(
    ("sampling", "values", "shares"),
    [
        ("weighted", [9, 0, 1, 1, 2, 9], [0, 0, 0.25, 0.25, 0.5, 0]),
        ("weighted", [0, -1, 0, 0, 1, 0], [0, 0, 0.25, 0.25, 0.5, 0]),
        ("weighted", [0, 0, 0, 0, 0, 0], [0, 0.25, 0.25, 0.25, 0.25, 0]),
        ("balanced", [9, 0.5, 7, 7, 7, 9], [0, 1 / 2, 1 / 6, 1 / 6, 1 / 6, 0]),
    ],
)
def test_centres_follow_the_map_where_a_patch_fits(sampling, values, shares):
    image = Image(np.array(values, np.float32).reshape(1, 1, 1, 6), Geometry((6, 1, 1), (1, 1, 1)))
    how = plan_of("data.spacing_mm=file").model.preprocessing
    patches = PatchPlan(voxels=(3, 1, 1), batch_size=1, sampling=sampling)
    x = sampled_centres(image, how, patches)[:, 0].astype(int)
    np.testing.assert_allclose(np.bincount(x, minlength=6) / len(x), shares, atol=0.01)


def test_weighted_patches_are_centred_on_their_map(project):
    write_maps(lambda drawn: drawn)
    maps = ("data.sampling_maps=scans/{case}_map.mhd", "training.sampling=weighted")
    patches = patches_for(project, *maps, "training.window_voxels=[4, 5, 1]")
    assert all(patches.draw(step).target[:, 0, 2, 2].all() for step in range(10))


def test_missing_maps_are_refused(refusal):
    assert "sampling_maps is missing" in refusal("training.sampling=weighted")
    write_maps(lambda drawn: drawn)
    Path("scans/Case03_map.mhd").unlink()
    assert "Case03  has no weight map" in refusal("data.weight_maps=scans/{case}_map.mhd")


def test_an_edited_weight_map_is_read_again_and_never_negative(project, caplog):
    for make, expected in (
        (lambda drawn: drawn + 1, [1, 2]),
        (lambda drawn: 3 * drawn - 1, [0, 2]),
    ):
        write_maps(make)
        weights = patches_for(project, "data.weight_maps=scans/{case}_map.mhd").cases[0].weights
        assert np.unique(weights.array).tolist() == expected
    assert "negative weights count as 0" in caplog.text


def test_separate_foregrounds_treat_each_channel_as_if_alone():
    array = np.stack([voxels(make_case(seed)[0]) for seed in (0, 5)]).astype(np.float32)
    how = NormalisationPlan(foreground="otsu_plus", combine_foregrounds="separate")
    alone = normalised(Image(array[1:], GRID), NormalisationPlan(foreground="otsu_plus"))
    np.testing.assert_array_equal(normalised(Image(array, GRID), how).array[1], alone.array[0])


@pytest.mark.parametrize("seed", range(4))
def test_a_lens_magnifies_round_its_centre_and_leaves_the_rest_and_the_slices_in_place(seed):
    centre, random = np.array([20, 12, 1]), np.random.default_rng(seed)
    lens = draw_lens(centre, 2, GRID.affine, (48, 40, 3), ("x", "y"), random, CPU)
    shifts_mm = lens.values().numpy()
    along_x, along_y, along_z = np.tensordot(GRID.to_indices[:3, :3], shifts_mm, 1)
    assert np.linalg.norm(shifts_mm, axis=0).max() <= lens.bound
    assert np.abs(along_z).max() < 1e-4 and np.abs(along_x[:, :, -1]).max() < 0.2
    assert along_x[1, 12, 20] == along_y[1, 12, 20] == 0
    assert along_x[1, 12, 21] == pytest.approx(along_y[1, 13, 20], abs=1e-5)
    assert 0.5 <= 1 + along_x[1, 12, 21] <= 2 and along_x[1, 12, 21] != 0
    assert (np.diff(along_x, axis=2) > -1).all()  # Nothing folds over.
