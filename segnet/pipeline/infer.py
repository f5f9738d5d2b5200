"""`infer`, stage by stage. What is done is kept, and no scan's failure stops the rest."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.config.schema import Settings
from segnet.data.find import cases_of_call, with_patients_and_series
from segnet.data.labels import ReadOptions
from segnet.data.load import read_scan
from segnet.data.not_drawn import classes_not_drawn
from segnet.errors import UserError, stage
from segnet.evaluation.metrics import Dice, dice_by_class, mean_by_class
from segnet.evaluation.pairs import read_pair
from segnet.inference.identity import identity_of, with_voxels
from segnet.inference.jobs import CaseJob, Outcome, completed, modalities_of
from segnet.inference.notes import header_notes, log_most_doubtful, log_notes, warn_of
from segnet.inference.predictor import Ensemble, Prediction, PreprocessedScan
from segnet.inference.store import PredictionStore
from segnet.io.formats import mask_extension, mask_format
from segnet.io.writing import check_mask_format
from segnet.labels.scheme import count_values
from segnet.labels.sparsity import sparsity_of
from segnet.pipeline.held_out import record_held_out
from segnet.pipeline.models import open_ensemble, open_predictor
from segnet.project import Project
from segnet.report.run_summary import drop_hidden_slices
from segnet.results import Masks
from segnet.runtime import ranks
from segnet.runtime.devices import tuned_for
from segnet.runtime.distributed import all_gather
from segnet.runtime.files import digest
from segnet.runtime.parallel import MultiError, for_each, run_pipelined
from segnet.stored.masks import MaskRecord
from segnet.text import join_some, plural
from segnet.version import __version__
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


@stage("segmenting", run_started=True)
def infer_project(
    project: Project,
    subset: str | None = None,
    folder: Path | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
    keep_going: bool = False,
) -> Masks:
    """The cases of a config. Returns the masks by case."""
    outcome, store = _segment_project(project, subset, folder, suffix, overwrite)  # Stages 1 to 7.
    return summarise(outcome, store, keep_going)  # 8


@stage("segmenting", run_started=True)
def infer_missing(project: Project, subset: str, names: Collection[str]) -> dict[str, Path]:
    """Those that `evaluate` lacks. A file for each class goes by its pattern, as it is read."""
    outcome, store = _segment_project(project, subset, only=names)
    summarise(outcome, store)
    return {job.name: job.mask for job, _ in outcome.done}


def _segment_project(
    project: Project,
    subset: str | None,
    folder: Path | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
    only: Collection[str] | None = None,
) -> tuple[Outcome, PredictionStore]:
    # 1. Open the models.
    project.check_trained()
    predictors = [(run.run_dir, [open_predictor(run.run_dir, run.config)]) for run in project.runs]
    ensemble = Ensemble.of_models(predictors)
    reading = ReadOptions.of(project.config.data).with_classes(ensemble.plan.classes)
    reading.scheme.check_regions()

    # 2. List the cases and their masks. A validation case goes to the fold that held it out.
    subset, cases = project.cases_to_infer(subset)
    cases = [case for case in cases if only is None or case.name in only]
    log.info("Segmenting %s cases (%d)", subset if subset == "all" else f"the {subset}", len(cases))
    if project.folds:
        log.info("Each validation case by its own fold, and any other by all %d", len(predictors))
    folds = [Ensemble(members) for _, members in predictors]
    held_out = {} if subset == "test" else project.held_out()
    model_of = {name: folds[number] for name, number in held_out.items()}
    folder, suffix = folder or project.mask_folder(subset), project.mask_suffix(suffix)
    jobs = [
        CaseJob(case, model_of.get(case.name, ensemble), folder, project.mask_stem(case), suffix)
        for case in cases
    ]

    store = project.open_store(folder, suffix, overwrite)
    outcome = segment(jobs, store)  # Stages 3 to 6.
    if ranks.is_main():
        if only is None:
            score(project, subset, outcome, reading)  # 7
        if outcome.done:
            project.record_inference(folder, outcome.masks)
        if folder.is_relative_to(project.run_dir.path):
            drop_hidden_slices(project.run_dir)
    return outcome, store


@stage("segmenting", run_started=True)
def infer_scans(
    models: Sequence[Path],
    settings: Settings,
    inputs: Sequence[Path],
    patterns: Sequence[str],
    folder: Path,
    suffix: str | None,
    overwrite: bool,
    keep_going: bool = False,
) -> Masks:
    """Any scans: the same stages, with no labels to score against."""
    ensemble = open_ensemble(models, settings)  # 1
    cases = cases_of_call(inputs, patterns, ensemble.plan.channels, settings.data)  # 2
    cases = with_patients_and_series(cases, settings.data)
    log.info("Segmenting %s", plural(len(cases), "scan"))
    jobs = [CaseJob(case, ensemble, folder, case.name, suffix) for case in cases]
    store = PredictionStore(folder, overwrite, settings.inference.probabilities)
    outcome = segment(jobs, store)  # Stages 3 to 6.
    return summarise(outcome, store, keep_going)  # 8


def segment(jobs: Sequence[CaseJob], store: PredictionStore) -> Outcome:
    """Each rank works on its own cases, and ends up with the records and errors of all."""
    for kind in {job.kind for job in jobs}:
        check_mask_format(kind, jobs[0].ensemble.scheme.values)
    inputs = (file for job in jobs for file in job.case.files)
    store.make_ready([job.mask for job in jobs], jobs[0].ensemble.scheme.foreground_names, inputs)
    outcome, device = Outcome(jobs), jobs[0].ensemble.device
    stages = _CaseStages(store, outcome)
    log.info("Device: %s", device)
    with tuned_for(device), ranks.own_share(jobs) as share:
        run_pipelined(share, stages.read, stages.predict, stages.write, _is_heavy)
    whole = Outcome(jobs)
    for records, errors, kept in all_gather((outcome.records, outcome.errors, outcome.kept)):
        whole.records |= records
        whole.errors |= errors
        whole.kept += kept
    return whole


@dataclass(frozen=True)
class _CaseStages:
    """Reading, predicting and writing each run in a thread of their own.

    A stage that fails records why, and gives None, which ends the work on that case alone.
    """

    store: PredictionStore
    outcome: Outcome

    def read(self, job: CaseJob) -> tuple[PreprocessedScan, MaskRecord] | None:
        case, ensemble = job.case, job.ensemble
        with self.outcome.recording_failure(job):
            if case.problem:
                raise case.problem
            # 3. Ask the store whether the mask is done.
            identity = identity_of(case, job.folder)
            settings = digest([__version__, ensemble.settings, self.store.kind, *_option_of(job)])
            check_mask_format(job.kind, ensemble.scheme.values, job.scan, job.series)
            if record := self.store.done(job.mask, identity, settings):
                self.outcome.kept += 1
                self._finish(job, record, "  (done before)")
                return None
            # 4. Read and preprocess, and compare with the training scans.
            with header_notes() as notes:
                image = read_scan(case, ensemble.plan.channels)
            identity = with_voxels(identity, image)
            self.store.check_replaceable(job.mask, identity)
            scan = ensemble.preprocess(image, modalities_of(case.images, case.series, ensemble))
            return scan, MaskRecord(
                case=case.name,
                scan=identity,
                settings=settings,
                weights=ensemble.weights_checksums,
                inference=ensemble.plan.inference.model_dump(mode="json"),
                trained_on=scan.trained_on,
                seen_unlabelled=scan.seen_unlabelled,
                warnings=notes,
            )
        return None

    def predict(
        self, job: CaseJob, ready: tuple[PreprocessedScan, MaskRecord]
    ) -> tuple[Prediction, MaskRecord] | None:
        """5. Sliding windows, back to the scan's grid, decoding, and post-processing."""
        scan, record = ready
        with self.outcome.recording_failure(job):
            wanted = self.store.wants_probabilities(job.mask, record.scan)
            spool_in = self.store.folder if wanted else None
            return job.ensemble.run(scan, spool_in, self.store.wants_doubt), record
        return None

    def write(self, job: CaseJob, result: tuple[Prediction, MaskRecord]) -> None:
        """6. Write, verify and record."""
        prediction, record = result
        with self.outcome.recording_failure(job):
            record = completed(record, prediction)
            self.store.write(prediction, job.mask, job.scan, job.series, record, job.kind)
            self._finish(job, record)

    def _finish(self, job: CaseJob, record: MaskRecord, remark: str = "") -> None:
        self.outcome.records[job.name] = record
        log_notes(job.name, record.notes)
        log.info("  %s%s", job.mask.relative_to(job.folder).as_posix(), remark)
        for change in record.postprocessed:
            log.info("    Post-processing %s", change)


def score(project: Project, subset: str, outcome: Outcome, reading: ReadOptions) -> None:
    """Stage 7: the Dice of the written masks, for labelled cases of patients who did not train."""
    sparse: set[str] = set()

    def dice_of(job: CaseJob) -> Dice:
        try:
            with collect_notices():  # It is for `evaluate` to say what is odd.
                pair = project.own_mask(job.case, job.mask, reading.scheme)
                mask, labels = read_pair(pair, job.mask, reading)
                if sparsity_of(labels, reading.scheme).is_sparse:
                    sparse.add(job.name)
                not_drawn = classes_not_drawn(job.case, count_values(labels), reading.scheme)
                return dice_by_class(mask, labels, reading.scheme, not_drawn)
        except UserError as error:
            log.warning("%s has its mask, but no Dice: %s", job.name, error.what)
            return {}

    jobs = [job for job, record in outcome.done if job.case.label_files and not record.trained_on]
    seen = {job.name for job in jobs if outcome.records[job.name].seen_unlabelled}
    seen.update(project.of_training_patients(subset, [job.case for job in jobs]) if jobs else ())
    if seen:
        log.info("No Dice for %s, whose patients trained the model", join_some(sorted(seen)))
        jobs = [job for job in jobs if job.name not in seen]
    pairs = zip(jobs, for_each(jobs, dice_of, project.threads), strict=True)
    if scores := {job.name: dice for job, dice in pairs if dice}:
        for name, dice in scores.items():
            log.info("  %s  Dice %s", name, _spelt(dice))
        held_out = plural(len(scores), "held-out case")
        log.info("Mean Dice on %s: %s", held_out, _spelt(mean_by_class(scores)))
        if count := len(sparse & scores.keys()):
            log.info(
                "It rests on sparse labels in %s, and counts only their drawn voxels",
                plural(count, "case"),
            )
        if not outcome.errors:
            masks = {job.name: (job.case, job.mask) for job in jobs}
            record_held_out(project, subset, masks, scores, sparse)


def summarise(outcome: Outcome, store: PredictionStore, keep_going: bool = False) -> Masks:
    """Stage 8: volumes.csv, Python's warnings, and then the scans that failed."""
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
    failures = outcome.failures()
    if ranks.is_main():
        table = store.write_volumes(failures, outcome.weights)
        if outcome.done:
            log.info("The masks are in %s, and their volumes in %s", store.folder, table.name)
        log_most_doubtful(record for _, record in outcome.done)
    for job, record in outcome.done:
        warn_of(job.name, record.notes)
    for failure in failures.values():
        warn_of(failure.case, [failure.note])
    if not keep_going:
        outcome.refuse()
    failed = {
        name: own[0] if len(own) == 1 else MultiError(own) for name, own in outcome.errors.items()
    }
    return Masks(outcome.masks, failed, {job.name: own.confidence for job, own in outcome.done})


def _is_heavy(ready: tuple[PreprocessedScan, MaskRecord]) -> bool:
    return ready[0].is_heavy


def _option_of(job: CaseJob) -> list[str]:
    """The format, where the mask's name is that of another's too."""
    is_named = mask_format(mask_extension(job.mask)) == mask_format(job.kind)
    return [] if is_named else [job.kind]


def _spelt(dice: Dice) -> str:
    if list(dice) == ["1"]:
        return f"{dice['1']:.3f}"
    return ", ".join(f"{score:.3f} ({name})" for name, score in dice.items())
