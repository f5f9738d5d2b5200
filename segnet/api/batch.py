"""Segmenting many cases into a folder: what is done is kept, and no failure stops the rest."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from segnet import ranks
from segnet.cases.case import Case
from segnet.cases.classes import Classes, count_values
from segnet.cases.labels import read_labels
from segnet.cases.problems import Problems
from segnet.cases.scans import looks_like_labels, read_scan
from segnet.config.schema import Data
from segnet.devices import tuned_for
from segnet.errors import UserError, counted, is_out_of_memory, listed
from segnet.evaluation.overlap import Dice, dice_by_class, mean_by_class
from segnet.evaluation.tables import write_csv
from segnet.exchange import gathered, wait_for_all
from segnet.inference.ledger import Note, Source, contents, digest
from segnet.inference.mask_formats import check_mask_format
from segnet.inference.outputs import MaskFolder
from segnet.inference.relay import relay
from segnet.inference.segmenter import Job, Prediction, Segmenter
from segnet.version import __version__
from segnet.volumes.formats import is_picture, mask_extension
from segnet.volumes.volume import LabelMap

log = logging.getLogger(__name__)

_LABEL_KEYS = {"num_classes", "aliases", "priority", "regions", "ignore_label", "trust_headers"}


@dataclass(frozen=True)
class Task:
    case: Case
    model: Segmenter
    mask: Path

    @property
    def scan(self) -> Path:
        return first_file(self.case, self.model)

    @property
    def series(self) -> str | None:
        return self.case.series.get(_first_channel(self.case, self.model))


@dataclass
class Outcome:
    masks: dict[str, Path]
    dice: dict[str, Dice] = field(default_factory=dict)  # Of labelled cases that did not train.
    trained_on: list[str] = field(default_factory=list)


def first_file(case: Case, model: Segmenter) -> Path:
    """The mask gets the grid, and by default the format, of the model's first channel."""
    return case.images.get(_first_channel(case, model), Path())


def _first_channel(case: Case, model: Segmenter) -> str:
    """With one image, its name cannot matter."""
    first = next(iter(model.plan.channels))
    return first if first in case.images else next(iter(case.images), first)


def segment_all(tasks: Sequence[Task], target: MaskFolder, data: Data) -> Outcome:
    """Each rank works on its own cases, and ends up with the scores and problems of all."""
    for suffix in {mask_extension(task.mask) for task in tasks}:
        check_mask_format(suffix, Classes(tasks[0].model.plan.classes))
    target.check([task.mask for task in tasks], (f for task in tasks for f in task.case.files))
    wait_for_all()  # Or a slow rank would find the others' masks in its way.
    stages, device = _Stages(target, data, len(tasks)), tasks[0].model.scorer.device
    log.info("Device: %s", device)
    with tuned_for(device), ranks.own_share(tasks) as share:
        relay(share, stages.read, stages.work, stages.write, lambda ready: ready[0].is_heavy)
    notes: dict[str, Note] = {}
    kept, problems = 0, Problems(len(tasks))
    for theirs, count, found in gathered((stages.notes, stages.kept, stages.problems.found)):
        notes, kept = notes | theirs, kept + count
        problems.found += found
    outcome = Outcome({task.case.name: task.mask for task in tasks if task.case.name in notes})
    outcome.dice = {name: notes[name].dice for name in outcome.masks if notes[name].dice}
    outcome.trained_on = [name for name in outcome.masks if notes[name].trained_on]
    if notes:
        table = target.write_volumes(write_csv) if ranks.is_first() else None
        _report(outcome, kept, target.folder, table)
    problems.refuse()
    return outcome


class _Stages:
    """Each runs in a thread of its own."""

    def __init__(self, target: MaskFolder, data: Data, total: int) -> None:
        self._target, self._data = target, data
        self.problems = Problems(total)
        self.notes: dict[str, Note] = {}
        self.kept = 0

    def read(self, task: Task) -> tuple[Job, Note] | None:
        case, model = task.case, task.model
        with self._attempt(case):
            if case.problem:
                raise case.problem
            source, recipe = Source.of(case), self._recipe(task)
            check_mask_format(mask_extension(task.mask), Classes(model.plan.classes), task.scan)
            if note := self._target.done(task.mask, source, recipe):
                self.kept += 1
                self._finish(task, note, "  (done before)")
                return None
            self._target.check_replaceable(task.mask, source)
            scan = read_scan(case, model.plan.channels)
            grid, views = scan.geometry, model.views(scan)
            doubts = model.doubts(views)
            if looks_like_labels(scan):
                doubts = ["has so few different values that it may be a label map."]
            del scan
            trained_on = model.trained_on(views)
            note = Note(
                case=case.name, source=source, recipe=recipe, trained_on=trained_on, doubts=doubts
            )
            return model.prepare(grid, views), note
        return None

    def work(self, task: Task, ready: tuple[Job, Note]) -> tuple[Prediction, Note] | None:
        with self._attempt(task.case):
            folder = self._target.folder if self._target.probabilities else None
            return task.model.run(ready[0], folder), ready[1]
        return None

    def write(self, task: Task, result: tuple[Prediction, Note]) -> None:
        prediction, note = result
        mask, values = prediction.mask, list(task.model.plan.classes.items())
        with self._attempt(task.case):
            counts, grid = count_values(mask), mask.geometry
            note.voxels = {name: counts.get(own[0], 0) for name, own in values[1:]}
            if not (grid.planar or is_picture(task.scan)):  # These have no thickness.
                note.voxel_ml = abs(float(np.linalg.det(grid.affine))) / 1000
            if task.case.label_files and not note.trained_on:
                note.dice = self._dice(task, mask, note)
            self._target.write(prediction, task.mask, task.scan, task.series, note)
            self._finish(task, note)

    def _finish(self, task: Task, note: Note, remark: str = "") -> None:
        self.notes[task.case.name] = note
        for doubt in note.doubts:
            log.warning("%s %s", task.case.name, doubt)
        log.info(
            "  %s%s%s", task.mask.name, f"  Dice {_spelt(note.dice)}" if note.dice else "", remark
        )

    def _recipe(self, task: Task) -> str:
        """The note holds the Dice, so it depends on the labels too."""
        labels = task.case.label_files
        try:
            scoring: object = labels and (
                contents(labels),
                self._data.model_dump(include=_LABEL_KEYS),
            )
        except UserError as error:  # It is said in place of the Dice.
            scoring = error.what
        return digest([__version__, task.model.recipe, self._target.kind, scoring])

    def _dice(self, task: Task, mask: LabelMap, note: Note) -> Dice:
        data = self._data.model_copy(update={"classes": task.model.plan.classes})
        classes = Classes(task.model.plan.classes, data.ignore_label).with_regions(data.regions)
        try:
            return dice_by_class(mask, read_labels(task.case, mask.geometry, data), classes)
        except UserError as error:
            note.doubts.append(f"has its mask, but no Dice: {error.what}")
            return {}

    @contextmanager
    def _attempt(self, case: Case) -> Iterator[None]:
        with self.problems.catching(case.name):
            try:
                yield
            except Exception as error:
                if isinstance(error, UserError):
                    log.info("  %s has no new mask: %s", case.name, error.what)
                elif is_out_of_memory(error):
                    log.info("  %s has no new mask: there is not enough memory", case.name)
                    raise UserError(
                        "there is not enough memory for it",
                        remedy="crop it, or use a smaller inference.window_voxels, fewer models, "
                        "or a device with more memory.",
                    ) from error
                raise


def _report(outcome: Outcome, kept: int, folder: Path, table: Path | None) -> None:
    if outcome.trained_on:
        scans = counted(len(outcome.masks), "scan")
        log.warning(
            "the model trained on %d of these %s, so their masks look better than those of new "
            "scans will: %s",
            *(len(outcome.trained_on), scans, listed(outcome.trained_on)),
        )
    if outcome.dice:
        held_out = counted(len(outcome.dice), "held-out case")
        log.info("Mean Dice on %s: %s", held_out, _spelt(mean_by_class(outcome.dice)))
    if kept:
        log.info("Skipped %s whose mask was done; --overwrite does all anew", counted(kept, "scan"))
    log.info(
        "The masks are in %s%s", folder, f", and their volumes in {table.name}" if table else ""
    )


def _spelt(dice: Mapping[str, float]) -> str:
    named = len(dice) > 1 or next(iter(dice)) != "1"
    return ", ".join(f"{score:.3f}" + (f" ({name})" * named) for name, score in dice.items())
