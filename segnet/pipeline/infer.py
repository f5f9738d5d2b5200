"""`infer`, stage by stage. What is done is kept, and no scan's failure stops the rest."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from segnet.config.schema import Settings
from segnet.data.case import Case
from segnet.data.find import cases_of_call, with_series
from segnet.data.labels import ReadOptions
from segnet.data.load import read_scan, stack_channels
from segnet.errors import UserError, is_out_of_memory, stage
from segnet.evaluation.metrics import Dice, dice_by_class, mean_by_class
from segnet.evaluation.pairs import read_pair
from segnet.inference.predictor import Ensemble, Prediction, PreprocessedScan
from segnet.inference.store import PredictionStore, identity_of
from segnet.io import itk
from segnet.io.formats import default_mask_extension, is_picture, mask_extension
from segnet.io.reading import read_image
from segnet.io.writing import check_mask_format
from segnet.labels.scheme import count_values
from segnet.pipeline.models import open_ensemble, open_predictor
from segnet.project import Project
from segnet.runtime import ranks
from segnet.runtime.devices import tuned_for
from segnet.runtime.distributed import all_gather, barrier
from segnet.runtime.files import digest
from segnet.runtime.parallel import ErrorCollector, for_each, run_pipelined
from segnet.stored.masks import MaskRecord
from segnet.text import join_some, plural
from segnet.version import __version__
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseJob:
    case: Case
    ensemble: Ensemble
    folder: Path
    stem: str
    suffix: str | None  # None for the scan's own format.

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def channel(self) -> str:
        """The mask gets the grid of the model's first. With one image, its name cannot matter."""
        first = next(iter(self.ensemble.plan.channels))
        return first if first in self.case.images else next(iter(self.case.images), first)

    @property
    def scan(self) -> Path:
        return self.case.images.get(self.channel, Path())

    @property
    def mask(self) -> Path:
        scan, stem = self.scan, self.stem
        suffix = self.suffix or default_mask_extension(scan)
        return self.folder / (
            (stem[: -len(suffix)] if stem.lower().endswith(suffix) else stem) + suffix
        )


@dataclass(frozen=True)
class Outcome:
    done: list[tuple[CaseJob, MaskRecord]]
    kept: int  # Of these, the masks that were done before.
    problems: ErrorCollector

    @property
    def masks(self) -> dict[str, Path]:
        return {job.name: job.mask for job, _ in self.done}


@stage("segmenting", run_started=True)
def infer_project(
    project: Project,
    subset: str | None = None,
    folder: Path | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
) -> dict[str, Path]:
    """The cases of a config. Returns the masks by case."""
    # 1. Open the models.
    project.check_trained()
    predictors = [(run.run_dir, [open_predictor(run.run_dir, run.config)]) for run in project.runs]
    ensemble = Ensemble.of_models(predictors)
    reading = ReadOptions.of(project.config.data).with_classes(ensemble.plan.classes)
    reading.scheme.check_regions()

    # 2. List the cases and their masks. A validation case goes to the fold that held it out.
    subset, cases = project.cases_to_infer(subset)
    log.info("Segmenting %s cases (%d)", subset if subset == "all" else f"the {subset}", len(cases))
    if project.folds:
        log.info("Each validation case by its own fold, and any other by all %d", len(predictors))
    alone = [Ensemble(own) for _, own in predictors]
    own = {} if subset == "test" else {name: alone[n] for name, n in project.held_out().items()}
    folder, suffix = folder or project.mask_folder(subset), project.mask_suffix(suffix)
    jobs = [
        CaseJob(case, own.get(case.name, ensemble), folder, project.mask_stem(case), suffix)
        for case in cases
    ]

    store = project.open_store(folder, suffix, overwrite)
    outcome = segment(jobs, store)  # Stages 3 to 6.
    if ranks.is_main():
        score(project, outcome, reading)  # 7
    summarise(outcome, store)  # 8
    if ranks.is_main():
        project.record_inference(folder, outcome.masks)
    return outcome.masks


@stage("segmenting", run_started=True)
def infer_scans(
    models: Sequence[Path],
    settings: Settings,
    inputs: Sequence[Path],
    patterns: Sequence[str],
    folder: Path,
    suffix: str | None,
    overwrite: bool,
) -> dict[str, Path]:
    """Any scans: the same stages, with no labels to score against."""
    ensemble = open_ensemble(models, settings)  # 1
    cases = cases_of_call(inputs, patterns, ensemble.plan.channels)  # 2
    cases = with_series(cases, settings.data.series)
    log.info("Segmenting %s", plural(len(cases), "scan"))
    jobs = [CaseJob(case, ensemble, folder, case.name, suffix) for case in cases]
    store = PredictionStore(folder, overwrite, settings.inference.probabilities)
    outcome = segment(jobs, store)  # Stages 3 to 6.
    summarise(outcome, store)  # 8
    return outcome.masks


def predict(
    ensemble: Ensemble, images: Mapping[str, Path | sitk.Image], name: object
) -> sitk.Image:
    """Stages 4 and 5 alone, for `Model.predict`."""
    parts = {
        channel: read_image(own) if isinstance(own, Path) else itk.to_image(own, "the image")
        for channel, own in images.items()
    }
    scan = ensemble.preprocess(stack_channels(parts, ensemble.plan.channels))
    del parts
    for warning in scan.warnings:
        log.warning("%s %s", name, warning)
    return itk.from_label_map(ensemble.run(scan).mask)


def segment(jobs: Sequence[CaseJob], store: PredictionStore) -> Outcome:
    """Each rank works on its own cases, and ends up with the records and problems of all."""
    for suffix in {mask_extension(job.mask) for job in jobs}:
        check_mask_format(suffix, jobs[0].ensemble.scheme.values)
    store.check([job.mask for job in jobs], (file for job in jobs for file in job.case.files))
    barrier()  # Or a slow rank would find the others' masks in its way.
    stages, device = _CaseStages(store, len(jobs)), jobs[0].ensemble.device
    log.info("Device: %s", device)
    with tuned_for(device), ranks.own_share(jobs) as share:
        run_pipelined(share, stages.read, stages.predict, stages.write, lambda own: own[0].is_heavy)
    records: dict[str, MaskRecord] = {}
    kept, problems = 0, ErrorCollector(len(jobs))
    for theirs, count, found in all_gather((stages.records, stages.kept, stages.problems.found)):
        records, kept = records | theirs, kept + count
        problems.found += found
    return Outcome(
        [(job, records[job.name]) for job in jobs if job.name in records], kept, problems
    )


class _CaseStages:
    """Reading, predicting and writing each run in a thread of their own."""

    def __init__(self, store: PredictionStore, total: int) -> None:
        self._store = store
        self.problems = ErrorCollector(total)
        self.records: dict[str, MaskRecord] = {}
        self.kept = 0

    def read(self, job: CaseJob) -> tuple[PreprocessedScan, MaskRecord] | None:
        case, ensemble = job.case, job.ensemble
        with self._attempt(job):
            if case.problem:
                raise case.problem
            # 3. Ask the store: skip, refuse, or go on.
            identity, settings = (
                identity_of(case),
                digest([__version__, ensemble.settings, self._store.kind]),
            )
            series = case.series.get(job.channel)
            check_mask_format(mask_extension(job.mask), ensemble.scheme.values, job.scan, series)
            if record := self._store.done(job.mask, identity, settings):
                self.kept += 1
                self._finish(job, record, "  (done before)")
                return None
            self._store.check_replaceable(job.mask, identity)
            # 4. Read and preprocess, and compare with the training scans.
            scan = ensemble.preprocess(read_scan(case, ensemble.plan.channels))
            return scan, MaskRecord(
                case=case.name,
                scan=identity,
                settings=settings,
                weights=ensemble.weights_checksums,
                trained_on=scan.trained_on,
                warnings=list(scan.warnings),
            )
        return None

    def predict(
        self, job: CaseJob, ready: tuple[PreprocessedScan, MaskRecord]
    ) -> tuple[Prediction, MaskRecord] | None:
        """5. Sliding windows, back to the scan's grid, decoding, and post-processing."""
        scan, record = ready
        with self._attempt(job):
            spool_in = self._store.folder if self._store.probabilities else None
            return job.ensemble.run(scan, spool_in), record
        return None

    def write(self, job: CaseJob, result: tuple[Prediction, MaskRecord]) -> None:
        """6. Write, verify and record."""
        prediction, record = result
        scheme, grid = prediction.scheme, prediction.mask.geometry
        with self._attempt(job):
            counts = count_values(prediction.mask)
            record.voxels = {n: counts.get(scheme.values[n][0], 0) for n in scheme.foreground_names}
            if not (grid.planar or is_picture(job.scan)):  # These have no thickness.
                record.voxel_ml = abs(float(np.linalg.det(grid.affine))) / 1000
            self._store.write(
                prediction, job.mask, job.scan, job.case.series.get(job.channel), record
            )
            self._finish(job, record)

    def _finish(self, job: CaseJob, record: MaskRecord, remark: str = "") -> None:
        self.records[job.name] = record
        for warning in record.warnings:
            log.warning("%s %s", job.name, warning)
        log.info("  %s%s", job.mask.name, remark)

    @contextmanager
    def _attempt(self, job: CaseJob) -> Iterator[None]:
        with self.problems.catching(job.name):
            try:
                yield
            except Exception as error:
                if isinstance(error, UserError):
                    log.info("  %s has no new mask: %s", job.name, error.what)
                elif is_out_of_memory(error):
                    log.info("  %s has no new mask: there is not enough memory", job.name)
                    raise UserError(
                        "there is not enough memory for it",
                        remedy="crop it, or use a smaller inference.window_voxels, fewer models, "
                        "or a device with more memory.",
                    ) from error
                raise


def score(project: Project, outcome: Outcome, reading: ReadOptions) -> None:
    """Stage 7: the Dice of the written masks, for labelled cases that did not train."""

    def dice_of(job: CaseJob) -> Dice:
        try:
            with collect_notices():  # It is for `evaluate` to say what is odd.
                pair = project.own_mask(job.case, job.mask, reading.scheme)
                return dice_by_class(*read_pair(pair, job.mask, reading), reading.scheme)
        except UserError as error:
            log.warning("%s has its mask, but no Dice: %s", job.name, error.what)
            return {}

    jobs = [job for job, record in outcome.done if job.case.label_files and not record.trained_on]
    pairs = zip(jobs, for_each(jobs, dice_of, project.threads), strict=True)
    if scores := {job.name: dice for job, dice in pairs if dice}:
        for name, dice in scores.items():
            log.info("  %s  Dice %s", name, _spelt(dice))
        held_out = plural(len(scores), "held-out case")
        log.info("Mean Dice on %s: %s", held_out, _spelt(mean_by_class(scores)))


def summarise(outcome: Outcome, store: PredictionStore) -> None:
    """Stage 8: volumes.csv, and then the scans that failed."""
    if trained_on := [job.name for job, record in outcome.done if record.trained_on]:
        log.warning(
            "the model trained on %d of these %s, so their masks look better than those of new "
            "scans will: %s",
            len(trained_on),
            plural(len(outcome.done), "scan"),
            join_some(trained_on),
        )
    if outcome.kept:
        log.info(
            "Skipped %s whose mask was done; --overwrite does all anew",
            plural(outcome.kept, "scan"),
        )
    if outcome.done and ranks.is_main():
        table = store.write_volumes()
        volumes = f", and their volumes in {table.name}" if table else ""
        log.info("The masks are in %s%s", store.folder, volumes)
    outcome.problems.refuse()


def _spelt(dice: Dice) -> str:
    if list(dice) == ["1"]:
        return f"{dice['1']:.3f}"
    return ", ".join(f"{score:.3f} ({name})" for name, score in dice.items())
