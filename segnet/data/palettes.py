"""Label pictures in colour, or with a palette: a colour is the same class in every file.

Where palettes agree on the indices, these are the label values. Otherwise each colour becomes a
class that is named after it, such as `#ff0000`, unless the config gives it to one.
"""

import itertools
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segnet.config.colour_classes import is_colour
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.raw import RawVolume
from segnet.io.reading import palette_key, read_raw
from segnet.io.values import as_label_map, check_drawn
from segnet.labels.resolve import with_named_classes
from segnet.labels.scheme import LabelScheme, count_values, name_key
from segnet.runtime.parallel import ErrorCollector
from segnet.text import join_some
from segnet.volumes.notices import collect_notices
from segnet.volumes.volume import LabelMap, label_type

log = logging.getLogger(__name__)

Palette = Mapping[int, str]  # The colour of each value, as #rrggbb.
_BLACK = "#000000"
_HUES = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


@dataclass(frozen=True)
class _File:
    name: str  # Of its case.
    path: Path
    palette: Palette
    by_colour: bool = False  # It has colours, and no indices.
    key: bytes = b""  # Of its whole palette.


def resolve_palettes(scheme: LabelScheme, files: Mapping[str, Path]) -> tuple[LabelScheme, Palette]:
    """The palette on which these cases' label maps agree; or else a scheme that names colours."""
    if _names_colours(scheme) and not scheme.is_open:
        return scheme, {}
    drawn = [own for own in _attempt(files) if own[0].palette]
    if not drawn:
        return scheme, {}
    pixels = sum((counts for _, counts in drawn), Counter[str]())
    background = max(pixels, key=pixels.__getitem__, default=_BLACK)
    shared, conflict = _joined([own for own, _ in drawn])
    if len({own.key for own, _ in drawn}) == 1:  # One palette may give two classes one colour.
        conflict = None
    if plain := next((own for own, _ in drawn if own.by_colour), None):
        conflict = f"{plain.name} is in colour, with no palette"
    # Editors that number the colours themselves often give black the last index.
    if scheme.is_open and scheme.ignored is None and background == _BLACK != shared.get(0, _BLACK):
        conflict = conflict or "the black background is not 0"
    if not conflict and not _names_colours(scheme):
        return scheme, shared
    if not scheme.is_open or (scheme.ignored is not None and not _names_colours(scheme)):
        raise UserError(
            f"the label maps' colours are their classes, and no values are: {conflict}",
            remedy='say which colours each class has, as in data.classes: {liver: "#ff0000"}. '
            f"The colours are {join_some(sorted(pixels), 30)}.",
        )
    log.info("Each colour of the label maps is a class")
    return _with_colours(scheme, sorted(pixels), background), {}


def read_by_colour(
    path: Path, scheme: LabelScheme, shared: Palette, trust_header: bool
) -> LabelMap:
    """A label map in any format. A picture's colours become the values of their classes."""
    stored = read_raw(path, as_labels=True, trust_header=trust_header)
    if _names_colours(scheme):
        values = _values_of_colours(stored, scheme, path)
    elif set(stored.colours.values()) <= set(shared.values()):
        first = {colour: value for value, colour in sorted(shared.items(), reverse=True)}
        values = {v: v if shared.get(v) == own else first[own] for v, own in stored.colours.items()}
    elif stored.by_colour:
        raise _in_no_class(stored, set(stored.colours.values()) - {_BLACK, *shared.values()}, path)
    else:  # Other colours altogether, as a program's own for its predictions, tell nothing.
        values = {}
    return _renumbered(stored, values, path)


def read_structure(path: Path, trust_header: bool) -> LabelMap:
    """The mask of one structure. Black is outside it; in colour with no black, the commonest is."""
    stored = read_raw(path, as_labels=True, trust_header=trust_header)
    ground = int(np.bincount(stored.array.ravel()).argmax()) if stored.by_colour else 0
    ground = next((value for value, colour in stored.colours.items() if colour == _BLACK), ground)
    return _renumbered(stored, {ground: 0, 0: ground}, path)


def colours_of(scheme: LabelScheme, shared: Palette) -> dict[str, str]:
    """The colour in which each class was drawn, for those that were."""
    aliases = {name_key(name): own for name, own in scheme.aliases.items()}
    palette = {} if all(map(_is_grey, shared.values())) else shared
    colours = {}
    for name, values in scheme.values.items():
        spellings = (name, *aliases.get(name_key(name), ()), palette.get(values[0], ""))
        if colour := next(filter(is_colour, spellings), None):
            colours[name] = colour.lower()
    return colours


def classes_by_colour(scheme: LabelScheme) -> dict[str, str]:
    """For a new config: a plain name for each class that is named after its colour."""
    classes = {"background": scheme.background_name} if is_colour(scheme.background_name) else {}
    for colour in filter(is_colour, scheme.foreground_names):
        levels = bytes.fromhex(colour[1:])
        hue = _HUES[sum(2**n for n, level in enumerate(levels) if level > max(levels) / 2)]
        names = (f"{hue}_{n}" if n > 1 else hue for n in itertools.count(1))
        classes[next(name for name in names if name not in classes)] = colour
    return classes


def _renumbered(stored: RawVolume, values: Mapping[int, int], path: Path) -> LabelMap:
    labels = as_label_map(stored, path)
    if all(old == new for old, new in values.items()):
        return labels
    table = np.arange(256, dtype=label_type(min(values.values()), max(255, *values.values())))
    table[list(values)] = list(values.values())
    return LabelMap(table[labels.array], labels.geometry)


def _names_colours(scheme: LabelScheme) -> bool:
    names = [*scheme.values, *(alias for own in scheme.aliases.values() for alias in own)]
    return any(map(is_colour, names))


def _is_grey(colour: str) -> bool:
    """A palette of greys is read as these greys, and not as indices."""
    return colour[1:3] == colour[3:5] == colour[5:]


def _values_of_colours(stored: RawVolume, scheme: LabelScheme, path: Path) -> dict[int, int]:
    """A grey picture holds label values, but for those greys that the classes name."""
    if not stored.colours:
        is_grey = is_picture(path) and stored.array.dtype == np.uint8
        greys = np.unique(stored.array).tolist() if is_grey else []
        named = {v: scheme.value_of_structure("#" + f"{v:02x}" * 3) for v in greys if v}
        return {grey: value for grey, value in named.items() if value is not None}
    values, unknown = {}, set()
    for old, colour in stored.colours.items():
        if (value := scheme.value_of_structure(colour)) is not None:
            values[old] = value
        elif colour == _BLACK:
            values[old] = scheme.values[scheme.background_name][0]
        else:
            unknown.add(colour)
    if unknown:
        raise _in_no_class(stored, unknown, path)
    return values


def _in_no_class(stored: RawVolume, colours: Collection[str], path: Path) -> UserError:
    if stored.by_colour:
        check_drawn(as_label_map(stored, path), path)  # Smoothed edges are the likelier cause.
    colours = sorted(colours) or [_BLACK]
    return UserError(
        f"the colour {join_some(colours)} is in no class  {path}",
        remedy=f'give each a class, as in data.classes: {{liver: "{colours[0]}"}}.',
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


def _in_use(file: _File) -> tuple[_File, Counter[str]]:
    """The colours that its pixels use, and the pixels of each."""
    pixels = Counter[str]()
    if (key := palette_key(file.path)) is None:
        return file, pixels
    with collect_notices():
        stored = read_raw(file.path, as_labels=True)
        labels = as_label_map(stored, file.path)
        if stored.by_colour:
            check_drawn(labels, file.path)
    for value, count in count_values(labels).items():
        if value in stored.colours:
            pixels[stored.colours[value]] += count
    return _File(file.name, file.path, stored.colours, stored.by_colour, key), pixels


def _attempt(cases: Mapping[str, Path]) -> list[tuple[_File, Counter[str]]]:
    """Unreadable files, and all that is odd, are left for the dataset's check to tell."""
    files = [_File(name, path, {}) for name, path in cases.items()]
    return list(ErrorCollector(len(files)).attempt(files, _in_use, threads=1))
