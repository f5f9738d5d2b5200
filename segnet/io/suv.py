"""From the values of DICOM PET to SUV by body weight, after QIBA's vendor-neutral method."""

import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import pydicom
from pydicom.tag import Tag
from pydicom.valuerep import DA, DT, TM

from segnet.io.dicom_tags import frame_levels, parsing, private, tags_at
from segnet.volumes.notices import warn

_PHILIPS_TO_SUV, _PHILIPS_TO_BQML = 0x70531000, 0x70531009
_DECAY_REFERENCES = {"SIEMENS": 0x00711022, "GE": 0x0009100D}  # Private tags, by manufacturer.
_DAY_S, _HOUR_S = 86400, 3600
_KEYWORDS = (
    "Units", "SUVType", "DecayCorrection", "RadiopharmaceuticalInformationSequence", "Manufacturer",
    "PatientWeight", "PatientSize", "PatientSex", "SeriesDate", "SeriesTime", "AcquisitionDate",
    "AcquisitionTime", "FrameReferenceTime", "ActualFrameDuration",
)  # fmt: skip
_PRIVATE = (*_DECAY_REFERENCES.values(), _PHILIPS_TO_SUV, _PHILIPS_TO_BQML)
_NEEDED = [*map(Tag, _KEYWORDS), *map(Tag, _PRIVATE)]
_ENHANCED_UNITS = {"Bq/ml": "BQML", "{SUVbw}g/ml": "GML", "g/ml{SUVbw}": "GML"}


class _NoSuv(Exception):
    """The tags do not allow it. The text says which, and quotes no patient's value."""


def suv_tags(tags: pydicom.Dataset) -> pydicom.Dataset:
    """The few that SUV needs. Those of enhanced PET are put as classic PET has them."""
    kept = pydicom.Dataset({tag: tags.get_item(tag) for tag in _NEEDED if tag in tags})
    if "PerFrameFunctionalGroupsSequence" not in tags:
        return kept
    levels = frame_levels(tags)[0]
    units, unit_code, corrected, moment = tags_at(
        levels, "Units", "MeasurementUnitsCodeSequence", "DecayCorrected", "DecayCorrectionDateTime"
    )
    kept.Units = _ENHANCED_UNITS.get(unit_code[0].get("CodeValue")) if unit_code else units
    if corrected == "YES" and (start := _parsed(DT, moment)):
        kept.DecayCorrection, kept.AcquisitionTime = "START", None
        kept.SeriesDate, kept.SeriesTime = f"{start:%Y%m%d}", f"{start:%H%M%S}"
    return kept


def suv_factors(path: Path, series: Mapping[Path, pydicom.Dataset]) -> dict[Path, float]:
    """For each file, from its `suv_tags`. All are 1, with a warning, if these give no SUV."""
    with parsing(path):
        try:
            starts = (_moment(own, "Acquisition") for own in series.values())
            first = min(filter(None, starts), default=None)
            return {file: _factor(own, first) for file, own in series.items()}
        except _NoSuv as error:
            warn(f"this PET keeps its stored unit, and is not in SUV: {error}", path)
            return dict.fromkeys(series, 1.0)


def _factor(tags: pydicom.Dataset, first_acquisition: datetime | None) -> float:
    units, kind = tags_at([tags], "Units", "SUVType")
    match units:
        case "GML":
            return 1.0 if not kind or kind == "BW" else _weight_kg(tags) / _lean_mass_kg(tags, kind)
        case "CM2ML":  # SUV by the body's surface, after Du Bois.
            surface_cm2 = 71.84 * _weight_kg(tags) ** 0.425 * _height_cm(tags) ** 0.725
            return float(1000 * _weight_kg(tags) / surface_cm2)
        case "BQML":
            to_bqml = 1.0
        case "CNTS" if to_suv := _philips_factor(tags, _PHILIPS_TO_SUV):
            return to_suv
        case "CNTS" if to_bqml := _philips_factor(tags, _PHILIPS_TO_BQML):
            pass
        case _:
            raise _NoSuv("its Units are no concentration")
    return to_bqml * 1000 * _weight_kg(tags) / _dose_bq(tags, first_acquisition)


def _dose_bq(tags: pydicom.Dataset, first_acquisition: datetime | None) -> float:
    """What is left of the dose at the moment for which the voxels stand."""
    drug = (tags.get("RadiopharmaceuticalInformationSequence") or [pydicom.Dataset()])[0]
    dose = _positive(drug, "RadionuclideTotalDose")
    dose *= 1e6 if dose < 1e4 else 1  # Some scanners write MBq. No dose is so few Bq.
    if (correction := tags.get("DecayCorrection")) == "ADMIN":
        return dose
    half_life_s = _positive(drug, "RadionuclideHalfLife")
    if correction == "START":
        moment = _series_start(tags, first_acquisition, half_life_s)
    elif correction == "NONE":
        moment = _frame_mean(tags, half_life_s)
    else:
        raise _NoSuv("it has no DecayCorrection")
    return math.pow(0.5, _since_injection_s(drug, moment, half_life_s) / half_life_s) * dose


def _series_start(tags: pydicom.Dataset, first: datetime | None, half_life_s: float) -> datetime:
    """A series that was reconstructed again has a SeriesTime after its acquisition."""
    maker = str(tags.get("Manufacturer", "")).upper()
    for name, tag in _DECAY_REFERENCES.items():
        if maker.startswith(name) and (said := _parsed(DT, private(tags, tag))):
            return _naive(said)
    if (start := _moment(tags, "Series")) and (first is None or start <= first):
        return start
    if first is None:
        raise _NoSuv("it has no SeriesTime")
    if tags.get("FrameReferenceTime") is None or not tags.get("ActualFrameDuration"):
        return first
    # GE counts to the frame's start, and others to its mean.
    frame = _frame_start(tags) if maker.startswith("GE") else _frame_mean(tags, half_life_s)
    return frame - timedelta(milliseconds=float(tags.FrameReferenceTime))


def _frame_start(tags: pydicom.Dataset) -> datetime:
    if (start := _moment(tags, "Acquisition")) is None:
        raise _NoSuv("it has no AcquisitionTime")
    return start


def _frame_mean(tags: pydicom.Dataset, half_life_s: float) -> datetime:
    """When the decaying activity equals its mean over the frame."""
    rate = math.log(2) / half_life_s
    decay = rate * float(tags.get("ActualFrameDuration") or 0) / 1000
    seconds = math.log(decay / -math.expm1(-decay)) / rate if decay > 0 else 0
    return _frame_start(tags) + timedelta(seconds=seconds)


def _since_injection_s(drug: pydicom.Dataset, moment: datetime, half_life_s: float) -> float:
    """Anonymisers shift some dates and not others, so dates count only where they are plausible.

    A dynamic scan may start a little before the injection.
    """
    longest = 10 * half_life_s
    dated = _parsed(DT, drug.get("RadiopharmaceuticalStartDateTime"))
    if dated and -_HOUR_S < (seconds := (moment - _naive(dated)).total_seconds()) < longest:
        return seconds
    clock = _parsed(TM, drug.get("RadiopharmaceuticalStartTime"))
    # A long-lived tracer may have been given days before, which a time of day cannot tell.
    if (clock is not None or dated) and half_life_s < _DAY_S / 4:
        given = datetime.combine(moment.date(), dated.time() if clock is None else clock)
        seconds = ((moment - given).total_seconds() + _HOUR_S) % _DAY_S - _HOUR_S
        if seconds < longest:
            return seconds
    raise _NoSuv("it has no plausible time of injection")


def _lean_mass_kg(tags: pydicom.Dataset, kind: str) -> float:
    """By the formulas that DICOM names for each SUVType."""
    weight, height = _weight_kg(tags), _height_cm(tags)
    ratio = (weight / height) ** 2
    bmi = weight / (height / 100) ** 2
    female = 1.07 * weight - 148 * ratio
    formulas = {
        "LBM": {"M": 1.1 * weight - 120 * ratio, "F": female},
        "LBMJAMES128": {"M": 1.1 * weight - 128 * ratio, "F": female},
        "LBMJANMA": {
            "M": 9270 * weight / (6680 + 216 * bmi),
            "F": 9270 * weight / (8780 + 244 * bmi),
        },
        "IBW": {"M": 48 + 1.06 * (height - 152), "F": 45.5 + 0.91 * (height - 152)},
    }
    if (mass := formulas.get(kind, {}).get(str(tags.get("PatientSex")), 0)) <= 0:
        raise _NoSuv("its SUVType is not by body weight, and cannot be converted")
    return mass


def _weight_kg(tags: pydicom.Dataset) -> float:
    weight = _positive(tags, "PatientWeight")
    return weight / 1000 if weight >= 1000 else weight  # Some write grams.


def _height_cm(tags: pydicom.Dataset) -> float:
    size = _positive(tags, "PatientSize")
    return size if size > 3 else 100 * size  # Some write centimetres.


def _positive(tags: pydicom.Dataset, keyword: str) -> float:
    if not (value := _parsed(float, tags.get(keyword)) or 0) > 0:
        raise _NoSuv(f"it has no {keyword}")
    return float(value)


def _philips_factor(tags: pydicom.Dataset, tag: int) -> float:
    return float(_parsed(float, private(tags, tag)) or 0)


def _moment(tags: pydicom.Dataset, prefix: str) -> datetime | None:
    time, *dates = tags_at(
        [tags], f"{prefix}Time", f"{prefix}Date", "SeriesDate", "AcquisitionDate"
    )
    if (clock := _parsed(TM, time)) is None:
        return None
    days = (_parsed(DA, own) for own in dates)
    return datetime.combine(next(filter(None, days), date(1900, 1, 1)), clock)


def _naive(moment: datetime) -> datetime:
    """Dates and times that stand apart have no zone."""
    return datetime.combine(moment.date(), moment.time())


def _parsed(kind: Any, value: object) -> Any:
    """None for a tag that is missing, empty, or overwritten by an anonymiser."""
    try:
        return kind(str(value).replace(":", "")) if value not in (None, "") else None
    except ValueError:
        return None
