"""The colour and the terminology of a segment, as the header of a .seg.nrrd file gives them."""

import re

from segnet.io.segments import TISSUE, as_hex
from segnet.stored.style import ClassStyle, Code

_TYPES = "Segmentation category and type - DICOM master list"
_REGIONS = "Anatomic codes - DICOM master list"
_NUMBER = r"(\d*\.?\d+(?:e-\d+)?)"


def style_of(colour: str, tags: str) -> ClassStyle:
    rgb = re.fullmatch(" +".join([_NUMBER] * 3), colour)
    entry = re.search(r"(?:^|\|)TerminologyEntry:([^|]*)", tags.encode(errors="replace").decode())
    terms = [*(entry[1].split("~") if entry else ()), *[""] * 7]
    return ClassStyle(
        colour=as_hex(map(float, rgb.groups())) if rgb else None,
        category=_code(terms[1]),
        type=_code(terms[2]),
        modifier=_code(terms[3]),
        region=_code(terms[5]),
        region_modifier=_code(terms[6]),
    )


def tags_of(style: ClassStyle) -> str:
    kind = map(_term, (style.category or TISSUE, style.type or TISSUE, style.modifier))
    place = map(_term, (style.region, style.region_modifier))
    return f"TerminologyEntry:{'~'.join([_TYPES, *kind, _REGIONS, *place])}|"


def _code(term: str) -> Code | None:
    match term.split("^"):
        case [scheme, value, meaning] if scheme and value:
            return Code(scheme=scheme, value=value, meaning=meaning or value)
    return None


def _term(code: Code | None) -> str:
    parts = (code.scheme, code.value, code.meaning) if code else ("", "", "")
    return "^".join(re.sub(r"[~^|\\\s]", " ", part) for part in parts)
