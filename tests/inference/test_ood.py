"""Scans unlike the training scans: some are sound, some get a warning, and some are refused."""

from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest

import segnet
from segnet import UserError
from segnet.inference.ood import differences_from_training
from segnet.inference.predictor import Ensemble
from segnet.stored.plan import TrainingRanges
from segnet.volumes.volume import Image
from tests.models import Counting, ensemble_of, random_network
from tests.plans import plan_of
from tests.scans import GRID


def ranges(modality, lows, highs, **more):
    grids = {"spacing_mm": [(0.8, 1.2), (1, 1.4), (2, 3)], "extent_mm": [(20, 25)] * 3}
    return TrainingRanges(lows=[lows], highs=[highs], modalities=[modality], **grids | more)


def trained_on(found, *settings):
    return plan_of(*settings).model.model_copy(update={"training_ranges": found})


FIXED = "data.normalisation={fixed: {0: [0, 10]}}"
MR = trained_on(ranges("mr", (0, 9), (300, 900)))
DICOM_MR = trained_on(ranges("mr", (0, 9), (300, 900), dicom_modalities={"image": ["MR"]}))
CT = trained_on(ranges("ct", (-1000, -990), (400, 900)), FIXED)
PET = trained_on(ranges("pet", (0, 0), (2, 20)), FIXED)


def scan(low=0, high=500, **grid):
    grid = replace(GRID, **grid)
    values = np.random.default_rng(0).uniform(low, high, (1, *grid.shape))
    return Image(values.astype(np.float32), grid)


def ct(shift=0, outside=-1000, bone=700):
    body = scan(-100, 100)
    body.array[..., :4], body.array[..., 4:8], body.array[..., -1] = outside, -1000, bone
    return Image(body.array + shift, GRID)


@pytest.mark.parametrize(
    ("plan", "sound", "tag"),
    [
        (MR, scan(0, 1), None),
        (MR, scan(900, 2e6), "MR"),
        (MR, scan(-2, 4), None),
        (MR, scan(-200, 9000), None),
        (MR, scan(-900, 900), "MR"),
        (MR, scan(0, 9), "PT"),  # Its training scans may have been PET in NIfTI.
        (CT, ct(outside=-3024), "CT"),
        (CT, ct(bone=2500), None),
        (PET, scan(0, 35), "PT"),
        (trained_on(ranges("ct", (0, 0), (2, 20)), FIXED), scan(0, 9), "MR"),  # As ct, by the key.
    ],
)
def test_another_scanners_scale_is_no_alarm(plan, sound, tag):
    assert differences_from_training(sound, plan, [tag]) == []


@pytest.mark.parametrize(
    ("plan", "odd", "tag", "words", "is_fatal"),
    [
        (MR, ct(), None, "it is a CT", True),
        (MR, scan(-900, 900), None, "is it a CT?", False),
        (DICOM_MR, scan(), "PT", "it is PT, and they were MR", True),
        (CT, scan(0, 700), None, "is it no CT", True),
        (CT, scan(-60, 700), None, "is it no CT", True),
        (CT, scan(-1000, 700), "MR", "it is MR, and they were CT", True),
        (CT, ct(shift=1024), "CT", "not in Hounsfield units", True),
        (CT, scan(10, 90), "CT", "is it no CT", False),  # A crop that holds only soft tissue.
        (CT, ct(bone=30000), None, "theirs from -1000 to 900", False),
        (PET, scan(0, 30000), "PT", "another unit", True),
        (PET, scan(0, 90), "PT", "theirs from 0 to 20", False),
    ],
)
def test_other_values_are_told_with_both_figures(plan, odd, tag, words, is_fatal):
    (found,) = differences_from_training(odd, plan, [tag])
    assert words in found.text
    assert found.is_fatal == is_fatal


@pytest.mark.parametrize(
    ("size", "spacing_mm", "words", "is_fatal"),
    [
        ((22, 18, 2), (1, 1.2, 14), "1 x 1.2 x 14 mm, theirs 0.8 x 1 x 2", False),
        ((130, 108, 10), (0.17, 0.2, 2.5), "its voxels measure", False),
        ((190, 18, 10), (1, 1.2, 2.5), "its field of view is 190 x 21.6 x 25 mm", False),
        ((22, 18, 1), (1, 1.2, 2.5), "its field of view is 22 x 21.6 x 2.5 mm", False),
        ((22, 18, 10), (1, 1.2, 25), "its voxels measure", True),
        ((3, 3, 2), (30, 30, 30), "its voxels measure", True),
        ((22, 18, 10), (0.1, 0.12, 0.25), "its voxels measure", True),
    ],
)
def test_only_a_spacing_that_no_scanner_explains_is_fatal(size, spacing_mm, words, is_fatal):
    found = differences_from_training(scan(size=size, spacing_mm=spacing_mm), MR)
    assert words in found[0].text
    assert any(own.is_fatal for own in found) == is_fatal


def test_a_2d_network_takes_any_number_of_slices():
    flat = MR.model_copy(update={"window_voxels": (16, 16, 1)})
    assert differences_from_training(scan(size=(22, 18, 1), spacing_mm=(1, 1.2, 9)), flat) == []


def model_like(plan, **more):
    return ensemble_of(Counting(random_network()), training_ranges=plan.training_ranges, **more)


def test_a_scan_is_refused_before_it_is_resampled():
    in_microns = scan(spacing_mm=(1000, 1200, 2500))  # Resampled, it would fill any memory.
    with pytest.raises(UserError, match=r"(?s)1000 x 1200 x 2500 mm.*inference\.allow_unlike"):
        model_like(MR).preprocess(in_microns)


def test_on_request_a_refusal_becomes_a_warning():
    (warning,) = model_like(MR, allow_unlike=True).predict(ct()).warnings
    assert "unlike the training scans" in warning and "it is a CT" in warning


def test_the_dicom_tag_reaches_the_check():
    with pytest.raises(UserError, match="DICOM says that it is PT"):
        model_like(DICOM_MR).preprocess(scan(), ["PT"])


def test_an_ensemble_has_seen_what_any_member_has():
    both = Ensemble([model_like(plan).predictors[0] for plan in (MR, CT)])
    assert both.predict(ct()).warnings == []


@pytest.mark.parametrize(("trained_mm", "known", "own_mm"), [(0.085, True, 1), (1, False, 0.002)])
def test_if_one_side_has_no_real_spacing_a_pixel_is_a_pixel(trained_mm, known, own_mm):
    grid = {"spacing_mm": [(trained_mm,) * 2] * 3, "extent_mm": [(20 * trained_mm,) * 2] * 3}
    found = ranges("mr", (0, 9), (300, 900), spacing_known=known, **grid)
    spacing = f"data.spacing_mm={[trained_mm] * 3}"
    model = ensemble_of(random_network(), spacing, training_ranges=found)
    like_theirs = scan(spacing_mm=(trained_mm,) * 3, spacing_known=known)
    other = scan(spacing_mm=(own_mm,) * 3, spacing_known=not known)
    mask = model.predict(other).mask
    assert mask.geometry == other.geometry
    np.testing.assert_array_equal(mask.array, model.predict(like_theirs).mask.array)


def test_a_spacing_that_had_to_be_guessed_from_varied_scans_is_told():
    found = ranges("mr", (0, 9), (300, 900), spacing_mm=[(0.1, 0.4)] * 3, extent_mm=[(2, 5)] * 3)
    model = ensemble_of(random_network(), "data.spacing_mm=file", training_ranges=found)
    (warning,) = model.predict(scan(spacing_mm=(1, 1, 1), spacing_known=False)).warnings
    assert "no spacing and is taken for 0.2 x 0.2 x 0.2 mm" in warning


@pytest.mark.parametrize("is_sided", [True, False])
def test_a_scan_with_no_orientation_is_refused_where_sides_matter(is_sided):
    def save(name, array, affine):
        image = nibabel.Nifti1Image(array, affine)
        image.header.set_xyzt_units("mm")
        nibabel.save(image, name)

    random = np.random.default_rng(0)
    for number in range(7):
        labels = np.zeros((24, 16, 8), np.uint8)
        labels[np.s_[2:8] if is_sided else np.s_[8:16], 4:12, 2:6] = 1
        values = random.uniform(0, 99, labels.shape).astype(np.float32) + 99 * labels
        save(f"p{number}.nii", values, np.eye(4))
        save(f"p{number}_gt.nii", labels, np.eye(4))
    save("new.nii.gz", values, None)
    Path("c.yaml").write_text(
        "model_dir: run\nthreads: 1\ntraining: {steps: 1}\n"
        "data: {images: '{case}.nii', labels: '{case}_gt.nii'}\n"
    )
    folder = segnet.train("c.yaml")
    if is_sided:
        with pytest.raises(UserError, match="the model tells left from right"):
            segnet.Model.load(folder).predict("new.nii.gz")
    with pytest.warns(segnet.ScanWarning, match="LPS is assumed"):
        segnet.Model.load(folder, [f"inference.allow_unlike={is_sided}"]).predict("new.nii.gz")
