import json

import numpy as np
import pytest

from segnet.stored.plan import HistogramPlan, NormalisationPlan
from segnet.transforms.normalise import (
    foreground_mask,
    normalised,
    scaled_landmarks,
    with_reference,
)
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image


def image_of(*channels):
    array = np.array(channels, np.float32)
    return Image(array, Geometry(array.shape[:0:-1], (1, 1, 1)))


def test_each_channel_is_clipped_and_whitened_by_itself():
    noise = np.random.default_rng(0).normal(size=(10, 12, 14))
    noise[0, 0, 0] = 1e4
    result = normalised(
        image_of(noise, 1e-7 * noise, 0 * noise), NormalisationPlan(clip_percentiles=(0, 99.5))
    )
    np.testing.assert_allclose(result.array[0], result.array[1], atol=1e-4)
    assert (result.array[0].mean(), result.array[0].std()) == pytest.approx((0, 1), abs=1e-5)
    assert result.array.max() < 3
    assert not result.array[2].any()


def test_clipping_spares_a_scan_whose_only_signal_is_a_few_voxels():
    spot = np.zeros((10, 12, 14))
    spot[5, 5, 5] = 1
    assert normalised(image_of(spot), NormalisationPlan(clip_percentiles=(0, 99.5))).array.max() > 1


def test_standardisation_undoes_a_monotonic_change_of_intensity():
    scan = np.random.default_rng(0).uniform(1, 2, (10, 12, 14))
    landmarks = scaled_landmarks(image_of(scan), HistogramPlan(), None)
    how = NormalisationPlan(
        histogram=with_reference(HistogramPlan(), ["t2"], [landmarks]), whiten=False
    )
    plain, changed = (normalised(image_of(array), how).array for array in (scan, 50 * scan**3))
    np.testing.assert_allclose(plain, changed, atol=0.5)
    assert np.quantile(plain, [0.01, 0.99]) == pytest.approx([0, 100], abs=0.01)


def test_the_foreground_is_grown_by_two_voxels_and_its_holes_are_filled():
    shell = np.zeros((21, 21, 21), np.float32)
    shell[4:17, 4:17, 4:17] = 100
    shell[5:16, 5:16, 5:16] = 0
    assert foreground_mask(shell, "otsu_plus")[10, 10].tolist() == [0] * 2 + [1] * 17 + [0] * 2


@pytest.mark.parametrize("number", range(5))  # The sixth is NiftyNet's own bug.
def test_standardisation_gives_niftynets_values(shared, number):
    known = json.loads((shared / "niftynet/expected/histogram.json").read_text())
    case, images = known["cases"][number], [image_of(volume) for volume in known["volumes"]]
    histogram = HistogramPlan(landmarks=case["norm_type"], cutoff=case["cutoff"])
    landmarks = [scaled_landmarks(image, histogram, case["foreground_type"]) for image in images]
    histogram = with_reference(histogram, ["T1"], landmarks)
    expected = [float(word) for word in case["ref_file_line"].split()[1:]]
    assert histogram.reference["T1"] == pytest.approx(expected, abs=1e-3)
    for key, whiten in (("mapped", False), ("mapped_then_whitened", True)):
        how = NormalisationPlan(
            histogram=histogram, whiten=whiten, foreground=case["foreground_type"]
        )
        for index, values in case.get(key, {}).items():
            result = normalised(images[int(index)], how).array[0]
            np.testing.assert_allclose(result, values, atol=1e-3)
