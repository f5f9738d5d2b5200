"""The kinds of value that a config holds, each with the spellings that it accepts.

A parser turns every spelling into one form, so that pydantic never has to try several types
and a mistake gives one message.
"""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from segnet.registry import LOSSES, NETWORKS
from segnet.stored.plan import AXES, Axis, Modality
from segnet.text import did_you_mean, nfc

_MODALITIES: dict[str, Modality] = {
    **{name: name for name in get_args(Modality)},
    "mri": "mr",
    "color": "colour",
    "pt": "pet",
    "suv": "pet",
    "adc": "quantitative",
}
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)\s*(sec|min|s|m|h|d)\s*"


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError("expected a time with its unit, such as 90s, 10m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))
    if not 0 < seconds < timedelta.max.total_seconds():
        raise ValueError("expected a time above zero, such as 10m")
    return timedelta(seconds=seconds)


def as_yaml(value: object) -> str:
    """A plain value on one line."""
    line = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, width=10**6, allow_unicode=True
    )
    return line.strip()[1:-1]


def _interval(value: object) -> int | timedelta:
    return int(str(value)) if re.fullmatch(r"\d+", str(value)) else parse_duration(value)


def _path(value: object, info: ValidationInfo) -> Path:
    base: Path = (info.context or {}).get("folder", Path.cwd())
    if isinstance(value, Path):  # Not text from a file, so there is nothing to expand.
        return base / value.expanduser()
    if not isinstance(value, str) or not value:
        raise ValueError("expected a path")
    return expanded_path(value, base)


def expanded_path(written: str, base: Path) -> Path:
    text = os.path.expandvars(written.strip())
    unset = re.search(r"\$\{?([A-Za-z_]\w*)[^/\\]*", text)
    if unset and not os.path.lexists(base / text[: unset.end()]):  # A name may hold a $.
        raise ValueError(f"the environment variable {unset[1]} is not set")
    try:
        expanded = Path(text.replace("\\", "/")).expanduser()
    except RuntimeError as error:
        raise ValueError("the home folder that it starts with is unknown") from error
    # Messages are easier to read without "..", and only `resolve` removes it rightly past links.
    return (base / expanded).resolve() if ".." in expanded.parts else base / expanded


def _pattern(value: object, info: ValidationInfo) -> Path:
    if isinstance(value, Mapping) and value.keys() & {"case", "class"}:
        raise ValueError('a pattern that starts with a brace needs quotes: "{case}.mhd"')
    path = _path(value, info)
    if "{case}" not in str(path):
        raise ValueError("a pattern needs {case} where the case's name stands: scans/{case}.mhd")
    return path


def _image_pattern(pattern: Path) -> Path:
    if "{class}" in str(pattern):
        raise ValueError("{class} belongs in the pattern of the labels")
    return pattern


def _expression(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"expected a regular expression, such as ^(.+)_visit ({error})") from None
    return text


def _series(value: object) -> object:
    texts = value.values() if isinstance(value, Mapping) else [value]
    if not all(text and isinstance(text, str) for text in texts):
        raise ValueError("expected a description or UID, or one under each channel's name")
    return value


def _modalities(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _modality(kind) for name, kind in value.items()}
    return _modality(value)


def modality_named(name: str) -> Modality | None:
    return _MODALITIES.get(name.lower())


def _modality(value: object) -> Modality:
    if kind := modality_named(str(value)):
        return kind
    raise ValueError(
        "expected ct, mr, pet, quantitative or colour, or one of them under each channel's name. "
        "Scans with no fixed scale, such as ultrasound, are treated as mr"
    )


def _channels(value: object) -> object:
    return value if isinstance(value, Mapping) and "case" not in value else {"image": value}


def _several(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _label_values(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    if any(own in (None, "") or str(own).startswith("#") for own in values):
        raise ValueError('expected a whole number, or a colour in quotes, such as "#ff0000"')
    return values


def _some_classes(value: object) -> object:
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return tuple(value)
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("expected true, false, or a list of classes such as [liver]") from None


def _range(value: Any) -> tuple[float, float]:
    try:
        low, high = (float(end) for end in (value if isinstance(value, list | tuple) else ()))
    except (TypeError, ValueError):
        raise ValueError("expected [lowest, highest], two numbers") from None
    if not -math.inf < low <= high < math.inf:
        raise ValueError("expected two finite numbers, the lowest first")
    return low, high


def _per_axis(value: object) -> object:
    return value if isinstance(value, Mapping) else dict.fromkeys(AXES, value)


def _factors(span: tuple[float, float]) -> tuple[float, float]:
    if not 0.2 <= span[0] <= span[1] <= 5:
        raise ValueError("expected factors between 0.2 and 5, such as [0.9, 1.1]")
    return span


def _triple(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError("expected three numbers, [x, y, z]")
    return value


def _spacing(value: Any) -> object:
    if value == "file":
        return value
    try:
        return TypeAdapter(Millimetres).validate_python(value)
    except ValidationError:
        raise ValueError("expected three lengths above zero, [x, y, z], or 'file'") from None


def _overlap(value: Any) -> object:
    if value == "auto":
        return value
    try:
        return TypeAdapter(Annotated[float, Field(ge=0, le=0.9)]).validate_python(value)
    except ValidationError:
        raise ValueError("expected a number from 0 to 0.9, or 'auto'") from None


@dataclass(frozen=True)
class Folds:
    folds: int | Path  # How many, or nnU-Net's file of them.
    fold: int | None = None  # None for all.


def _folds(value: Mapping[str, Any], info: ValidationInfo) -> Folds:
    count, number = (str(value.get(key)) for key in ("folds", "fold"))
    in_file = count.lower().endswith(".json")
    if (
        value.keys() - {"folds", "fold"}
        or not (in_file or (count.isdecimal() and 2 <= int(count) <= 1000))
        or not (number.isdecimal() or value.get("fold") is None)
    ):
        raise ValueError(
            "expected {folds: 5}, with at least 2, or {folds: splits_final.json}; add fold: 0 for "
            "one of them"
        )
    fold = int(number) if number.isdecimal() else None
    return Folds(_path(value["folds"], info) if in_file else int(count), fold)


def _validation(value: Any, info: ValidationInfo) -> float | tuple[str, ...] | Folds:
    if isinstance(value, str) and value.lower().endswith(".json"):
        value = {"folds": value}
    if isinstance(value, Mapping):
        return _folds(value, info)
    if isinstance(value, list | tuple):
        return tuple(nfc(str(name)) for name in value)
    try:
        fraction = float(value)
    except (TypeError, ValueError):
        fraction = math.nan
    if not 0 <= fraction < 1:
        raise ValueError("expected a fraction from 0 to under 1, a list of cases, or {folds: 5}")
    return fraction


def _checkpoint(value: object) -> object:
    if value != "newest" and not re.fullmatch(r"\d+", str(value)):
        raise ValueError("expected the number of a step, or 'newest'")
    return value


def _orientation(text: str) -> str:
    code = text.upper()
    if code == "FILE":
        return "file"
    if len(code) != 3 or not all(set(pair) & set(code) for pair in ("LR", "AP", "SI")):
        raise ValueError("expected 'file', or one letter each of L/R, A/P and S/I, such as LPS")
    return code


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", text.lower()):
        raise ValueError("expected auto, cpu, cuda, cuda:N or mps")
    return text.lower()


def _network(name: str) -> str:
    known = ("auto", *NETWORKS)
    if name not in known and not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)+", name):
        raise ValueError(
            f"expected {', '.join(known)}, or your class as module.Class."
            + did_you_mean(name.lower(), known)
        )
    return name


def _loss(name: str) -> str:
    if name not in LOSSES:
        raise ValueError(f"expected {', '.join(LOSSES)}.{did_you_mean(name.lower(), LOSSES)}")
    return name


def _typed(value: object) -> object:
    """Arguments of a network have no schema, so their text is read as numbers where it can be."""
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[+-]?\d+", value):
        return int(value)
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value):
        return float(value)
    return yaml.safe_load(value.lower()) if value.lower() in ("true", "false") else value


Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Interval = Annotated[int | timedelta, BeforeValidator(_interval)]
Location = Annotated[Path, BeforeValidator(_path)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_several)]
Pattern = Annotated[Path, BeforeValidator(_pattern)]
ImagePattern = Annotated[Pattern, AfterValidator(_image_pattern)]
Expression = Annotated[str, AfterValidator(_expression)]
Series = Annotated[str | dict[str, str], BeforeValidator(_series)]
Modalities = Annotated[Modality | dict[str, Modality], BeforeValidator(_modalities)]
Channels = Annotated[dict[str, ImagePattern], BeforeValidator(_channels), Field(min_length=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_several)]
CaseName = Annotated[str, AfterValidator(nfc)]
CaseNames = Annotated[tuple[CaseName, ...], BeforeValidator(_several)]
SomeClasses = Annotated[bool | tuple[str, ...], BeforeValidator(_some_classes)]
Axes = Annotated[tuple[Axis, ...], BeforeValidator(_several)]
LabelValues = Annotated[tuple[int, ...], BeforeValidator(_label_values), Field(min_length=1)]
Range = Annotated[tuple[float, float], BeforeValidator(_range)]
Factors = Annotated[Range, AfterValidator(_factors)]
AnglesPerAxis = Annotated[dict[Axis, Range], BeforeValidator(_per_axis)]
FactorsPerAxis = Annotated[dict[Axis, Factors], BeforeValidator(_per_axis)]
Voxels = Annotated[tuple[Count, Count, Count], BeforeValidator(_triple)]
Sides = Annotated[tuple[Whole, Whole, Whole], BeforeValidator(_triple)]
Millimetres = Annotated[tuple[Positive, Positive, Positive], BeforeValidator(_triple)]
Spacing = Annotated[Millimetres | Literal["file"], BeforeValidator(_spacing)]
Overlap = Annotated[float | Literal["auto"], BeforeValidator(_overlap)]
Validation = Annotated[float | tuple[str, ...] | Folds, BeforeValidator(_validation)]
CheckpointName = Annotated[int | Literal["newest"], BeforeValidator(_checkpoint)]
Orientation = Annotated[str, AfterValidator(_orientation)]
DeviceName = Annotated[str, AfterValidator(_device)]
NetworkName = Annotated[str, AfterValidator(_network)]
LossName = Annotated[str, AfterValidator(_loss)]
Arguments = Annotated[dict[str, Any], BeforeValidator(_typed)]
