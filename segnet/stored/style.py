"""How a class is shown and coded, in the formats that can say so."""

from typing import Annotated

from pydantic import Field

from segnet.stored.format import Stored


class Code(Stored):
    """A term of a vocabulary, as DICOM gives it."""

    scheme: str  # Such as SCT, for SNOMED CT.
    value: str
    meaning: str


class ClassStyle(Stored):
    """None stands for what nobody has said."""

    colour: Annotated[str, Field(pattern="^#[0-9a-f]{6}$")] | None = None
    category: Code | None = None  # Such as Anatomical Structure.
    type: Code | None = None  # Such as Kidney.
    modifier: Code | None = None  # Of the type, such as Left.
    region: Code | None = None  # Where it lies, for a type such as Mass.
    region_modifier: Code | None = None
    rt_type: str | None = None  # Its role in radiotherapy, such as ORGAN or GTV.
