"""The colours and codes that a config gives to classes."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from segnet.stored.style import Code

_TERM = re.compile(r"([!-~]{1,16}?)[ :]+([!-~]+) +(.+)")
_LONGEST_MEANING = 64  # Bytes, in DICOM.


def as_code(term: str) -> Code:
    found = _TERM.fullmatch(term.strip())
    if not found or re.search(r"[\\^~|]", term) or not term.isprintable():
        raise ValueError("expected a scheme, a value and a meaning, such as SCT 10200004 Liver")
    if len(found[3].encode()) > _LONGEST_MEANING:
        raise ValueError(f"expected a meaning of at most {_LONGEST_MEANING} bytes")
    return Code(scheme=found[1], value=found[2], meaning=found[3])


def _term(term: str) -> str:
    as_code(term)
    return term


def _colour(value: object) -> str:
    if not re.fullmatch("#[0-9a-fA-F]{6}", str(value)):
        raise ValueError('expected red, green and blue in hexadecimal and in quotes: "#ff0000"')
    return str(value).lower()


def _rt_type(word: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,16}", word):
        raise ValueError("expected one of DICOM's words, such as ORGAN, GTV, CTV, PTV or EXTERNAL")
    return word.upper()


def _type_alone(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


Colour = Annotated[str, BeforeValidator(_colour)]
Term = Annotated[str, AfterValidator(_term)]


class ClassCodes(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    category: Term | None = None
    type: Term | None = None
    modifier: Term | None = None
    region: Term | None = None
    region_modifier: Term | None = None
    rt_type: Annotated[str, AfterValidator(_rt_type)] | None = None


Codes = Annotated[ClassCodes, BeforeValidator(_type_alone)]
