"""Lengths, as headers spell them."""

import unicodedata

_MILLIMETRES = {
    1000.0: ("m", "meter", "metre"),
    10.0: ("cm", "centimeter", "centimetre"),
    1.0: ("mm", "millimeter", "millimetre"),
    1e-3: ("um", "μm", "micron", "micrometer", "micrometre"),
    1e-6: ("nm", "nanometer", "nanometre"),
    1e-7: ("å", "angstrom"),
}


def millimetres(unit: str) -> float | None:
    """None for what is no metric length. Inches come only from a print resolution."""
    word = unicodedata.normalize("NFKC", unit).strip().lower()
    word = word.removesuffix("s") if len(word) > 3 else word  # `ms` is no plural.
    return next((mm for mm, words in _MILLIMETRES.items() if word in words), None)
