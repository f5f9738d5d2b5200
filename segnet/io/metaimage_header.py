"""The header of a .mhd or .mha file.

ITK is not asked, since it takes a decimal comma for the end of a number, a misspelt spacing for
1 mm, and a name that starts with LIST for a list. Tests compare the two on sound files.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segnet.errors import UserError
from segnet.io.raw import ASSUMED_SPACING, COPY_AGAIN, Contradiction, check_size, decimal_comma
from segnet.volumes.geometry import Floats, Geometry, as_floats, as_triple
from segnet.volumes.notices import warn

_INTEGERS = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8"}
_TYPES = {"FLOAT": "f4", "DOUBLE": "f8", **_INTEGERS}
_TYPES |= {f"U{name}": code.replace("i", "u") for name, code in _INTEGERS.items()}
# Synonyms, of which the first that is present counts.
_SPACING = ("ElementSpacing", "ElementSize")
_ORIGIN = ("Origin", "Offset", "Position")
_DIRECTION = ("TransformMatrix", "Rotation", "Orientation")
_BYTE_ORDER = ("BinaryDataByteOrderMSB", "ElementByteOrderMSB")
_LAYOUT = ("NDims", "DimSize", "ElementType", "ElementNumberOfChannels", "HeaderSize")
_KEYS = {
    key.lower(): key
    for key in (*_SPACING, *_ORIGIN, *_DIRECTION, *_BYTE_ORDER, *_LAYOUT, "CompressedData")
}
_MOST_HEADER_BYTES = 2**22


@dataclass(frozen=True)
class Header:
    path: Path
    fields: dict[str, str]
    end: int  # Where the voxels begin, if they are in the same file.
    following: list[str]  # The lines after it, if they are not.

    @property
    def local(self) -> bool:
        return self.fields["ElementDataFile"].upper() == "LOCAL"

    @property
    def sizes(self) -> list[int]:
        sizes = [int(size) for size in self.numbers(["DimSize"], self.integer("NDims"))]
        check_size(self.path, sizes, self.components)
        return sizes

    @property
    def components(self) -> int:
        return self.integer("ElementNumberOfChannels", 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        name = self.fields.get("ElementType", "").removeprefix("MET_").removesuffix("_ARRAY")
        if name not in _TYPES:
            raise self._mistake("its ElementType is missing or unknown")
        orders = {self.flag(key) for key in _BYTE_ORDER if key in self.fields}
        if len(orders) > 1:
            raise self._mistake(f"{' and '.join(_BYTE_ORDER)} contradict each other")
        return np.dtype((">" if True in orders else "<") + _TYPES[name])

    def flag(self, key: str, default: bool = False) -> bool:
        return self.fields[key].lower().startswith(("t", "1")) if key in self.fields else default

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.numbers([key], 1, None if default is None else [default])[0])

    def numbers(self, keys: Any, count: int, default: Any = None) -> Floats:
        key = next((key for key in keys if key in self.fields), None)
        if key is None and default is not None:
            return np.array(default, np.float64)
        if key is None:
            raise self._mistake(f"{keys[0]} is missing")
        line = f"{key} = {self.fields[key]}"
        if "," in line:
            raise decimal_comma(self.path, line)
        try:
            numbers = np.array(self.fields[key].split()[:count], np.float64)
        except ValueError:
            numbers = np.empty(0)
        if len(numbers) != count or not np.isfinite(numbers).all():
            raise self._mistake(f"'{line}' does not hold {count} finite numbers")
        return numbers

    def geometry(self) -> Geometry:
        count, kept = len(self.sizes), min(len(self.sizes), 3)
        spacing, origin, direction = np.ones(3), np.zeros(3), np.eye(3)
        spacing[:kept] = self.numbers(_SPACING, count, np.ones(count))[:kept]
        origin[:kept] = self.numbers(_ORIGIN, count, np.zeros(count))[:kept]
        matrix = self.numbers(_DIRECTION, count**2, np.eye(count)).reshape(count, count)
        direction[:kept, :kept] = matrix.T[:kept, :kept]
        if not (known := bool(self.fields.keys() & _SPACING)):
            warn("the header gives no ElementSpacing, so sizes are in voxels", self.path)
        return Geometry(
            as_triple((*self.sizes, 1)[:3]),
            as_floats(np.abs(spacing)),
            as_floats(origin),
            as_floats(direction * np.where(spacing < 0, -1, 1)),
            planar=count == 2,
            spacing_known=known and ASSUMED_SPACING not in self.fields,
        )

    def contradiction(self) -> Contradiction | None:
        """ITK ignores AnatomicalOrientation. Its default, RAI, is written with any matrix."""
        code, count = self.fields.get("AnatomicalOrientation", "").upper(), len(self.sizes)
        matrix = self.numbers(_DIRECTION, count**2, np.eye(count)).reshape(count, count)
        signs = np.sign(self.numbers(_SPACING, count, np.ones(count)))
        upright = np.allclose(matrix * signs, np.eye(count), atol=1e-3)
        if not upright or not re.fullmatch("[RLAPIS]{3}", code) or code == "RAI" or count < 3:
            return None
        return Contradiction(
            f"AnatomicalOrientation is {code}, and its axes lie as for RAI",
            "write the true TransformMatrix into it, or delete the AnatomicalOrientation line.",
        )

    def _mistake(self, what: str) -> UserError:
        return UserError(f"{self.path}: {what}", remedy=f"correct the header, or {COPY_AGAIN}")


def read_header(path: Path) -> Header:
    with path.open("rb") as stream:
        head = stream.read(2**14)
        if b"ElementDataFile = LOCAL\n" not in head:
            head += stream.read(_MOST_HEADER_BYTES)
    fields, end = {}, 0
    for line in head.splitlines(keepends=True):
        end += len(line)
        key, _, value = (part.strip() for part in _text(line).partition("="))
        fields[_KEYS.get(key.lower(), key)] = value
        if key.lower() == "elementdatafile" and value:
            following = [] if value.upper() == "LOCAL" else _text(head[end:]).splitlines()
            return Header(
                path, _late(following) | fields | {"ElementDataFile": value}, end, following
            )
    raise UserError(
        f"{path} is no MetaImage header, or is cut short: it has no ElementDataFile",
        remedy=COPY_AGAIN,
    )


def _late(lines: list[str]) -> dict[str, str]:
    """Keys that were added by hand, below the line that should be the last."""
    pairs = ([part.strip() for part in line.partition("=")] for line in lines)
    return {_KEYS[key.lower()]: value for key, _, value in pairs if key.lower() in _KEYS}


def _text(data: bytes) -> str:
    """Bytes that are not UTF-8 are kept, as they may be part of a file's name."""
    return data.decode("utf-8-sig", "surrogateescape")
