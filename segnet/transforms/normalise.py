"""Bringing scans to one scale of intensity: clipping, histogram standardisation, whitening."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segnet.errors import UserError
from segnet.stored.plan import Foreground, HistogramPlan, NormalisationPlan, Range
from segnet.volumes.geometry import Floats, as_floats
from segnet.volumes.volume import Image

Channel = NDArray[np.float32]
Mask = NDArray[np.bool_]

# A fixed range starts at 0, so that what fills a patch beyond the scan looks like air.
FIXED_TOP = 4.0
_INNER_QUANTILES = (0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9)
_LANDMARKS_USED = {
    "percentile": [0, 1, 2, 4, 5, 6, 7, 8, 10, 11, 12],
    "quartile": [0, 3, 6, 9, 12],
    "median": [0, 6, 12],
}


def normalised(image: Image, how: NormalisationPlan) -> Image:
    """Statistics come from the foreground, if one is asked for; every voxel is changed."""
    separate = how.combine_foregrounds == "separate"
    inside = _shared_foreground(image, how) if how.foreground and not separate else ...
    references = list(how.histogram.reference.values()) if how.histogram else []
    channels = []
    for number, channel in enumerate(image.array):
        if how.fixed and number in how.fixed:
            scaled = _on_fixed_scale(channel, how.fixed[number], how.compress_above)
            parts = (how.stretch or {}).get(number, ())
            for span in parts:
                scaled += _on_fixed_scale(channel, span, compress_above=False)
            channels.append(scaled / (1 + len(parts)) if parts else scaled)
            continue
        if how.foreground and separate:
            inside = foreground_mask(channel, how.foreground) if channel.any() else ...
        if how.clip_percentiles:
            low, high = np.percentile(channel[inside], how.clip_percentiles)
            if low < high:  # Else the few voxels that differ are all that there is to see.
                channel = channel.clip(float(low), float(high))
        if how.histogram and channel.any():
            own = _landmarks(channel[inside], how.histogram)
            channel = _mapped(channel, own, np.array(references[number]), how.histogram)
        if how.whiten:
            values = channel[inside]
            mean, deviation = values.mean(dtype=np.float64), values.std(dtype=np.float64)
            channel = (channel - float(mean)) / (float(deviation) or 1.0)
        channels.append(channel)
    return Image(np.stack(channels, dtype=np.float32), image.geometry)


def _on_fixed_scale(channel: Channel, span: Range, compress_above: bool) -> Channel:
    low, high = span
    scaled: Channel = (channel.clip(low, None if compress_above else high) - low) * (
        FIXED_TOP / (high - low)
    )
    if compress_above:  # The order stays, and nothing grows so large that it drowns the rest.
        above = scaled > FIXED_TOP
        scaled[above] = FIXED_TOP + np.log1p(scaled[above] - FIXED_TOP)
    return scaled


def scaled_landmarks(
    image: Image, histogram: HistogramPlan, foreground: Foreground | None
) -> Floats:
    """(channels, 13) landmarks from 0 to 100, after Nyul and Udupa; NaN for a flat channel."""
    rows = []
    for channel in image.array:
        inside = foreground_mask(channel, foreground) if foreground and channel.any() else ...
        own = _landmarks(channel[inside], histogram)
        rows.append(100 * (own - own[0]) / ((own[-1] - own[0]) or np.nan))
    return np.array(rows)


def with_reference(
    histogram: HistogramPlan, channel_names: Sequence[str], landmarks: Sequence[Floats]
) -> HistogramPlan:
    """Fill the channels that have no reference yet with the training scans' mean landmarks."""
    reference = {}
    for number, name in enumerate(channel_names):
        usable = [scan[number] for scan in landmarks if np.isfinite(scan[number]).all()]
        if name not in histogram.reference and not usable:
            raise UserError(
                f"'{name}' has one intensity in every training scan, so it has no histogram",
                remedy="check that channel's files.",
            )
        reference[name] = histogram.reference.get(name) or as_floats(np.mean(usable, axis=0))
    return histogram.model_copy(update={"reference": reference})


def foreground_mask(channel: Channel, kind: Foreground) -> Mask:
    if kind == "nonzero":
        nonzero: Mask = channel != 0
        return nonzero
    rule, _, side = kind.partition("_")
    threshold = _otsu(channel) if rule == "otsu" else channel.mean() if rule == "mean" else 0
    found = channel > threshold if side == "plus" else channel < threshold
    if not found.any():
        raise UserError(
            f"the foreground rule {kind} finds no voxel", remedy="choose another rule, or none."
        )
    grown = ndimage.binary_dilation(found, iterations=2).squeeze()  # A slice's holes lie in it.
    # Labelling what is left fills holes several times faster than binary_fill_holes.
    gaps, _ = ndimage.label(np.pad(~grown, 1, constant_values=True))
    filled: Mask = gaps[(slice(1, -1),) * gaps.ndim] != gaps.flat[0]
    return filled.reshape(channel.shape)


def _shared_foreground(image: Image, how: NormalisationPlan) -> Mask:
    masks = [foreground_mask(c, how.foreground) for c in image.array if how.foreground and c.any()]
    shared: Mask = (np.all if how.combine_foregrounds == "and" else np.any)(masks, axis=0)
    if not masks or not shared.any():
        raise UserError(
            "the channels have no foreground in common",
            remedy="check the scan, or combine the foregrounds with 'or'.",
        )
    return shared


def _otsu(channel: Channel) -> float:
    counts, edges = np.histogram(channel, bins=256)
    centres = (edges[:-1] + edges[1:]).astype(np.float64) / 2
    below, sums = np.cumsum(counts / counts.sum()), np.cumsum(counts / counts.sum() * centres)
    between = (sums[-1] * below - sums) ** 2 / np.maximum(below * (1 - below), 1e-12)
    return float(centres[np.argmax(between[:-1])])


def _landmarks(values: Channel, histogram: HistogramPlan) -> Floats:
    low, high = histogram.cutoff
    return np.quantile(values, (low, *_INNER_QUANTILES, high)).astype(np.float64)


def _mapped(channel: Channel, own: Floats, reference: Floats, histogram: HistogramPlan) -> Channel:
    """Piecewise linear. The end segments go on without limit; one of no width is flat."""
    used = _LANDMARKS_USED[histogram.landmarks]
    source, target = own[used], reference[used]
    widths = np.diff(source)
    slopes = np.divide(np.diff(target), widths, out=np.zeros_like(widths), where=widths > 0)
    offsets = target[:-1] - slopes * source[:-1]
    segment = np.searchsorted(source[1:-1], channel, side="right")
    mapped: Channel = (slopes[segment] * channel + offsets[segment]).astype(np.float32)
    return mapped
