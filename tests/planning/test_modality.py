"""The kind of each channel, and that its normalisation flattens nothing that is labelled."""

from dataclasses import replace

import numpy as np
import pytest

from segnet.data.modality import guess_modality
from segnet.planning.fingerprint import Intensities
from segnet.transforms.normalise import normalised
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image
from tests.planning.cases import BOX, drawn, in_body, noisy, planned
from tests.plans import plan_of

LESION, OTHER, LIVER = np.s_[5:7, 4:7, 10:13], np.s_[5:7, 24:27, 26:29], BOX
SUV = Intensities((0, 3), (4, 12), darkest=4, usual_high=10, guess="pet")


def mixture(*parts):
    """Each part is a count, a mean and a deviation."""
    random = np.random.default_rng(0)
    return np.concatenate([random.normal(mean, spread, count) for count, mean, spread in parts])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (mixture((6000, -1000, 10), (3000, 30, 60), (500, 700, 300)), "ct"),
        (mixture((3000, -3024, 0), (3000, -1000, 10), (3000, 30, 60)), "ct"),
        (mixture((7000, -830, 70), (1500, 40, 40)), "ct"),  # A crop of a lung.
        (mixture((3000, -100, 20), (6000, 60, 30)), "ct"),  # A crop with no air.
        (mixture((6000, -1000, 10), (3000, 30, 60)).clip(-160, 240), "ct"),
        (mixture((6000, 0, 40), (3000, 500, 150)), "mr"),  # Noise round 0.
        (mixture((6000, -100, 10), (3000, 500, 150)), "mr"),
        (mixture((9000, 0, 150), (300, 900, 100)), "mr"),  # A subtraction.
        (mixture((9000, 0, 900)), "mr"),
        (np.linspace(-3141, 3141, 9000), "mr"),  # Phase.
        (mixture((9000, 0, 1)), "mr"),
        (np.linspace(0, 1, 9000), "mr"),
        (np.arange(9000.0) % 40, "mr"),  # A dark picture.
        (mixture((9000, 1, 0.1), (200, 2.2, 0.2)), "pet"),  # A crop with no air.
        (abs(mixture((6000, 0, 0.01), (3000, 0.7, 0.3), (200, 2.2, 0.2))), "pet"),
    ],
)
def test_the_values_tell_the_kind(values, expected):
    assert guess_modality(values) == expected


def modality_of(channel, *settings, name="image"):
    plan = plan_of(*settings, intensities=(channel,), channels={name: 1})
    return next(made.value for made in plan.decisions if made.key == "data.modality")


@pytest.mark.parametrize(
    ("changes", "name", "expected"),
    [
        ({}, "image", "pet"),
        ({"dicom_modality": "MR"}, "image", "mr"),
        ({"dicom_modality": "MR", "guess": "ct"}, "image", "mr"),
        ({"dicom_modality": "PT", "guess": "mr"}, "image", "pet"),
        ({"dicom_modality": "CT"}, "pet", "ct"),
        ({"dicom_modality": "MR", "guess": "mr"}, "ADC", "quantitative"),
        ({"guess": "mr"}, "pet", "pet"),
        ({"dicom_modality": "PT", "high_ratio": 3000}, "image", "mr"),  # SUV beside Bq/ml.
    ],
)
def test_dicom_wins_over_a_name_and_a_name_over_a_guess(changes, name, expected):
    assert modality_of(replace(SUV, **changes), name=name) == expected


def scaled(plan, *values):
    image = Image(np.array([[[values]]], np.float32), Geometry((len(values), 1, 1), (1, 1, 1)))
    return normalised(image, plan.model.preprocessing.normalisation).array.ravel()


def lesions(background, liver, one, other, seed=0):
    """Together, the lesions are a quarter of a percent of the scan."""
    labels = drawn(LESION) | drawn(OTHER)
    scan = np.full(labels.shape, float(background))
    scan[LIVER], scan[LESION], scan[OTHER] = liver, one, other
    return abs(noisy(scan, seed, deviation=background / 2)), labels


def test_pet_keeps_its_scale_with_no_key():
    cases = [lesions(0.5, 2.2, 8, 12), lesions(0.5, 5, 8, 12, seed=1)]
    plan, (one, other) = planned(cases, "data.spacing_mm=file")
    assert one.image.array[0][LESION].mean() == pytest.approx(
        other.image.array[0][LESION].mean(), rel=0.05
    )
    assert (np.diff(scaled(plan, 0.5, 2.2, 8, 12, 30, 90)) > 0.3).all()
    assert scaled(plan, 90) < 8
    assert plan.augmentation.uneven_channels == ()


@pytest.mark.parametrize(("uptakes", "gain"), [((8, 8), 1.2), ((4, 9), 1.5), ((2, 30), 2)])
def test_pet_is_augmented_as_widely_as_its_lesions_vary(uptakes, gain):
    plan, _ = planned([lesions(0.2, 2.2, own, own, seed) for seed, own in enumerate(uptakes)])
    assert plan.augmentation.intensity_scale[1] == pytest.approx(gain, abs=0.03)


def test_small_bright_targets_in_mr_are_not_clipped():
    _, (case,) = planned([lesions(100, 400, 1500, 2500)], "data.spacing_mm=file")
    liver, one, other = (case.image.array[0][box].mean() for box in (LIVER, LESION, OTHER))
    assert (other - one) / (one - liver) == pytest.approx(1000 / 1100, rel=0.05)


@pytest.mark.parametrize(("target", "cut"), [(200, (0, 99.5)), (900, None)])
def test_mr_is_clipped_only_if_no_class_is_the_brightest_thing_in_it(target, cut):
    """If one is, a smaller one in a new scan would lie wholly above the cut."""
    labels = drawn(np.s_[2:10, 8:22, 10:30])
    scan = noisy(np.where(labels, target, 100.0))
    scan[0, :4] = 500
    plan, _ = planned([(scan, labels)])
    assert plan.model.preprocessing.normalisation.clip_percentiles == cut


def test_a_ct_range_flattens_no_rare_lesion_nor_a_brighter_one():
    labels = drawn(BOX)
    cases = [(in_body(labels, (20, own), -1000), labels) for own in (-300, *range(70, 81))]
    plan, _ = planned(cases)
    assert (np.diff(scaled(plan, -1000, -310, -290, 80, 400, 1200)) > 0.05).all()


@pytest.mark.parametrize("setting", ["data.modality=quantitative", "data.modality=ADC"])
def test_a_quantitative_map_keeps_its_negative_values(setting):
    channel = Intensities((-0.1, 0.1), (-0.2, 0.2), darkest=-0.3, usual_high=0.2)
    plan = plan_of(setting, intensities=(channel,))
    assert (np.diff(scaled(plan, -0.35, -0.3, 0, 0.2, 0.9)) > 0.1).all()


def test_soft_tissue_beside_bone_keeps_its_contrast():
    labels = drawn(LIVER, LESION)
    plan, _ = planned([(in_body(labels, (-80, 40, 1500), -1000), labels)])
    grid = Geometry((4, 1, 1), (1, 1, 1), (0, 0, 0), tuple(np.eye(3).ravel()))
    values = Image(np.array([-20, 60, 1400, 1480], "f4").reshape(1, 1, 1, 4), grid)
    fat, gland, bone, denser = normalised(values, plan.model.preprocessing.normalisation).array.flat
    assert gland - fat > 0.5 and denser > bone > gland  # Without the stretch, it is 0.14


def test_a_few_stray_voxels_of_one_label_map_do_not_widen_a_ct_range():
    labels = drawn(BOX)
    cases = [(in_body(labels, (20, own), -1000), labels) for own in range(70, 82)]
    cases[0][0][3, 10, 15:25] = -900
    assert planned(cases)[0].model.preprocessing.normalisation.fixed[0][0] > 0


def test_a_fixed_range_that_the_user_gives_is_cut():
    plan = plan_of("data.normalisation.fixed={0: [0, 10]}")
    assert scaled(plan, -5, 5, 10, 20).tolist() == [0, 2, 4, 4]


def test_fine_tuning_inherits_no_cut_that_the_new_labels_lie_beyond():
    first, bright = plan_of().model, Intensities((0, 300), (900, 1200), bright_class=True)
    assert first.preprocessing.normalisation.clip_percentiles
    tuned = plan_of(first=first, intensities=(bright,))
    assert tuned.model.preprocessing.normalisation.clip_percentiles is None
