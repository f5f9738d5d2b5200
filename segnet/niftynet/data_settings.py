"""The native settings of `data` that only the files can tell: classes, landmarks and axes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segnet.config.schema import Data, NiftyNet
from segnet.data.case import Case
from segnet.data.labels import ReadOptions
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.reading import read_label_map, read_raw
from segnet.labels.resolve import with_valued_classes
from segnet.labels.scheme import count_values
from segnet.niftynet.histogram_file import ClassValues, HistogramFile, Lines, named_classes
from segnet.runtime.parallel import for_each
from segnet.text import join_some, plural
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


def settings_from_files(
    data: Data, settings: NiftyNet, histogram_file: HistogramFile, first: Case
) -> dict[str, object]:
    normalisation = data.normalisation
    histogram = normalisation and normalisation.histogram
    lines = histogram_file.given_lines() if histogram or settings.label_normalisation else {}
    changes = _single_slices(data, first) | {
        "classes": classes_of(data, settings, histogram_file, lines)
    }
    if normalisation and histogram and (found := histogram_file.landmarks(lines, settings.images)):
        log.info(
            "The landmarks of %s come from %s. Remove them there if they are of other scans.",
            join_some(found),
            histogram_file.path,
        )
        histogram = histogram.model_copy(update={"reference": found | histogram.reference})
        changes["normalisation"] = normalisation.model_copy(update={"histogram": histogram})
    return changes


def classes_of(
    data: Data, settings: NiftyNet, histogram_file: HistogramFile, lines: Lines
) -> ClassValues | None:
    """None if they are the values that the label maps hold."""
    if data.classes or not (settings.label_normalisation or data.num_classes):
        return data.classes
    if not settings.label_normalisation:
        return named_classes([value] for value in range(data.num_classes or 0))
    classes = histogram_file.classes(lines, next(iter(settings.labels)))
    if classes and data.num_classes not in (None, len(classes)):
        raise UserError(
            f"num_classes is {data.num_classes}, but the label mapping in {histogram_file.path} "
            f"gives "
            f"{plural(len(classes), 'class')}",
            remedy="correct num_classes, or remove the mapping's two lines if they are stale.",
        )
    if classes:
        log.info("The label mapping comes from %s", histogram_file.path)
    return classes


def reading_for_scoring(
    data: Data, settings: NiftyNet, histogram_file: HistogramFile, cases: Sequence[Case]
) -> ReadOptions:
    """With the classes of the label mapping, or else with the values that the label maps hold."""
    reading = ReadOptions.of(data)
    lines = histogram_file.lines() if settings.label_normalisation else {}
    if classes := classes_of(data, settings, histogram_file, lines):
        return reading.with_classes(classes)
    found = for_each(
        cases, lambda case: count_values(read_label_map(case.label_files[0], trust_header=False)), 1
    )
    scheme = with_valued_classes(reading.scheme, (value for own in found for value in own))
    if data.num_classes not in (None, len(scheme)):
        raise UserError(
            f"{histogram_file.path} has no label mapping, and the label maps hold "
            f"{plural(len(scheme), 'value')} where num_classes is {data.num_classes}: "
            f"{join_some(own[0] for own in scheme.values.values())}",
            remedy="use the histogram_ref_file of the training, or correct num_classes.",
        )
    return replace(reading, scheme=scheme)


def _single_slices(data: Data, case: Case) -> dict[str, object]:
    """NiftyNet neither turns nor resamples a single slice, and makes its flat axis the third."""
    channel, path = next(iter(case.images.items()))
    try:
        with collect_notices():
            grid = read_raw(path, case.series.get(channel)).geometry
    except UserError:  # The dataset's check comes next, and lists it with all other problems.
        return {}
    if 1 not in grid.size:
        return {}
    if (data.orientation, data.spacing_mm) != ("file", "file"):
        log.info("The scans are single slices, on which axcodes and pixdim have no effect")
    order = [1, 0, 2] if is_picture(path) else [0, 1, 2]
    if grid.size[2] != 1:
        flat = grid.size.index(1)
        order[flat], order[2] = 2, flat
    columns = grid.axes.T[order]
    nearest = np.abs(columns).argmax(axis=1)
    code = "".join(
        ("RL", "AP", "IS")[n][int(c[n] > 0)] for n, c in zip(nearest, columns, strict=True)
    )
    as_stored = order == [0, 1, 2] or len(set(nearest)) < 3
    return {"orientation": "file" if as_stored else code, "spacing_mm": "file"}
