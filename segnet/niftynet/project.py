"""A project that follows NiftyNet's conventions: its subjects, side files and outputs."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from segnet.config.schema import Config, Data, NiftyNet, Search
from segnet.config.validation import dotted_settings
from segnet.config.values import as_yaml
from segnet.data.cache import Cache
from segnet.data.case import SAMPLING, WEIGHT, Case, Found
from segnet.data.find import CaseSets, with_patients_and_series
from segnet.data.not_drawn import check_not_drawn_cases, with_not_drawn
from segnet.data.patients import read_patients
from segnet.errors import UserError
from segnet.evaluation.pairs import EvalCase
from segnet.inference.store import PredictionStore
from segnet.io.formats import DICOM_SEG, SLICER
from segnet.labels.scheme import LabelScheme
from segnet.niftynet import side_files
from segnet.niftynet.data_settings import reading_for_scoring, settings_from_files
from segnet.niftynet.histogram_file import HistogramFile
from segnet.niftynet.keys import INI_SPELLINGS
from segnet.niftynet.predictions import NiftyNetMasks, read_prediction
from segnet.niftynet.subjects import Subjects
from segnet.niftynet.tables import TABLE_SHAPES, write_niftynet_tables
from segnet.project import MasksToScore, Project
from segnet.runtime.own_files import check_replaceable, write_keeping_others
from segnet.stored.plan import ModelPlan
from segnet.text import join_some, plural

log = logging.getLogger(__name__)

_NIFTI = ".nii.gz"
_PHASE_OF_SET = {"test": "inference"}


class NiftyNetProject(Project):
    def __init__(self, config: Config, folds: Sequence[Self] = (), fold_count: int = 0) -> None:
        super().__init__(config, folds, fold_count)
        self.section = config.niftynet or NiftyNet()
        self.histogram_file = HistogramFile(
            self.in_model_dir(self.section.histogram_ref_file), config.model_dir
        )
        if self.section.cuda_devices:  # It acts only before torch has looked for a card.
            os.environ["CUDA_VISIBLE_DEVICES"] = self.section.cuda_devices

    @property
    def processes(self) -> int:
        return self.section.num_gpus

    @contextmanager
    def in_own_terms(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            said = str(error)
            if spellings := [own for key, own in INI_SPELLINGS.items() if key in said]:
                error.remedy = f"{error.remedy} In an INI file: {'; '.join(spellings)}.".lstrip()
            raise

    @cached_property
    def subjects(self) -> Subjects:
        return Subjects(
            self.in_model_dir(self.section.dataset_split_file), self.config.data.exclude
        )

    def training_cases(self, resuming: bool) -> tuple[Data, CaseSets]:
        """The cases, and `data` with what the side files say as native settings."""
        self._check_trainable(resuming)
        settings, lists = self.section, self.subjects
        roles = (settings.images, settings.labels, settings.weights, settings.samplers)
        images, labels, weights, samplers = map(lists.files, roles)
        found = images | labels | weights | samplers
        everyone = sorted({subject for files in found.values() for subject in files})
        check_not_drawn_cases(self.config.data, [*everyone, *self.config.data.exclude])
        # Subjects for inference need no label maps.
        needed = [s for s in everyone if lists.phases.get(s) in ("training", "validation")]
        if lists.phases and "training" not in map(lists.phases.get, needed):
            raise UserError(
                f"{lists.split_file} lists none of the subjects for training",
                remedy=f"use their ids, {join_some(everyone)}; or remove the file.",
            )
        subjects = lists.complete(found, needed or everyone)
        subjects, changes = self._split(self.cases(subjects, images, labels, {}), everyone)
        cases = self.cases(subjects, images, labels, {WEIGHT: weights, SAMPLING: samplers})
        changes |= settings_from_files(self.config.data, settings, self.histogram_file, cases[0])
        data = self.config.data.model_copy(update=changes)
        return data, CaseSets(cases, [], data.unlabelled)

    def record_training(self, plan: ModelPlan) -> None:
        if plan.layers:
            raise UserError(
                "the structures overlap, which NiftyNet's masks cannot hold",
                remedy="say which wins with --set data.priority=[NAME], or use a YAML config.",
            )
        histogram = plan.preprocessing.normalisation.histogram
        classes = plan.classes if self.section.label_normalisation else {}
        section = next(iter(self.section.labels))
        self.histogram_file.add(dict(histogram.reference) if histogram else {}, section, classes)
        self.write_record("training")

    def check_trained(self) -> None:
        super().check_trained()
        run_dir = self.runs[0].run_dir
        if not run_dir.is_finished and not run_dir.checkpoint_steps():
            self._refuse_tensorflow()

    def cases_to_infer(self, subset: str | None) -> tuple[str, list[Case]]:
        """`subset` is segnet's name of a set, and wins over dataset_to_infer."""
        if not self.section.images:
            raise no_section("image", "inference")
        images = self.subjects.files(self.section.images)
        name, subjects = self.chosen(images, subset)
        subjects = self.subjects.complete(images, subjects)
        labels = self.files_if_there(self.section.labels, "No Dice will be given")
        return name, self.cases(subjects, images, labels, {})

    def files_if_there(self, sections: Mapping[str, Search], otherwise: str) -> dict[str, Found]:
        """For sections that NiftyNet does not read in this action, and that may so be absent."""
        try:
            return self.subjects.files(sections)
        except UserError as error:
            log.info("%s: %s", otherwise, error.what)
            return {}

    def chosen(self, found: Mapping[str, Found], wanted: str | None) -> tuple[str, list[str]]:
        """The run's own validation cases count where there is no split file."""
        phases = self.subjects.phases or dict.fromkeys(self.held_out(), "validation")
        phase = _PHASE_OF_SET.get(wanted or "", wanted) or self.section.dataset_to_infer
        subjects = sorted({subject for files in found.values() for subject in files})
        for name in [phase] if phase else ["inference", "validation"]:
            if name != "all" and (own := [s for s in subjects if phases.get(s) == name]):
                return name, own
        if phase not in (None, "all"):
            file = self.subjects.split_file
            log.warning(
                "none of these subjects is listed for %s in %s, so all are taken.", phase, file
            )
        return "all", subjects

    def mask_folder(self, subset: str = "") -> Path:
        return self.in_model_dir(self.section.save_seg_dir)

    def mask_suffix(self, asked: str | None) -> str:
        return asked or _NIFTI

    def open_store(self, folder: Path, suffix: str | None, overwrite: bool) -> PredictionStore:
        store = NiftyNetMasks if suffix == _NIFTI else PredictionStore
        return store(folder, overwrite, self.config.inference.probabilities)

    def own_mask(self, case: Case, mask: Path, scheme: LabelScheme) -> EvalCase:
        if mask.name.lower().endswith((DICOM_SEG, SLICER)):
            return EvalCase(case, mask, own=True)
        return EvalCase(
            case, mask, own=True, read=partial(read_prediction, scheme, case.label_files[0])
        )

    def mask_stem(self, case: Case) -> str:
        return f"window_seg_{case.name}_{self.section.output_postfix}"

    def record_inference(self, folder: Path, masks: Mapping[str, Path]) -> None:
        self.write_record("inference")
        side_files.write_list(folder / "inferred.csv", masks)

    def masks_to_score(self, subset: str | None) -> MasksToScore:
        """The label section against the predictions' list or section. It needs no model."""
        section, lists = self.section, self.subjects
        if not section.labels:
            raise no_section("label", "evaluation")
        listing = self.mask_folder() / "inferred.csv"
        if not section.inferred and not listing.is_file():
            raise UserError(
                f"there are no predictions: {listing} does not exist",
                remedy="run net_segment inference first; or name a section in [SEGMENTATION] "
                "inferred.",
            )
        labels = lists.files(section.labels)
        inferred = lists.files(section.inferred) or {listing.name: side_files.read_files(listing)}
        subset, subjects = self.chosen(labels | inferred, subset)
        (drawn,), (masks,) = labels.values(), inferred.values()
        excluded = self.config.data.exclude
        if lacking := [s for s in subjects if s in drawn and s not in masks and s not in excluded]:
            raise UserError(
                f"there is no prediction for {join_some(lacking)}, and the mean would hide that",
                remedy="run net_segment inference for them, or list them in data.exclude.",
            )
        subjects = lists.complete(labels | inferred, subjects)
        images = self.files_if_there(section.images, "The report has no pictures")
        shown = all(subject in files for files in images.values() for subject in subjects)
        cases = self.cases(subjects, images if shown else {}, labels, {})
        reading = reading_for_scoring(self.config.data, section, self.histogram_file, cases)
        paired = [
            replace(self.own_mask(case, masks[case.name], reading.scheme), own=not section.inferred)
            for case in cases
        ]
        return MasksToScore(subset, paired, reading)

    def check_evaluation(self, folder: Path | None) -> None:
        check_replaceable(folder or self.in_model_dir(self.section.save_csv_dir), TABLE_SHAPES)

    def record_evaluation(self, masks: MasksToScore, folder: Path | None) -> None:
        folder = folder or self.in_model_dir(self.section.save_csv_dir)
        write_niftynet_tables(folder, masks.cases, masks.reading, self.section, self.threads)
        self.write_record("evaluation")
        log.info("NiftyNet's tables are in %s", folder)

    def write_record(self, phase: str) -> None:
        """The lists of what was found, and the settings."""
        own = self.section
        roles = (own.images, own.labels, own.weights, own.samplers, own.inferred)
        given = [search.csv_file for role in roles for search in role.values() if search.csv_file]
        self.subjects.save([*given, self.mask_folder() / "inferred.csv", self.subjects.split_file])
        settings = dotted_settings(self.config).items()
        lines = (f"-- {key}: {as_yaml(value)}\n" for key, value in settings if value is not None)
        write_keeping_others(self.config.model_dir / f"settings_{phase}.txt", "".join(lines))

    def in_model_dir(self, written: str) -> Path:
        path = self.config.model_dir / Path(written).expanduser()
        return path.resolve() if ".." in path.parts else path

    def _check_trainable(self, resuming: bool) -> None:
        if not self.section.trains:
            raise UserError(
                "the config has no section [TRAINING]",
                remedy="train with the config that has one, or add it; it may be empty.",
            )
        for role, sections in (("image", self.section.images), ("label", self.section.labels)):
            if not sections:
                raise no_section(role, "training")
        if resuming:
            if not self.section.must_resume and self.config.training.from_checkpoint is None:
                log.info("starting_iter is 0, but there is a checkpoint. To start anew: --restart")
        elif self.config.training.from_checkpoint:
            self._refuse_tensorflow()
        elif self.section.must_resume:
            self._refuse_tensorflow()
            raise UserError(
                f"starting_iter is negative, but {self.config.model_dir} holds no checkpoint",
                remedy="set starting_iter = 0 to start.",
            )
        elif found := self._tensorflow():
            log.warning("%s It is left untouched, and training starts anew.", found)

    def _tensorflow(self) -> str:
        folder = self.config.model_dir / "models"
        if any(folder.glob("model.ckpt*")):
            return f"{folder} holds a TensorFlow checkpoint, which cannot be loaded."
        return ""

    def _refuse_tensorflow(self) -> None:
        if found := self._tensorflow():
            raise UserError(
                f"{found} It is left untouched",
                remedy="train again with segnet, from starting_iter = 0; model_dir may stay.",
            )

    def _split(
        self, cases: Sequence[Case], everyone: Sequence[str]
    ) -> tuple[list[str], dict[str, object]]:
        """The subjects that train or validate, and the setting that says which do which."""
        lists, validation = self.subjects, self.config.data.validation
        whole = [case.name for case in cases]
        if lists.phases:
            left_out = plural(sum(s not in whole for s in everyone), "subject")
            log.info("Following %s, which leaves out %s", lists.split_file, left_out)
        elif isinstance(validation, float) and (validation or self.section.inference_share):
            others = [s for s in everyone if s not in whole and s not in self.config.data.exclude]
            shares = validation, self.section.inference_share
            patients = read_patients(cases, self.config.data, Cache(self.cache_dir), self.threads)
            lists.draw_phases(patients, others, shares, self.config.seed)
        else:
            return whole, {}
        used = [s for s in whole if lists.phases[s] in ("training", "validation")]
        return used, {"validation": tuple(s for s in used if lists.phases[s] == "validation")}

    def cases(
        self,
        subjects: Sequence[str],
        images: Mapping[str, Found],
        labels: Mapping[str, Found],
        maps: Mapping[str, Mapping[str, Found]],
    ) -> list[Case]:
        cases = [
            Case(
                subject,
                {channel: files[subject] for channel, files in images.items()},
                next((files.get(subject) for files in labels.values()), None),
                maps={kind: files[subject] for kind, own in maps.items() for files in own.values()},
            )
            for subject in subjects
        ]
        return with_patients_and_series(with_not_drawn(cases, self.config.data), self.config.data)


def no_section(role: str, action: str) -> UserError:
    return UserError(
        f"[SEGMENTATION] {role} names no section, and {action} needs one",
        remedy="add an input section for these files, and name it there.",
    )
