"""NiftyNet's evaluation tables, with labels by their new numbers.

Distances are in millimetres, or in voxels if no case has a known voxel size.
"""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from segnet.config.schema import NiftyNet
from segnet.data.labels import ReadOptions
from segnet.errors import UserError
from segnet.evaluation.pairs import EvalCase, read_pair
from segnet.evaluation.surfaces import distances, measuring_grid, surface
from segnet.niftynet import metrics
from segnet.runtime.files import write_text
from segnet.runtime.own_files import replacing
from segnet.runtime.parallel import for_each
from segnet.volumes.notices import collect_notices
from segnet.volumes.volume import LabelMap

_BY_SUBJECT, _BY_LABEL = "eval_subject_id_label.csv", "eval_label.csv"
_NUMBERS = r"\d+(,[-+.\deinf]*)+\n"
TABLE_SHAPES = {
    _BY_SUBJECT: rf"subject_id,label,[\w,]+\n([^,\n]*,{_NUMBERS})*",
    _BY_LABEL: rf"label,[\w,]+\n({_NUMBERS})*",
}


def write_niftynet_tables(
    folder: Path, cases: Sequence[EvalCase], reading: ReadOptions, settings: NiftyNet, threads: int
) -> None:
    try:
        names = metrics.columns(settings.evaluations)
    except ValueError as error:
        raise UserError(f"niftynet.evaluations: {error}", remedy="correct the name.") from error
    scheme = reading.scheme
    labels = range(0 if settings.scores_background else 1, len(scheme))

    def work(case: EvalCase) -> tuple[list[list[float]], bool]:
        with collect_notices():  # segnet's own scoring has said it all.
            predicted, reference = map(scheme.to_targets, read_pair(case, case.prediction, reading))
        by_label = _scores(
            predicted, reference, labels, not set(names).isdisjoint(metrics.DISTANCES)
        )
        rows = [[scores[name] for name in names] for scores in by_label]
        return rows, reference.geometry.spacing_known

    scored, is_known = zip(*for_each(cases, work, threads), strict=True)
    found = np.array(scored, float)  # (subjects, labels, metrics)
    if any(is_known):  # One column cannot hold two units.
        found[
            np.ix_(~np.array(is_known), np.arange(len(labels)), np.isin(names, metrics.DISTANCES))
        ] = np.nan
    rows = (
        [case.name, label, *scores]
        for case, own in zip(cases, found.tolist(), strict=True)
        for label, scores in zip(labels, own, strict=True)
    )
    with np.errstate(invalid="ignore"):  # An infinite ratio has no deviation.
        summary = np.hstack([found.mean(axis=0), found.std(axis=0)]).tolist()
    header = ["label", *(f"{kind}_{name}" for kind in ("mean", "stdev") for name in names)]
    means = ([label, *own] for label, own in zip(labels, summary, strict=True))
    with replacing(folder, TABLE_SHAPES) as staged:
        _write(staged / _BY_SUBJECT, ["subject_id", "label", *names], rows)
        _write(staged / _BY_LABEL, header, means)


def _scores(
    predicted: LabelMap, reference: LabelMap, labels: range, with_distances: bool
) -> Iterable[dict[str, float]]:
    """Both hold class indices; a higher one marks an ignored voxel."""
    counted = reference.array < labels.stop
    one, other = (
        np.where(counted, own.array.astype(np.int16) + 1, 0) for own in (predicted, reference)
    )
    boxes = [ndimage.find_objects(own, labels.stop) for own in (one, other)]
    total, grid = np.count_nonzero(counted), measuring_grid(reference.geometry)
    for label in labels:
        box = _round([own[label] for own in boxes])
        found, meant = one[box] == label + 1, other[box] == label + 1
        tp, fp, fn = (np.count_nonzero(m) for m in (found & meant, found & ~meant, meant & ~found))
        scores = metrics.from_counts(int(tp), int(fp), int(fn), int(total - tp - fp - fn))
        lengths = [math.nan] * 3
        if with_distances and found.any() and meant.any():
            apart = distances(surface(found, grid), surface(meant, grid), grid)
            lengths = [apart.pooled.mean(), apart.pooled.max(), apart.hd95]
        yield scores | dict(zip(metrics.DISTANCES, lengths, strict=True))


def _round(boxes: Iterable[tuple[slice, ...] | None]) -> tuple[slice, ...]:
    axes = zip(*filter(None, boxes), strict=True)
    found = tuple(slice(min(s.start for s in own), max(s.stop for s in own)) for own in axes)
    return found or (slice(0),) * 3


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    cells = (["" if isinstance(c, float) and math.isnan(c) else c for c in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([header, *cells])
    write_text(path, text.getvalue())
