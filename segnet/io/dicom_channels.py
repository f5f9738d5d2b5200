"""Telling apart the slices of a series that lie at one place: echoes, phases and b-values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from segnet.io.dicom_tags import number, private, tags_at

_SIEMENS_B, _GE_B, _PHILIPS_B = 0x0019100C, 0x00431039, 0x20011003
_COMPONENTS = {
    "M": "magnitude", "MAGNITUDE": "magnitude", "P": "phase", "PHASE": "phase",
    "R": "real", "REAL": "real", "I": "imaginary", "IMAGINARY": "imaginary",
    "W": "water", "WATER": "water", "F": "fat", "FAT": "fat",
    "IP": "in-phase", "IN_PHASE": "in-phase", "OP": "opposed", "OUT_OF_PHASE": "opposed",
    "OPP_PHASE": "opposed", "ADC": "ADC",
}  # fmt: skip
_TIMES = (
    "TemporalPositionIdentifier", "TemporalPositionIndex", "TriggerTime",
    "NominalCardiacTriggerDelayTime", "FrameReferenceTime", "AcquisitionNumber", "InstanceNumber",
)  # fmt: skip


class Kind(NamedTuple):
    """Sorting by it puts the slices at one place into the order of the channels."""

    component: str
    echo_ms: float
    echo: float
    b_value: float
    time: tuple[float, ...]

    @property
    def contrast(self) -> tuple[str, float, float, float]:
        """What all slices of one channel share. Their times may differ."""
        return self.component, self.echo_ms, self.echo, self.b_value


def kind_of(levels: Sequence[Any], frame: int) -> Kind:
    said, frame_type, image_type = tags_at(
        levels, "ComplexImageComponent", "FrameType", "ImageType"
    )
    words = [*(frame_type or image_type or ())[:1:-1], said]
    component = next((_COMPONENTS[word] for word in words if word in _COMPONENTS), "")
    effective, echo_ms, echo, b_value = map(
        number, tags_at(levels, "EffectiveEchoTime", "EchoTime", "EchoNumbers", "DiffusionBValue")
    )
    b_value = _private_b_value(levels[-1]) if b_value is None else b_value
    time = (*(number(value) or 0 for value in tags_at(levels, *_TIMES)), frame)
    return Kind(component, round(effective or echo_ms or 0, 2), echo or 0, round(b_value), time)


def channel_names(kinds: Sequence[Kind]) -> list[str]:
    """Such as `b=800`, by what differs among them. Those that are alike are counted in time."""
    parts = [
        (component, f"TE={echo_ms:g}" if echo_ms else f"echo={echo:g}", f"b={b_value:g}")
        for component, echo_ms, echo, b_value, _ in kinds
    ]
    differing = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    names = [" ".join(column[n] for column in differing).strip() for n in range(len(kinds))]
    return [
        f"{name} volume={names[: n + 1].count(name)}".strip() if names.count(name) > 1 else name
        for n, name in enumerate(names)
    ]


def _private_b_value(tags: Any) -> float:
    if not any(tag in tags.keys() for tag in (_SIEMENS_B, _GE_B, _PHILIPS_B)):  # noqa: SIM118
        return 0
    maker = str(tags.get("Manufacturer", "")).upper()
    if maker.startswith("GE") and (values := private(tags, _GE_B)):
        first = values.split("\\")[0] if isinstance(values, str) else np.ravel(values)[0]
        return (number(first) or 0) % 1e9  # Some versions add 1,000,000,000.
    if maker.startswith("PHILIPS") and _PHILIPS_B in tags:
        value = tags[_PHILIPS_B].value
        return number(np.frombuffer(value, "<f4")[0] if isinstance(value, bytes) else value) or 0
    return (number(private(tags, _SIEMENS_B)) or 0) if maker.startswith("SIEMENS") else 0
