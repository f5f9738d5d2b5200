"""A config with its files: where the verbs find cases, and where they put their results.

`segnet.niftynet.project` has the one subclass, for configs that follow NiftyNet's conventions.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from segnet.config.schema import Config, Data
from segnet.config.validation import dotted_settings
from segnet.config.values import Folds
from segnet.data.cache import default_folder
from segnet.data.case import TEST_PREFIX, Case, with_channel_order
from segnet.data.find import CaseSets, find_sets, with_patients_and_series
from segnet.data.labels import ReadOptions
from segnet.data.patients import patients_of
from segnet.data.reviewed import with_reviewed_settings
from segnet.data.split import fold_count
from segnet.errors import UserError
from segnet.evaluation.cases import cases_with_masks, without_masks
from segnet.evaluation.pairs import EvalCase, Subset
from segnet.inference.store import PredictionStore
from segnet.labels.scheme import LabelScheme
from segnet.model.model_dir import check_folds_finished
from segnet.runtime.devices import usable_threads
from segnet.stored.plan import ModelPlan
from segnet.stored.run import Split
from segnet.text import join_some
from segnet.training.fold_agreement import FoldAgreement
from segnet.training.run_dir import RunDir


@dataclass(frozen=True)
class MasksToScore:
    subset: str
    cases: list[EvalCase]
    reading: ReadOptions
    missing: Sequence[str] = ()  # The cases that are still to be segmented.


class Project:
    def __init__(self, config: Config, folds: Sequence[Self] = (), fold_count: int = 0) -> None:
        self.config, self.run_dir = config, RunDir(config.model_dir)
        self.folds = list(folds)  # Only of a whole cross-validation, whose folder holds theirs.
        self.fold_count = fold_count  # Only of one fold: how many there are.

    @classmethod
    def open(cls, config: Config) -> Self:
        """With data.validation.fold, that fold's project, in its own folder."""
        config = config.model_copy(update={"data": with_reviewed_settings(config.data)})
        folds = config.data.validation
        if not isinstance(folds, Folds):
            return cls(config)
        count = fold_count(folds)
        if folds.fold is not None and folds.fold >= count:
            raise UserError(
                f"data.validation: there is no fold {folds.fold}",
                remedy=f"choose one from 0 to {count - 1}, or leave it out for all.",
            )

        each = []
        for number in range(count):
            data = config.data.model_copy(update={"validation": replace(folds, fold=number)})
            folder = RunDir(config.model_dir).fold(number).path
            changes = {"model_dir": folder, "data": data}
            each.append(cls(config.model_copy(update=changes), fold_count=count))
        return cls(config, each) if folds.fold is None else each[folds.fold]

    @property
    def runs(self) -> list[Self]:
        """Those that each train one model."""
        return self.folds or [self]

    @property
    def fold_agreement(self) -> FoldAgreement | None:
        """Only of one fold."""
        folds = self.config.data.validation
        if not self.fold_count or not isinstance(folds, Folds):
            return None
        return FoldAgreement(RunDir(self.run_dir.path.parent), folds.fold or 0)

    def on_its_own(self) -> Self:
        """A fold that need not fit the folds beside it."""
        return type(self)(self.config)

    @property
    def threads(self) -> int:
        return self.config.threads or usable_threads()

    @property
    def processes(self) -> int:
        """How many ranks `train` starts by itself, without torchrun."""
        return 1

    @property
    def cache_dir(self) -> Path:
        return self.config.cache_dir or default_folder()

    @property
    def runs_folder(self) -> Path:
        """The folder that holds the config's own model_dir, which for a fold is one further up."""
        parent = self.run_dir.path.parent
        return parent.parent if self.fold_count else parent

    def settings(self, only_given: bool = False) -> dict[str, JsonValue]:
        """By dotted key, as a run's checkpoints compare them."""
        settings = dotted_settings(self.config, only_given)
        if pretrained := self.config.training.init_from:  # By name alone, so that folders may move.
            settings["training.init_from"] = pretrained.name
        return settings

    def held_out(self) -> dict[str, int]:
        """For each validation case, the place among `runs` of the first that held it out."""
        places: dict[str, int] = {}
        for place, run in enumerate(self.runs):
            split = run.run_dir.load_split()
            for name in split.validation if split else ():
                places.setdefault(name, place)
        return places

    @contextmanager
    def in_own_terms(self) -> Iterator[None]:
        """Errors name segnet's keys. A config that spells them otherwise adds its spelling here."""
        yield

    # Training

    def training_cases(self, resuming: bool) -> tuple[Data, CaseSets]:
        """The `data` section as it holds for this run, and the cases that it names."""
        data, sampling = self.config.data, self.config.training.sampling
        if sampling != "balanced" and bool(data.sampling_maps) != (sampling == "weighted"):
            raise UserError(
                f"training.sampling is {sampling}, and data.sampling_maps is "
                f"{data.sampling_maps or 'missing'}",
                remedy="weighted sampling needs these maps, balanced may have them, and no other "
                "does.",
            )
        sets = find_sets(data, labels_needed=True)
        tested = {source for case in sets.test for source in _sources(case)}
        if both := [case.name for case in sets.pool if tested & _sources(case)]:
            raise UserError(
                f"the training and the test set both find {join_some(both)}",
                remedy="keep the test scans apart, or list these cases in data.exclude.",
            )
        return data, sets

    def splits_of_other_folds(self) -> dict[int, Split]:
        """Of those that were started, by their numbers."""
        splits = {number: fold.load_split() for number, fold in self._other_folds().items()}
        return {number: split for number, split in splits.items() if split}

    def channels_of_other_folds(self) -> list[str]:
        """An ensemble's models take their channels in one order."""
        finished = (fold for fold in self._other_folds().values() if fold.is_finished)
        return next((list(fold.card().model.channels) for fold in finished), [])

    def _other_folds(self) -> dict[int, RunDir]:
        parent = RunDir(self.run_dir.path.parent)
        folds = {number: RunDir(parent.fold(number).path) for number in range(self.fold_count)}
        return {number: fold for number, fold in folds.items() if fold.path != self.run_dir.path}

    def record_training(self, plan: ModelPlan) -> None:
        """Write what belongs beside a run that is about to start. segnet's own needs nothing."""

    # Inference

    def check_trained(self) -> None:
        check_folds_finished([run.run_dir for run in self.runs])

    def cases_to_infer(self, subset: str | None) -> tuple[str, list[Case]]:
        """The test cases, else the validation cases, else all; and which of these it is."""
        data = self.config.data
        # With test patterns, the training scans need not be there any more.
        test_alone = data.test is not None and subset in (None, "test")
        sets = find_sets(data, labels_needed=False, pool_needed=not test_alone)
        if subset == "test" and not sets.test:
            raise UserError("there are no test cases", remedy="name them under data.test.")
        if sets.test and subset in (None, "test"):
            return "test", sets.test
        held_out = self.held_out()
        if subset == "all" or (subset is None and not held_out):
            return "all", sets.pool
        if not held_out:
            raise UserError("this run held out no validation cases", remedy="use --cases all.")
        if gone := sorted(set(held_out) - {case.name for case in sets.pool}):
            raise UserError(
                f"the config no longer finds the validation cases {join_some(gone)}",
                remedy="restore them, or use --cases all for the cases that it finds now.",
            )
        return "validation", [case for case in sets.pool if case.name in held_out]

    def of_training_patients(self, subset: str, cases: Sequence[Case]) -> dict[str, Subset]:
        """Those that are not held out, since their model learnt from a scan of their patient.

        A new run's split has none, but an older one may, and so may test cases added since.
        """
        splits = [run.run_dir.load_split() for run in self.runs]
        trained = [split.learnt_from if split else () for split in splits]
        pool = self._cases_named({name for names in trained for name in names})
        prefix = TEST_PREFIX if subset == "test" else ""
        everyone = pool | {prefix + c.name: replace(c, name=prefix + c.name) for c in cases}
        patient = patients_of([*everyone.values()], self.config.data)
        seen_by_run = [{patient[name] for name in names} for names in trained]
        taught_by_run = [{patient[name] for name in s.training} if s else set() for s in splits]
        by_parent = [split.taught_before if split else () for split in splits]
        run_of_case = {} if subset == "test" else self.held_out()
        leaked: dict[str, Subset] = {}
        for case in cases:
            # A validation case is segmented by its own fold, and any other by all.
            run = run_of_case.get(case.name)
            runs, own = range(len(splits)) if run is None else [run], patient[prefix + case.name]
            if any(own in taught_by_run[n] or prefix + case.name in by_parent[n] for n in runs):
                leaked[case.name] = "training"
            elif any(own in seen_by_run[run] for run in runs):
                leaked[case.name] = "unlabelled"
        return leaked

    def _cases_named(self, names: Collection[str]) -> dict[str, Case]:
        """Of those whose files are gone, the name still tells something."""
        try:
            found = {case.name: case for case in self.cases_to_infer("all")[1]}
        except UserError:
            found = {}
        gone = [Case(name, {}) for name in names if name not in found]
        data = self.config.data.model_copy(update={"series": None})
        return found | {
            c.name: c for c in with_patients_and_series(gone, data, patient_needed=False)
        }

    def mask_folder(self, subset: str) -> Path:
        return self.run_dir.predictions / subset

    def mask_stem(self, case: Case) -> str:
        return case.name

    def mask_suffix(self, asked: str | None) -> str | None:
        """None gives each mask its scan's format."""
        return asked

    def open_store(self, folder: Path, suffix: str | None, overwrite: bool) -> PredictionStore:
        return PredictionStore(folder, overwrite, self.config.inference.probabilities)

    def own_mask(self, case: Case, mask: Path, scheme: LabelScheme) -> EvalCase:
        """A mask from `open_store`, ready to be scored."""
        return EvalCase(case, mask, own=True)

    def record_inference(self, folder: Path, masks: Mapping[str, Path]) -> None:
        """Write what belongs beside the masks, beyond what their store does."""

    # Evaluation

    def masks_to_score(self, subset: str | None) -> MasksToScore:
        """Those that `infer` wrote."""
        subset, cases = self.cases_to_infer(subset)
        self.check_trained()
        model = self.runs[0].run_dir.card().model
        cases = with_channel_order(cases, list(model.channels))  # Masks lie on its first's grid.
        paired = cases_with_masks(cases, self.mask_folder(subset), self.mask_stem)
        reading = ReadOptions.of(self.config.data).with_classes(model.classes)
        missing = without_masks(cases, self.mask_folder(subset), self.mask_stem)
        return MasksToScore(subset, paired, reading, missing)

    def check_evaluation(self, folder: Path | None) -> None:
        """Refuse, before any work is done, to replace a user's file in `record_evaluation`."""

    def record_evaluation(self, masks: MasksToScore, folder: Path | None) -> None:
        """Write tables beyond segnet's own. `folder` is the one that the call named, if any."""


def _sources(case: Case) -> set[tuple[Path, str | None]]:
    return {(path.resolve(), case.series.get(name)) for name, path in case.images.items()}
