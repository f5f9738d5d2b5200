"""The colours and codes of the classes: those of the config, or else those of the labels."""

from collections.abc import Mapping

from segnet.config.schema import Data
from segnet.config.styles import as_code
from segnet.data.dataset import Dataset
from segnet.data.palettes import colours_of
from segnet.labels.scheme import LabelScheme
from segnet.stored.style import ClassStyle


def class_styles(dataset: Dataset, data: Data) -> dict[str, ClassStyle]:
    """Of those classes that have one."""
    colours = colours_of(dataset.scheme, dataset.reading.palette)
    drawn = {name: ClassStyle(colour=colour) for name, colour in colours.items()}
    return with_given_styles(drawn, dataset.scheme, data)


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
