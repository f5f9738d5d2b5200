"""Label maps with a palette: a colour is the same class in every file, whatever its index.

Where the files agree on the indices, these are the label values. Where they do not, each colour
becomes a class that is named after it, such as `#ff0000`, and so a model remembers it.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from segnet.errors import UserError
from segnet.io.raw import RawVolume
from segnet.io.reading import read_palette, read_raw
from segnet.io.values import as_label_map
from segnet.labels.resolve import with_named_classes
from segnet.labels.scheme import LabelScheme, count_values
from segnet.runtime.parallel import ErrorCollector
from segnet.text import join_some
from segnet.volumes.volume import LabelMap, label_type

log = logging.getLogger(__name__)

Palette = Mapping[int, str]  # The colour of each value, as #rrggbb.
_BLACK = "#000000"
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _File:
    name: str  # Of its case.
    path: Path
    palette: Palette


def resolve_palettes(scheme: LabelScheme, files: Mapping[str, Path]) -> tuple[LabelScheme, Palette]:
    """The palette on which these cases' label maps agree; or else a scheme that names colours."""
    if _names_colours(scheme) and not scheme.is_open:
        return scheme, {}
    headers = _attempt([_File(name, path, {}) for name, path in files.items()], _in_header)
    if not (headers := [own for own in headers if own.palette]):
        return scheme, {}
    first = headers[0].palette
    usual = first[0] == _BLACK and all(own.palette == first for own in headers)
    if usual and not _names_colours(scheme):  # Then no picture need be decoded.
        return scheme, {} if all(map(_is_grey, first.values())) else first
    drawn = _attempt(headers, _in_use)
    pixels = sum((counts for _, counts in drawn), Counter[str]())
    background = max(pixels, key=pixels.__getitem__, default=_BLACK)
    shared, conflict = _joined([own for own, _ in drawn])
    # Editors that number the colours themselves often give black the last index.
    if scheme.is_open and scheme.ignored is None and background == _BLACK != shared.get(0, _BLACK):
        conflict = conflict or "the black background is not 0"
    if not conflict and not _names_colours(scheme):
        return scheme, shared
    if not scheme.is_open or (scheme.ignored is not None and not _names_colours(scheme)):
        raise UserError(
            f"the label maps' palettes differ, so their indices are no classes: {conflict}",
            remedy='say which colours each class has, as in data.aliases: {liver: ["#ff0000"]}. '
            f"The colours are {join_some(sorted(pixels), 30)}.",
        )
    log.info("Each colour of the label maps' palettes is a class, whatever its index")
    return _with_colours(scheme, sorted(pixels), background), {}


def read_by_colour(
    path: Path, scheme: LabelScheme, shared: Palette, trust_header: bool
) -> LabelMap:
    """A label map in any format. The indices of a palette become the values of their colours."""
    stored = read_raw(path, as_labels=True, trust_header=trust_header)
    if _names_colours(scheme):
        values = {v: _value_of(colour, scheme, path) for v, colour in stored.colours.items()}
    elif set(stored.colours.values()) <= set(shared.values()):
        first = {colour: value for value, colour in sorted(shared.items(), reverse=True)}
        values = {v: v if shared.get(v) == own else first[own] for v, own in stored.colours.items()}
    else:  # Other colours altogether, as a program's own for its predictions, tell nothing.
        values = {}
    return _renumbered(stored, values, path)


def read_structure(path: Path, trust_header: bool) -> LabelMap:
    """The mask of one structure. In a palette, black is outside it, whatever its index."""
    stored = read_raw(path, as_labels=True, trust_header=trust_header)
    black = next((value for value, colour in stored.colours.items() if colour == _BLACK), 0)
    return _renumbered(stored, {black: 0, 0: black}, path)


def _renumbered(stored: RawVolume, values: Mapping[int, int], path: Path) -> LabelMap:
    labels = as_label_map(stored, path)
    if all(old == new for old, new in values.items()):
        return labels
    table = np.arange(256, dtype=label_type(min(values.values()), max(255, *values.values())))
    table[list(values)] = list(values.values())
    return LabelMap(table[labels.array], labels.geometry)


def _names_colours(scheme: LabelScheme) -> bool:
    names = [*scheme.values, *(alias for own in scheme.aliases.values() for alias in own)]
    return any(re.fullmatch("#[0-9a-fA-F]{6}", name) for name in names)


def _is_grey(colour: str) -> bool:
    """A palette of greys is read as these greys, and not as indices."""
    return colour[1:3] == colour[3:5] == colour[5:]


def _value_of(colour: str, scheme: LabelScheme, path: Path) -> int:
    if (value := scheme.value_of_structure(colour)) is not None:
        return value
    if colour == _BLACK:
        return scheme.values[scheme.background_name][0]
    raise UserError(
        f"the colour {colour} is in no class  {path}",
        remedy=f'give it one, as in data.aliases: {{liver: ["{colour}"]}}.',
    )


def _with_colours(scheme: LabelScheme, colours: Sequence[str], background: str) -> LabelScheme:
    """Black is the background; in pictures with none, the commonest colour is."""
    background = _BLACK if _BLACK in colours else background
    scheme = with_named_classes(scheme, {"all": [own for own in colours if own != background]})
    if background == _BLACK:
        return scheme
    return scheme.with_classes({background: (0,)} | dict(list(scheme.values.items())[1:]))


def _joined(files: Sequence[_File]) -> tuple[Palette, str | None]:
    """One palette for all, and the first way in which a file does not fit it."""
    by_value: dict[int, _File] = {}
    by_colour: dict[str, _File] = {}
    conflict = None
    for own in files:
        for value, colour in own.palette.items():
            one, other = by_value.setdefault(value, own), by_colour.setdefault(colour, own)
            if (theirs := one.palette[value]) != colour:
                conflict = conflict or f"{value} is {theirs} in {one.name}, {colour} in {own.name}"
            elif other.palette.get(value) != colour:
                conflict = conflict or f"{colour} has other indices in {other.name} and {own.name}"
    return {value: own.palette[value] for value, own in by_value.items()}, conflict


def _in_header(file: _File) -> _File:
    return _File(file.name, file.path, read_palette(file.path))


def _in_use(file: _File) -> tuple[_File, Counter[str]]:
    """With the entries that its pixels use, and the pixels of each colour."""
    stored, pixels = read_raw(file.path, as_labels=True), Counter[str]()
    for value, count in count_values(as_label_map(stored, file.path)).items():
        if value in stored.colours:
            pixels[stored.colours[value]] += count
    return _File(file.name, file.path, stored.colours), pixels


def _attempt(files: Sequence[_File], read: Callable[[_File], _Result]) -> list[_Result]:
    """Unreadable files are left for the dataset's check to tell."""
    return list(ErrorCollector(len(files)).attempt(files, read, threads=1))
