"""The native settings of `data` that only the files can tell: classes, landmarks and axes."""

import logging

import numpy as np

from segnet.cases.case import Case
from segnet.config.schema import Data, NiftyNet
from segnet.errors import UserError, counted, listed
from segnet.niftynet.reference import ClassValues, Lines, Reference, named_classes
from segnet.volumes.formats import is_picture
from segnet.volumes.reading import read_stored
from segnet.volumes.remarks import collecting

log = logging.getLogger(__name__)


def settings_from_files(
    data: Data, settings: NiftyNet, reference: Reference, first: Case
) -> dict[str, object]:
    normalisation = data.normalisation
    histogram = normalisation and normalisation.histogram
    lines = reference.given_lines() if histogram or settings.label_normalisation else {}
    changes = _single_slices(data, first) | {
        "classes": classes_of(data, settings, reference, lines)
    }
    if normalisation and histogram and (found := reference.landmarks(lines, settings.images)):
        log.info(
            "The landmarks of %s come from %s. Remove them there if they are of other scans.",
            *(listed(found), reference.path),
        )
        histogram = histogram.model_copy(update={"reference": found | histogram.reference})
        changes["normalisation"] = normalisation.model_copy(update={"histogram": histogram})
    return changes


def classes_of(
    data: Data, settings: NiftyNet, reference: Reference, lines: Lines
) -> ClassValues | None:
    """None if they are the values that the label maps hold."""
    if data.classes or not (settings.label_normalisation or data.num_classes):
        return data.classes
    if not settings.label_normalisation:
        return named_classes([value] for value in range(data.num_classes or 0))
    classes = reference.classes(lines, next(iter(settings.labels)))
    if classes and data.num_classes not in (None, len(classes)):
        raise UserError(
            f"num_classes is {data.num_classes}, but the label mapping in {reference.path} gives "
            f"{counted(len(classes), 'class')}",
            remedy="correct num_classes, or remove the mapping's two lines if they are stale.",
        )
    if classes:
        log.info("The label mapping comes from %s", reference.path)
    return classes


def _single_slices(data: Data, case: Case) -> dict[str, object]:
    """NiftyNet neither turns nor resamples a single slice, and makes its flat axis the third."""
    channel, path = next(iter(case.images.items()))
    try:
        with collecting():
            grid = read_stored(path, case.series.get(channel)).geometry
    except UserError:  # The survey comes next, and lists it with all other problems.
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
