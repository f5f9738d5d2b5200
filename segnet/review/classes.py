"""The classes of a review: from the config, from the labels, or named in the page."""

import math
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from pydantic import BaseModel

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.data.palettes import colours_of
from segnet.data.reviewed import not_drawn_value, with_named_classes
from segnet.data.styles import with_given_styles
from segnet.errors import UserError
from segnet.io.segments import check_names
from segnet.labels.resolve import as_one_structure, with_valued_classes
from segnet.labels.scheme import IGNORE, LabelScheme, count_values, name_key
from segnet.runtime.parallel import ErrorCollector
from segnet.stored.plan import ModelPlan
from segnet.stored.reviewed import NamedClass, NamedClasses, ReviewedFolder, write_note
from segnet.stored.style import ClassStyle
from segnet.text import join_some, nfc
from segnet.volumes.notices import collect_notices

# None is grey like a scan, or yellow like a model's doubt.
_COLOURS = (
    "#38bdf8", "#ff7a45", "#34d399", "#f472b6", "#a78bfa",
    "#ef4444", "#5c7cfa", "#84cc16", "#e040fb", "#2dd4d4",
)  # fmt: skip
_SAMPLED_CASES = 8
_LONGEST_NAME = 60


class ShownClass(BaseModel):
    name: str
    value: int
    colour: str


class Classes:
    """The page may change them only where neither the config nor any labels say what they are."""

    def __init__(
        self, data: Data, folder: ReviewedFolder, labelled: Sequence[Case], model: ModelPlan | None
    ) -> None:
        # A priority acts when `train` reads a mask. Here it would erase what lies under a class.
        self._data = data.model_copy(update={"priority": ()})
        self._folder, self._lock = folder, threading.Lock()
        self._styles = dict(model.styles) if model else {}
        self._named = folder.classes()
        self.can_change = data.classes is None and bool(self._named or not labelled)
        self._grows = False  # The classes are the label maps' values, and not all maps are read.
        if self.can_change and not self._named and model:
            self._named = tuple(
                NamedClass(name=name, value=values[0], colour=self._colour(name, number))
                for number, (name, values) in enumerate(list(model.classes.items())[1:])
            )
        self.reading = self._as_declared()
        if self.reading.scheme.is_open and labelled:
            self._learn_from(labelled, model)
        check_names(self.scheme.values, "reviewed")

    @property
    def scheme(self) -> LabelScheme:
        return self.reading.scheme

    @property
    def styles(self) -> dict[str, ClassStyle]:
        scheme = self.scheme
        drawn = colours_of(scheme, self.reading.palette)
        styles = {name: ClassStyle(colour=colour) for name, colour in drawn.items()} | self._styles
        if self.can_change:
            styles |= {own.name: ClassStyle(colour=own.colour) for own in self._named}
        if not scheme.is_open:
            styles = with_given_styles(styles, scheme, self._data)
        return {
            name: (own := styles.get(name, ClassStyle())).model_copy(
                update={"colour": own.colour or _COLOURS[number % len(_COLOURS)]}
            )
            for number, name in enumerate(scheme.foreground_names)
        }

    @property
    def values(self) -> list[int]:
        scheme = self.scheme
        return [scheme.values[name][0] for name in scheme.foreground_names]

    def shown(self) -> list[ShownClass]:
        with self._lock:
            return [
                ShownClass(name=name, value=self.scheme.values[name][0], colour=str(style.colour))
                for name, style in self.styles.items()
            ]

    def take_in(self, values: Iterable[int], source: object) -> None:
        """These are in a label map."""
        with self._lock:
            if not (unknown := self.scheme.unknown_values(values)):
                return
            if not self._grows:
                raise UserError(
                    f"value {join_some(unknown)} is in no class of {self.scheme}  {source}",
                    remedy="add each value to data.classes, or correct the label map.",
                )
            more = {str(value): (value,) for value in unknown}
            self.reading = self.reading.with_classes({**self.scheme.values, **more})

    def save(self) -> None:
        """Before the first mask, which has only their names."""
        if self.can_change and self._named:
            write_note(self._folder.classes_file, NamedClasses(classes=self._named))

    def add(self, name: str) -> None:
        with self._lock:
            name = self._checked(name, None)
            taken = {*(own.value for own in self._named), self.scheme.ignored or 0}
            value = min(set(range(1, len(taken) + 2)) - taken)
            colour = _COLOURS[(value - 1) % len(_COLOURS)]
            self._set([*self._freed(name), NamedClass(name=name, value=value, colour=colour)])

    def change(self, value: int, name: str, colour: str) -> None:
        with self._lock:
            name, old = self._checked(name, value), self._with_value(value)
            earlier = [own for own in (*old.earlier_names, old.name) if not _same(own, name)]
            changes = {"name": name, "colour": colour, "earlier_names": tuple(earlier)}
            self._set(_replaced(self._freed(name), value, changes))

    def remove(self, value: int, drawn_in: Collection[str]) -> None:
        with self._lock:
            name = self._with_value(value).name
            if drawn_in:
                raise UserError(
                    f"{name} is drawn in {join_some(drawn_in, 3)}",
                    remedy="erase it there first, or rename it.",
                )
            self._set(_replaced(self._named, value, {"removed": True}))

    def _set(self, named: Sequence[NamedClass]) -> None:
        write_note(self._folder.classes_file, NamedClasses(classes=tuple(named)))
        self._named = tuple(named)
        self.reading = self._as_declared()

    def _freed(self, name: str) -> list[NamedClass]:
        """A removed class gives up its name, and keeps its value."""
        return [
            own.model_copy(update={"name": f"removed {own.value}", "earlier_names": ()})
            if own.removed and any(_same(name, n) for n in (own.name, *own.earlier_names))
            else own
            for own in self._named
        ]

    def _with_value(self, value: int) -> NamedClass:
        self._check_can_change()
        for own in self._named:
            if own.value == value and not own.removed:
                return own
        raise UserError("that class is gone", remedy="reload the page.")

    def _checked(self, name: str, value: int | None) -> str:
        self._check_can_change()
        name = " ".join(nfc(name).split())
        if not 0 < len(name) <= _LONGEST_NAME or "\\" in name or not name.isprintable():
            raise UserError(f"a class's name has 1 to {_LONGEST_NAME} characters, and no backslash")
        if name_key(name) in ("background", IGNORE) or name.removeprefix("-").isdecimal():
            raise UserError(f"'{name}' has a meaning of its own", remedy="choose another name.")
        for own in (own for own in self._named if own.value != value and not own.removed):
            if any(_same(name, other) for other in (own.name, *own.earlier_names)):
                raise UserError(
                    f"'{name}' is or was the name of the class {own.name}",
                    remedy="choose another name.",
                )
        return name

    def _check_can_change(self) -> None:
        if not self.can_change:
            raise UserError(
                "the classes come from the config or from its labels",
                remedy="change them in data.classes, and start review again.",
            )

    def _as_declared(self) -> ReadOptions:
        data = with_named_classes(self._data, self._named)
        return ReadOptions.of(data.model_copy(update={"ignore_label": not_drawn_value(data)}))

    def _colour(self, name: str, number: int) -> str:
        return self._styles.get(name, ClassStyle()).colour or _COLOURS[number % len(_COLOURS)]

    def _learn_from(self, labelled: Sequence[Case], model: ModelPlan | None) -> None:
        """Reading thousands of label maps would hold up the start, so a few stand for all."""
        ignored = self.scheme.ignored
        reading = ReadOptions.of(self._data).with_structures_of(labelled)
        reading = replace(reading, scheme=replace(reading.scheme, ignored=ignored))
        if reading.scheme.is_open:
            self._grows = True
            with collect_notices():  # A case says what is wrong with it when it is opened.
                found = ErrorCollector(len(labelled)).attempt(
                    labelled[:: math.ceil(len(labelled) / _SAMPLED_CASES)],
                    lambda case: set(count_values(read_labels(case, None, reading))),
                    threads=1,
                )
            records = (self._folder.record(case.name) for case in labelled)
            known = [own.covers for own in records if own]
            known += model.classes.values() if model else []
            scheme = as_one_structure(reading.scheme, found)
            scheme = scheme or with_valued_classes(reading.scheme, chain(*found, *known))
            reading = replace(reading, scheme=scheme)
        self.reading = reading


def _same(one: str, other: str) -> bool:
    return name_key(one) == name_key(other)


def _replaced(
    named: Sequence[NamedClass], value: int, changes: Mapping[str, object]
) -> list[NamedClass]:
    return [own.model_copy(update=changes) if own.value == value else own for own in named]
