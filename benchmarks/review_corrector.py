"""How much outline is left to redraw, as a simulated person corrects and accepts cases.

From no labels, the person takes one patient after another, paints whatever differs from the true
labels, and accepts, all through the page's own session. Now and then a model trains from the last,
on one thread.

Left to redraw is the added path length: the share of the true outlines, slice by slice and class
by class, that lies further than a tolerance from the predicted outline of that class. It is given
for the next patient, and for the patients of fold 0, whom the person never sees.
"""

import argparse
import itertools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

import segnet
from benchmarks import runs
from benchmarks.arguments import add_cases, add_overrides, cases_of
from benchmarks.measuring import print_header, print_row
from benchmarks.tasks import Cases
from segnet.model.model_dir import ModelDir
from segnet.pipeline.runs import train
from segnet.review import edits
from segnet.review.open_case import OpenCase
from segnet.review.session import Session, open_session
from segnet.review.training_settings import from_last_model

SMOKE = {"task": "promise12", "after": [1, 2], "set": ["training.steps=4"]}
_ONE_THREAD = ("device=cpu", "threads=1")
_TOLERANCES_MM = (2.0, 0.0)
_IDS = map(str, itertools.count())

Labels = NDArray[np.integer[Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cases(parser, ("heart", "promise12", "hippocampus", "neck"))
    parser.add_argument("--time", default="3m", help="CPU time of each training")
    parser.add_argument(
        "--after",
        type=int,
        nargs="+",
        default=[3, 9],
        metavar="N",
        help="train when so many patients are accepted",
    )
    parser.add_argument("--afresh", action="store_true", help="never start from the last model")
    add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases = cases_of(options, scratch)
    held_out = cases.held_out(0)
    patients = _patients(cases, held_out, max(options.after) + 1)
    others = sorted(set(cases.names).difference(*patients))
    classes = {f"class {value}": value for value in cases.task.values}
    data = {"labels": None, "exclude": others, "classes": classes, "validation": 0}
    config = runs.write_config(scratch / "review", cases, data)
    overrides = [*_ONE_THREAD, *options.set]
    print_header(
        "Accepted patients",
        "Steps",
        "Next patient, 2 mm",
        f"{len(held_out)} held-out scans, 2 mm",
        "0 mm",
        "Dice",
    )
    accepted = 0
    with runs.errors_only():
        for count in sorted(set(options.after)):
            with open_session(config, overrides) as session:
                for name in itertools.chain(*patients[accepted:count]):
                    _correct(session, cases, name)
            model, accepted = _train(config, overrides, options), count
            with open_session(config, overrides) as session:
                left = sum(_left_in_page(session, cases, name) for name in patients[count])
            steps = f"{ModelDir(model).card().steps:,}"
            scores = _held_out(model, cases, held_out)
            print_row(count, steps, _shares(np.asarray(left))[0], *scores)


def _patients(cases: Cases, held_out: Iterable[str], count: int) -> list[list[str]]:
    """Drawn by chance, since data sets often number their patients by diagnosis."""
    names = sorted(set(cases.names).difference(held_out))
    groups = [list(own) for _, own in itertools.groupby(names, cases.patient)]
    return [groups[n] for n in np.random.default_rng(0).permutation(len(groups))[:count]]


def _opened(session: Session, name: str) -> OpenCase:
    session.open(name)
    while session.predictions.is_coming(name):
        time.sleep(0.1)
    return session.open(name)


def _truth(cases: Cases, name: str) -> tuple[Labels, sitk.Image]:
    scan = sitk.ReadImage(cases.scan(name))
    labels = sitk.ReadImage(cases.labels(name))
    on_scan = sitk.Resample(labels, scan, sitk.Transform(), sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(on_scan).astype(np.uint8), scan


def _predicted(case: OpenCase) -> Labels:
    """On the scan's own grid."""
    mask = np.zeros(case.view.grid.shape, np.uint8)
    if case.prediction:
        values = np.array([max(own, default=0) for own in case.files.palette.entries])
        case.view.turned(mask)[...] = values[case.prediction.codes]
    return mask


def _correct(session: Session, cases: Cases, name: str) -> None:
    case = _opened(session, name)
    truth, shown = (case.view.turned(own) for own in (_truth(cases, name)[0], _predicted(case)))
    for value in (0, *cases.task.values):
        if len(wrong := np.argwhere((truth == value) & (shown != value))):
            strokes = np.column_stack([wrong, wrong[:, 2] + 1]).ravel().tolist()
            paint = {"axis": 0, "runs": strokes, "value": value or None, "mode": "replace"}
            session.edit(edits.Paint(id=next(_IDS), case=name, kind="paint", **paint))
    seen = case.prediction.id if case.prediction else None
    session.edit(edits.Accept(id=next(_IDS), case=name, kind="accept", slice=None, prediction=seen))


def _train(config: Path, overrides: Sequence[str], options: argparse.Namespace) -> Path:
    """As the page does, but by the CPU's clock, so that other work on the machine costs nothing."""
    model = segnet.load_config(config).model_dir
    settings = [f"training.time={options.time}", *overrides]
    if ModelDir(model).is_finished and not options.afresh:
        settings += from_last_model(segnet.load_config(config, overrides), model)
    loaded = segnet.load_config(config, settings)
    return train(loaded, restart=True, started=time.process_time(), clock=time.process_time)


def _left_in_page(session: Session, cases: Cases, name: str) -> NDArray[np.int64]:
    return _outline_counts(_predicted(_opened(session, name)), *_truth(cases, name))


def _held_out(folder: Path, cases: Cases, names: Iterable[str]) -> list[str]:
    model = segnet.Model.load(folder, [*_ONE_THREAD, "inference.allow_unlike=true"])
    masks = {name: model.predict(cases.scan(name)) for name in names}
    counts = sum(
        _outline_counts(sitk.GetArrayFromImage(mask), *_truth(cases, name))
        for name, mask in masks.items()
    )
    dice = fmean(fmean(cases.dice(name, mask).values()) for name, mask in masks.items())
    return [*_shares(np.asarray(counts)), f"{dice:.3f}"]


def _outline_counts(mask: Labels, truth: Labels, scan: sitk.Image) -> NDArray[np.int64]:
    """The true outlines' pixels, and those that are beyond each tolerance."""
    counts = np.zeros(1 + len(_TOLERANCES_MM), np.int64)
    for predicted, true in zip(mask, truth, strict=True):
        for value in np.unique(true[true > 0]):
            wanted, found = (
                own ^ ndimage.binary_erosion(own) for own in (true == value, predicted == value)
            )
            away_mm = ndimage.distance_transform_edt(~found, scan.GetSpacing()[1::-1])[wanted]
            beyond = (
                (away_mm > mm).sum() if found.any() else len(away_mm) for mm in _TOLERANCES_MM
            )
            counts += [len(away_mm), *beyond]
    return counts


def _shares(counts: NDArray[np.int64]) -> list[str]:
    return [f"{count / counts[0]:.0%}" for count in counts[1:]]
