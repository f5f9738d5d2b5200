"""The colours and codes of the classes: those of the config, or else those of the labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from segnet.config.schema import Data
from segnet.config.styles import as_code
from segnet.data.case import Case
from segnet.data.dataset import Dataset
from segnet.data.palettes import colours_of
from segnet.io.reading import read_segment_styles
from segnet.io.segments import TISSUE
from segnet.labels.scheme import LabelScheme
from segnet.stored.style import ClassStyle

_Value = TypeVar("_Value")


def class_styles(dataset: Dataset, data: Data) -> dict[str, ClassStyle]:
    """Of those classes that have one."""
    colours = colours_of(dataset.scheme, dataset.reading.palette)
    drawn = {name: ClassStyle(colour=colour) for name, colour in colours.items()}
    found = _in_labels([case.case for case in dataset.cases], dataset.scheme)
    return with_given_styles(drawn | found, dataset.scheme, data)


def with_given_styles(
    styles: Mapping[str, ClassStyle], scheme: LabelScheme, data: Data
) -> dict[str, ClassStyle]:
    changes: dict[str, dict[str, object]] = {}
    for name, colour in data.colours.items():
        changes.setdefault(scheme.named(name, "data.colours"), {})["colour"] = colour
    for name, codes in data.codes.items():
        own = changes.setdefault(scheme.named(name, "data.codes"), {})
        if codes.type:  # The labels' modifier was of another type.
            own["modifier"] = None
        for key, term in codes.model_dump(exclude_none=True).items():
            own[key] = term if key == "rt_type" else as_code(term)
    return dict(styles) | {
        name: styles.get(name, ClassStyle()).model_copy(update=own) for name, own in changes.items()
    }


def _in_labels(cases: Sequence[Case], scheme: LabelScheme) -> dict[str, ClassStyle]:
    by_value: dict[int | None, list[ClassStyle]] = defaultdict(list)
    for case in cases:
        named = read_segment_styles(case.label) if case.label else []
        for name, path in case.structures.items():
            if len(own := read_segment_styles(path)) == 1:
                named = [*named, (name, own[0][1])]
        for name, style in named:
            by_value[scheme.value_of_structure(name)].append(style)
    usual = {name: _usual(by_value[scheme.values[name][0]]) for name in scheme.foreground_names}
    return {name: style for name, style in usual.items() if style != ClassStyle()}


def _usual(styles: Sequence[ClassStyle]) -> ClassStyle:
    """The codes go together. Editors give a new segment that of tissue, which says nothing."""
    codes = (style.model_copy(update={"colour": None, "rt_type": None}) for style in styles)
    telling = (own for own in codes if own.region or (own.type and own.type.value != TISSUE.value))
    rest = {key: _commonest(getattr(own, key) for own in styles) for key in ("colour", "rt_type")}
    return (_commonest(telling) or ClassStyle()).model_copy(update=rest)


def _commonest(values: Iterable[_Value | None]) -> _Value | None:
    counts = Counter(value for value in values if value is not None)
    return max(counts, key=counts.__getitem__, default=None)
