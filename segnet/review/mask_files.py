"""From label files to the codes of a view, and back."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segnet.data.case import Case
from segnet.data.labels import read_labels
from segnet.data.not_drawn import classes_not_drawn
from segnet.io.reading import read_segment_names, read_segmentation
from segnet.io.writing import Legend, write_mask
from segnet.labels.scheme import IGNORE
from segnet.review.classes import Classes
from segnet.review.palette import BACKGROUND, NOT_DRAWN, Codes, Palette, Runs, Values, looked_up
from segnet.review.view import ScanView
from segnet.stored.reviewed import SUFFIX
from segnet.stored.style import ClassStyle
from segnet.volumes.volume import LabelMap, label_type

_NOT_DRAWN_STYLE = ClassStyle(colour="#404040")


@dataclass(frozen=True)
class MaskFiles:
    case: Case
    view: ScanView
    classes: Classes
    palette: Palette

    def read_labels(self, case: Case) -> tuple[Codes, tuple[int, ...]]:
        """With the values of the classes that they tell of."""
        runs, held = self._as_the_page_saves(case) or self._in_any_form(case)
        values = {value for own in held.values() for value in own}
        self.classes.take_in(values, case.label_files[0])
        scheme = self.classes.scheme
        first = {value: own[0] for own in scheme.values.values() for value in own}
        nothing = scheme.values[scheme.background_name][0]
        table = [
            NOT_DRAWN
            if own == (scheme.ignored,)
            else self.palette.code({first.get(value, value) for value in own} - {nothing})
            for own in held.values()
        ]
        numbers = np.array(table, np.uint16)[np.searchsorted(list(held), runs.numbers)]
        untold = classes_not_drawn(case, values, scheme)
        covers = (scheme.values[name][0] for name in scheme.foreground_names if name not in untold)
        return replace(runs, numbers=numbers).array(self.view.shape), tuple(covers)

    def _in_any_form(self, case: Case) -> tuple[Runs, dict[int, Values]]:
        """With the values that each number stands for."""
        labels = read_labels(case, self.view.grid, self.classes.reading)
        runs = Runs.of(self.view.turned(labels.array))
        return runs, {number: labels.overlaps.get(number, (number,)) for number in runs.distinct()}

    def _as_the_page_saves(self, case: Case) -> tuple[Runs, dict[int, Values]] | None:
        """The same for one layer of known segments on the scan's grid, and several times faster."""
        if not case.label or not case.label.name.endswith(SUFFIX):
            return None
        if not read_segment_names(case.label):
            return None
        stored, segments = read_segmentation(case.label)
        if len(stored.array) > 1 or not stored.geometry.matches(self.view.grid):
            return None
        runs, scheme = Runs.of(self.view.turned(stored.array[0])), self.classes.scheme
        names = {0: "background"} | {own.value: own.name for own in segments}
        found = {n: scheme.value_of_structure(names.get(n, "")) for n in runs.distinct()}
        held = {number: (value,) for number, value in found.items() if value is not None}
        return (runs, {**held}) if len(held) == len(found) else None

    def read_prediction(self, path: Path) -> Codes | None:
        """Its background is left as 0, which takes no memory. None if it is of another grid."""
        stored, segments = read_segmentation(path)
        if not stored.geometry.matches(self.view.grid):
            return None
        scheme, codes = self.classes.scheme, None
        for number, layer in enumerate(stored.array):
            table = np.zeros(int(layer.max()) + 1, np.uint16)
            for segment in (own for own in segments if own.layer == number):
                # A model may know a class by its value alone, or one that the page lacks.
                value = scheme.value_of_structure(segment.name)
                if value in self.classes.values and (segment.value or 0) < len(table):
                    table[segment.value] = self.palette.code([value])
            own = looked_up(self.view.turned(layer), table)
            codes = own if codes is None else self._joined(codes, own)
        return codes

    def _joined(self, codes: Codes, layer: Codes) -> Codes:
        for code in set(Runs.of(layer).distinct()) - {NOT_DRAWN}:
            inside = layer == code
            codes[inside] = self.palette.changed(codes[inside], add=self.palette.entries[code])
        return codes

    def as_labels(self, codes: Codes, held: Collection[int]) -> LabelMap:
        """A copy on the scan's own grid. `held` are the codes that it has."""
        scheme = self.classes.scheme
        nothing, ignored = scheme.values[scheme.background_name][0], scheme.ignored or 0
        known = {ignored, *self.classes.values}
        free = (
            n for n in range(1, 2**16) if n not in {*known, *scheme.values[scheme.background_name]}
        )
        numbers = {NOT_DRAWN: ignored, BACKGROUND: nothing}
        overlaps: dict[int, Values] = {}
        for code in sorted(set(held) - set(numbers)):
            values = tuple(value for value in self.palette.entries[code] if value in known)
            numbers[code] = next(free) if len(values) > 1 else (*values, nothing)[0]
            overlaps |= {numbers[code]: values} if len(values) > 1 else {}
        used = [numbers[code] for code in held]
        table = np.zeros(max(held) + 1, kind := label_type(min(used), max(used)))
        table[list(held)] = used
        array = np.empty(self.view.grid.shape, kind)
        self.view.turned(array)[...] = looked_up(codes, table)
        return LabelMap(array, self.view.grid, overlaps)

    def write(self, labels: LabelMap, covers: Collection[int], path: Path) -> None:
        """A class that it does not cover gets no segment, and so counts as not drawn."""
        scheme, styles = self.classes.scheme, self.classes.styles
        classes = {
            name: own[:1]
            for name, own in scheme.values.items()
            if own[0] in covers or name == scheme.background_name
        }
        if scheme.ignored is not None and labels.inside([scheme.ignored]).any():
            classes[IGNORE], styles[IGNORE] = (scheme.ignored,), _NOT_DRAWN_STYLE
        legend = Legend({name: own for name, own in styles.items() if name in classes})
        channel, scan = next(iter(self.case.images.items()))
        write_mask(labels, path, classes, scan, self.case.series.get(channel), legend)
