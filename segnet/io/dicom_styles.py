"""The colours and codes of DICOM's segments and structures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pydicom

from segnet.io.segments import as_hex
from segnet.stored.style import ClassStyle, Code

SEGMENT_TYPE, STRUCTURE_TYPE = (
    "SegmentedPropertyTypeCodeSequence",
    "RTROIIdentificationCodeSequence",
)
_CATEGORY, _REGION = "SegmentedPropertyCategoryCodeSequence", "AnatomicRegionSequence"
_MODIFIER = "SegmentedPropertyTypeModifierCodeSequence"
_REGION_MODIFIER = "AnatomicRegionModifierSequence"
_LONGEST_VALUE, _LONGEST_TEXT = 16, 64  # Bytes.
_WHITE = (0.950456, 1.0, 1.088754)  # D65, as dcmqi, PixelMed and highdicom take it.
_XYZ_TO_RGB = ((3.2406, -1.5372, -0.4986), (-0.9689, 1.8758, 0.0415), (0.0557, -0.2040, 1.0570))


def style_of(item: pydicom.Dataset, type_keyword: str, shown: pydicom.Dataset) -> ClassStyle:
    """`item` holds the codes, and `shown` the colour."""
    kind, region = _first(item, type_keyword), _first(item, _REGION)
    return ClassStyle(
        colour=_colour(shown),
        category=_code(_first(item, _CATEGORY)),
        type=_code(kind),
        modifier=_code(_first(kind, _MODIFIER)),
        region=_code(region),
        region_modifier=_code(_first(region, _REGION_MODIFIER)),
        rt_type=str(item.get("RTROIInterpretedType") or "").strip().upper() or None,
    )


def add_codes(item: pydicom.Dataset, type_keyword: str, style: ClassStyle) -> None:
    if style.category:
        setattr(item, _CATEGORY, [_item(style.category)])
    for keyword, code, inner, modifier in (
        (type_keyword, style.type, _MODIFIER, style.modifier),
        (_REGION, style.region, _REGION_MODIFIER, style.region_modifier),
    ):
        if code:
            setattr(item, keyword, [own := _item(code)])
            if modifier:
                setattr(own, inner, [_item(modifier)])


def long_string(text: str) -> str:
    """As much of it as DICOM's type of that name holds."""
    plain = "".join(c if c.isprintable() and c != "\\" else " " for c in text)
    return plain.encode()[:_LONGEST_TEXT].decode(errors="ignore")


def _first(item: pydicom.Dataset, keyword: str) -> pydicom.Dataset:
    found: Sequence[pydicom.Dataset] = item.get(keyword) or [pydicom.Dataset()]
    return found[0]


def _code(item: pydicom.Dataset) -> Code | None:
    value = item.get("CodeValue") or item.get("LongCodeValue")
    scheme = item.get("CodingSchemeDesignator")
    if not (value and scheme):
        return None
    return Code(scheme=str(scheme), value=str(value), meaning=str(item.get("CodeMeaning") or value))


def _item(code: Code) -> pydicom.Dataset:
    item = pydicom.Dataset()
    setattr(item, "LongCodeValue" if len(code.value) > _LONGEST_VALUE else "CodeValue", code.value)
    item.CodingSchemeDesignator, item.CodeMeaning = code.scheme, long_string(code.meaning)
    return item


def _colour(item: pydicom.Dataset) -> str | None:
    """A colour that is out of order is no reason to refuse the labels."""
    if (rgb := _triple(item, "ROIDisplayColor")) is not None:
        return as_hex(rgb / 255)
    if (lab := _triple(item, "RecommendedDisplayCIELabValue")) is None:
        return None
    lightness, a, b = lab / 0xFFFF * (100, 255, 255) - (0, 128, 128)
    roots = (lightness + 16) / 116 + np.array([a / 500, 0, -b / 200])
    xyz = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * 108 / 841) * _WHITE
    linear = (np.array(_XYZ_TO_RGB) @ xyz).clip(0, 1)
    return as_hex(np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear))


def _triple(item: pydicom.Dataset, keyword: str) -> Any:
    try:
        return np.array(item.get(keyword) or (), np.float64).reshape(3)
    except (ValueError, TypeError):
        return None
