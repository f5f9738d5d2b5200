"""What kind of scan each channel is, and how to bring it to one scale."""

from collections.abc import Iterator, Sequence

from segnet.config.schema import Data, Normalisation
from segnet.config.values import modality_named
from segnet.data.modality import PERCENTILES
from segnet.errors import UserError
from segnet.planning.choices import Choices
from segnet.planning.fingerprint import Fingerprint, Intensities
from segnet.stored.plan import Modality, Range
from segnet.text import join_some

_MARGIN = 0.25  # Of a fixed range, at each end: what surrounds a class should stand out from it.
_LEAST_MARGIN = 50  # Hounsfield units.
_NARROW = 1 / 3  # Of a fixed range.
_MOSTLY_EMPTY = 0.25  # The share of zeros from which a background counts as masked out.
_OTHER_UNIT = 100  # Scans whose bright ends differ by this factor have no scale in common.
_BY_TAG: dict[str, Modality] = {"CT": "ct", "PT": "pet"}
_BY_VALUES: dict[Modality, str] = {
    "ct": "the values peak at air or fat, as Hounsfield units do",
    "pet": "the values lie where SUVs do",
    "mr": "the values are neither Hounsfield units nor SUVs",
}


def modalities(choices: Choices, data: Fingerprint, given: Data) -> list[Modality]:
    """One for each of the network's input channels."""
    asked = given.modality or {}
    named = dict.fromkeys(data.channels, asked) if isinstance(asked, str) else asked
    if unknown := named.keys() - data.channels.keys():
        raise UserError(
            f"data.modality names {join_some(sorted(unknown))}, which is no channel",
            remedy=f"use the names {join_some(data.channels)}.",
        )
    flat = any(mm < 1.5 * step for mm, step in zip(data.extent_mm, data.spacing_mm, strict=True))
    found = {name: _modality(name, own, flat) for name, own in _by_file(data)}
    kinds = {name: named.get(name, kind) for name, (kind, _) in found.items()}
    distinct = list(dict.fromkeys(kinds.values()))
    value: object = kinds if len(distinct) > 1 else distinct[0]
    reasons = dict.fromkeys(reason for _, reason in found.values())
    choices.choose("data.modality", given.modality, value, "; ".join(reasons))
    return [kinds[name] for name, count in data.channels.items() for _ in range(count)]


def normalisation(
    choices: Choices, data: Fingerprint, given: Data, kinds: Sequence[Modality]
) -> Normalisation:
    channels = list(zip(kinds, data.intensities, strict=True))
    for number in (given.normalisation and given.normalisation.fixed) or ():
        if number >= len(channels):
            raise UserError(
                f"data.normalisation.fixed names channel {number}, and there is none",
                remedy=f"number the channels from 0 to {len(channels) - 1}.",
            )
    mr = [own for kind, own in channels if kind == "mr"]
    masked = bool(mr) and all(own.zeros > _MOSTLY_EMPTY for own in mr)
    bright = any(own.bright_class for own in mr)
    colours = [own for kind, own in channels if kind == "colour"]
    fixed = {
        number: _colour_range(colours) if kind == "colour" else _fixed_range(kind, own)
        for number, (kind, own) in enumerate(channels)
        if kind != "mr"
    }
    narrow = {
        number: _narrow_ranges(own, fixed[number])
        for number, (kind, own) in enumerate(channels)
        if kind in ("ct", "quantitative")
    }
    stretch = {number: spans for number, spans in narrow.items() if spans}
    planned = Normalisation(
        fixed=fixed or None,
        compress_above=True if fixed else None,
        stretch=stretch or None,
        clip_percentiles=(0, PERCENTILES[1]) if mr and not bright else None,
        foreground="nonzero" if masked else None,
        combine_foregrounds="separate" if masked else "and",
    )
    reasons = {
        "ct": "CT has one scale for all scans, made for what the classes span",
        "pet": "PET has one scale for all scans",
        "quantitative": "a quantitative map has one scale for all scans",
        "colour": "colours keep their balance",
        "mr": "MR is scaled scan by scan",
    }
    if masked:
        reasons["mr"] += ", without its empty background"
    if bright:
        reasons["mr"] += ", and not clipped, since a class lies in its brightest voxels"
    reason = "; ".join(reasons[kind] for kind in dict.fromkeys(kinds))
    if stretch:
        reason += "; a class with a narrow range of values gets more of the scale"
    return choices.choose("data.normalisation", given.normalisation, planned, reason)


def _by_file(data: Fingerprint) -> Iterator[tuple[str, list[Intensities]]]:
    rest = iter(data.intensities)
    for name, count in data.channels.items():
        yield name, [next(rest) for _ in range(count)]


def _modality(name: str, channels: Sequence[Intensities], flat: bool) -> tuple[Modality, str]:
    """Of one file, with the reason."""
    kind, reason = _apparent_modality(name, channels, flat)
    if kind in ("pet", "quantitative") and any(own.high_ratio > _OTHER_UNIT for own in channels):
        return "mr", f"{reason}, but the scans have no scale in common"
    return kind, reason


def _apparent_modality(
    name: str, channels: Sequence[Intensities], flat: bool
) -> tuple[Modality, str]:
    tag, named = channels[0].dicom_modality, modality_named(name)
    if tag in _BY_TAG:
        return _BY_TAG[tag], f"DICOM says {tag}"
    # DICOM calls an ADC map MR, and no values tell the two apart.
    if named == "quantitative" or (named and not tag):
        return named, f"the channel is called {name}"
    if flat and len(channels) == 3 and tag != "MR" and all(own.scan[0] >= 0 for own in channels):
        return "colour", "the pictures have three channels"
    if tag:
        return "mr", f"DICOM says {tag}"
    guesses = {own.guess for own in channels}
    guess = guesses.pop() if len(guesses) == 1 else "mr"
    return guess, _BY_VALUES[guess]


def _colour_range(channels: Sequence[Intensities]) -> tuple[float, float]:
    brightest = max(max(own.scan[1], own.drawn[1]) for own in channels)
    return 0.0, float(next(t for t in (1, 255, 4095, max(65535, brightest)) if brightest <= t))


def _narrow_ranges(channel: Intensities, whole: Range) -> tuple[Range, ...]:
    """Beside bone or air, soft tissue would be all but flat. Ranges that overlap become one."""
    widest, merged = _NARROW * (whole[1] - whole[0]), list[Range]()
    for low, high in sorted(channel.by_class):
        margin = max(_MARGIN * (high - low), _least_margin(channel))
        low, high = max(low - margin, whole[0]), min(high + margin, whole[1])
        if 0 < high - low < widest:
            if merged and low < merged[-1][1] and high - merged[-1][0] < widest:
                low, high = merged[-1][0], max(high, merged.pop()[1])
            merged.append((low, high))
    rounded = ((float(f"{low:.4g}"), float(f"{high:.4g}")) for low, high in merged)
    return tuple((low, high) for low, high in rounded if low < high)


def _least_margin(channel: Intensities) -> float:
    scaled_already = channel.scan[1] - channel.scan[0] < 2 * _LEAST_MARGIN
    return 0 if scaled_already else _LEAST_MARGIN


def _fixed_range(kind: Modality, channel: Intensities) -> tuple[float, float]:
    """Below it all is cut, so it starts under the darkest class. Above, all is only compressed."""
    if kind == "ct":
        low, high = channel.drawn
        margin = max(_MARGIN * (high - low), _least_margin(channel)) or 1.0
        low, high = min(low - margin, channel.darkest - margin), high + margin
    else:
        # Lesions differ tenfold in uptake. A range for the hottest would leave the rest faint.
        low, high = (
            min(channel.scan[0], channel.drawn[0], channel.darkest),
            max(channel.scan[1], channel.usual_high),
        )
        margin = _MARGIN * (high - low) or 1.0
        low, high = 0 if low >= 0 or (kind == "pet" and high > 0) else low - margin, high + margin
    return float(f"{low:.4g}"), float(f"{high:.4g}")
