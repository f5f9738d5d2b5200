"""What kind of scan each channel is, and how to bring it to one scale."""

from collections.abc import Iterator, Sequence

from segnet.config.schema import Data, Normalisation
from segnet.config.values import Modality
from segnet.errors import UserError
from segnet.planning.choices import Choices
from segnet.planning.fingerprint import Fingerprint, Intensities
from segnet.text import join_some

_FAT, _DENSEST = -50, 3100  # Hounsfield units. MR has no negative values.
_MARGIN = 0.25  # Of a CT range, at each end: what surrounds a class should stand out from it.
_LEAST_MARGIN = 50  # Hounsfield units.
_MOSTLY_EMPTY = 0.25  # The share of zeros from which a background counts as masked out.
_GUESSES: dict[Modality, str] = {
    "ct": "the values reach below zero, as Hounsfield units do",
    "mr": "the values are not Hounsfield units",
    "colour": "the pictures have three channels",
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
    kinds = {name: named.get(name) or _guess(own, flat) for name, own in _by_file(data)}
    found = list(dict.fromkeys(kinds.values()))
    value: object = kinds if len(found) > 1 else found[0]
    reason = "; ".join(_GUESSES[kind] for kind in found)
    choices.choose("data.modality", given.modality, value, reason)
    return [kinds[name] for name, count in data.channels.items() for _ in range(count)]


def normalisation(
    choices: Choices, data: Fingerprint, given: Data, kinds: Sequence[Modality]
) -> Normalisation:
    channels = list(zip(kinds, data.intensities, strict=True))
    mr = [own for kind, own in channels if kind == "mr"]
    masked = bool(mr) and all(own.zeros > _MOSTLY_EMPTY for own in mr)
    brightest = max((own.scan[1] for kind, own in channels if kind == "colour"), default=0)
    white = next(top for top in (1, 255, 4095, max(65535, brightest)) if brightest <= top)
    fixed = {
        number: _ct_range(own) if kind == "ct" else (0.0, float(white))
        for number, (kind, own) in enumerate(channels)
        if kind != "mr"
    }
    reasons = {
        "ct": "CT has one scale for all scans, cut to what the classes span",
        "mr": "MR is scaled scan by scan" + (", without its empty background" if masked else ""),
        "colour": "colours keep their balance",
    }
    planned = Normalisation(
        fixed=fixed or None,
        clip_percentiles=(0, 99.5) if mr else None,
        foreground="nonzero" if masked else None,
        combine_foregrounds="separate" if masked else "and",
    )
    for number in (given.normalisation and given.normalisation.fixed) or ():
        if number >= len(channels):
            raise UserError(
                f"data.normalisation.fixed names channel {number}, and there is none",
                remedy=f"number the channels from 0 to {len(channels) - 1}.",
            )
    reason = "; ".join(reasons[kind] for kind in dict.fromkeys(kinds))
    return choices.choose("data.normalisation", given.normalisation, planned, reason)


def _by_file(data: Fingerprint) -> Iterator[tuple[str, list[Intensities]]]:
    rest = iter(data.intensities)
    for name, count in data.channels.items():
        yield name, [next(rest) for _ in range(count)]


def _guess(channels: Sequence[Intensities], flat: bool) -> Modality:
    if all(own.scan[0] <= _FAT and own.scan[1] <= _DENSEST for own in channels):
        return "ct"
    pictures = flat and len(channels) == 3 and all(own.scan[0] >= 0 for own in channels)
    return "colour" if pictures else "mr"


def _ct_range(channel: Intensities) -> tuple[float, float]:
    low, high = channel.drawn
    if channel.scan[1] - channel.scan[0] < 2 * _LEAST_MARGIN:  # Someone has scaled it already.
        margin = _MARGIN * (high - low) or 1.0
    else:
        margin = max(_MARGIN * (high - low), _LEAST_MARGIN)
    return float(f"{low - margin:.4g}"), float(f"{high + margin:.4g}")
