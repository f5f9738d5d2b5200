"""What the verbs ask of a config that has a `niftynet:` section."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from segnet.cases.case import SAMPLING, WEIGHT, Case, Found
from segnet.cases.finding import Sets, described
from segnet.config.checking import dotted_settings
from segnet.config.plan import ModelPlan
from segnet.config.schema import Config, NiftyNet, Search
from segnet.config.values import as_yaml
from segnet.errors import UserError, counted, listed
from segnet.files import write_text
from segnet.niftynet import side_files
from segnet.niftynet.data_settings import settings_from_files
from segnet.niftynet.reference import Reference
from segnet.niftynet.roster import Roster

log = logging.getLogger(__name__)

_PHASE_OF_SET = {"test": "inference"}


class Project:
    def __init__(self, config: Config, settings: NiftyNet) -> None:
        self.config, self.settings = config, settings
        self.reference = Reference(self.in_model_dir(settings.histogram_ref_file), config.model_dir)

    @classmethod
    def of(cls, config: Config) -> "Project | None":
        return cls(config, config.niftynet) if config.niftynet else None

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.in_model_dir(self.settings.dataset_split_file), self.config.data.exclude)

    @property
    def ranks(self) -> int:
        return self.settings.num_gpus

    def before_training(self, resuming: bool) -> tuple[Config, Sets]:
        """The cases, and the config with what the side files say as native settings."""
        self._check_trainable(resuming)
        settings, roster = self.settings, self.roster
        roles = (settings.images, settings.labels, settings.weights, settings.samplers)
        images, labels, weights, samplers = map(roster.files, roles)
        found = images | labels | weights | samplers
        everyone = sorted({subject for files in found.values() for subject in files})
        # Subjects for inference need no label maps.
        needed = [s for s in everyone if roster.phases.get(s) in ("training", "validation")]
        if roster.phases and "training" not in map(roster.phases.get, needed):
            raise UserError(
                f"{roster.split_file} lists none of the subjects for training",
                remedy=f"use their ids, {listed(everyone)}; or remove the file.",
            )
        subjects = roster.complete(found, needed or everyone)
        subjects, changes = self._split(subjects, everyone)
        cases = self.cases(subjects, images, labels, {WEIGHT: weights, SAMPLING: samplers})
        changes |= settings_from_files(self.config.data, settings, self.reference, cases[0])
        data = self.config.data.model_copy(update=changes)
        return self.config.model_copy(update={"data": data}), Sets(cases, [])

    def after_preparation(self, plan: ModelPlan) -> None:
        histogram = plan.preparation.normalisation.histogram
        classes = plan.classes if self.settings.label_normalisation else {}
        section = next(iter(self.settings.labels))
        self.reference.add(dict(histogram.reference) if histogram else {}, section, classes)
        self.write_record("training")

    def before_inference(self, has_model: bool) -> None:
        if not has_model:
            self._refuse_tensorflow()

    def cases_to_infer(self, wanted: str | None, held_out: Iterable[str]) -> tuple[str, list[Case]]:
        """`wanted` is segnet's name of a set, and wins over dataset_to_infer."""
        if not self.settings.images:
            raise no_section("image", "inference")
        images = self.roster.files(self.settings.images)
        name, subjects = self.chosen(images, wanted, held_out)
        subjects = self.roster.complete(images, subjects)
        labels = self.files_if_there(self.settings.labels, "No Dice will be given")
        return name, self.cases(subjects, images, labels, {})

    def files_if_there(self, sections: Mapping[str, Search], otherwise: str) -> dict[str, Found]:
        """For sections that NiftyNet does not read in this action, and that may so be absent."""
        try:
            return self.roster.files(sections)
        except UserError as error:
            log.info("%s: %s", otherwise, error.what)
            return {}

    def chosen(
        self, found: Mapping[str, Found], wanted: str | None, held_out: Iterable[str]
    ) -> tuple[str, list[str]]:
        """The run's own `held_out` cases count where there is no split file."""
        phases = self.roster.phases or dict.fromkeys(held_out, "validation")
        phase = _PHASE_OF_SET.get(wanted or "", wanted) or self.settings.dataset_to_infer
        subjects = sorted({subject for files in found.values() for subject in files})
        for name in [phase] if phase else ["inference", "validation"]:
            if name != "all" and (own := [s for s in subjects if phases.get(s) == name]):
                return name, own
        if phase not in (None, "all"):
            file = self.roster.split_file
            log.warning(
                "none of these subjects is listed for %s in %s, so all are taken.", phase, file
            )
        return "all", subjects

    @property
    def mask_folder(self) -> Path:
        return self.in_model_dir(self.settings.save_seg_dir)

    def mask_name(self, case: Case) -> str:
        return f"window_seg_{case.name}_{self.settings.output_postfix}"

    def after_inference(self, folder: Path, masks: Mapping[str, Path]) -> None:
        self.write_record("inference")
        side_files.write_list(folder / "inferred.csv", masks)

    def write_record(self, phase: str) -> None:
        """The lists of what was found, and the settings."""
        own = self.settings
        roles = (own.images, own.labels, own.weights, own.samplers, own.inferred)
        given = [search.csv_file for role in roles for search in role.values() if search.csv_file]
        self.roster.save([*given, self.mask_folder / "inferred.csv", self.roster.split_file])
        settings = dotted_settings(self.config).items()
        lines = (f"-- {key}: {as_yaml(value)}\n" for key, value in settings if value is not None)
        write_text(self.config.model_dir / f"settings_{phase}.txt", "".join(lines))

    def in_model_dir(self, written: str) -> Path:
        path = self.config.model_dir / Path(written).expanduser()
        return path.resolve() if ".." in path.parts else path

    def _check_trainable(self, resuming: bool) -> None:
        if not self.settings.trains:
            raise UserError(
                "the config has no section [TRAINING]",
                remedy="train with the config that has one, or add it; it may be empty.",
            )
        for role, sections in (("image", self.settings.images), ("label", self.settings.labels)):
            if not sections:
                raise no_section(role, "training")
        if resuming:
            if not self.settings.must_resume and self.config.training.from_checkpoint is None:
                log.info("starting_iter is 0, but there is a checkpoint. To start anew: --restart")
        elif self.config.training.from_checkpoint:
            self._refuse_tensorflow()
        elif self.settings.must_resume:
            self._refuse_tensorflow()
            raise UserError(
                f"starting_iter is negative, but {self.config.model_dir} holds no checkpoint",
                remedy="set starting_iter = 0 to start.",
            )
        elif found := self._tensorflow():
            log.warning("%s It is left untouched, and training starts anew.", found)

    def _tensorflow(self) -> str:
        folder = self.config.model_dir / "models"
        found = any(folder.glob("model.ckpt*"))
        return f"{folder} holds a TensorFlow checkpoint, which cannot be loaded." * found

    def _refuse_tensorflow(self) -> None:
        if found := self._tensorflow():
            raise UserError(
                f"{found} It is left untouched",
                remedy="train again with segnet, from starting_iter = 0; model_dir may stay.",
            )

    def _split(
        self, whole: list[str], everyone: Sequence[str]
    ) -> tuple[list[str], dict[str, object]]:
        """The subjects that train or validate, and the setting that says which do which."""
        roster, validation = self.roster, self.config.data.validation
        if roster.phases:
            left_out = counted(sum(s not in whole for s in everyone), "subject")
            log.info("Following %s, which leaves out %s", roster.split_file, left_out)
        elif isinstance(validation, float) and (validation or self.settings.inference_share):
            others = [s for s in everyone if s not in whole and s not in self.config.data.exclude]
            shares = validation, self.settings.inference_share
            roster.draw_phases(whole, others, shares, self.config.seed)
        else:
            return whole, {}
        used = [s for s in whole if roster.phases[s] in ("training", "validation")]
        return used, {"validation": tuple(s for s in used if roster.phases[s] == "validation")}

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
        return described(cases, self.config.data)


def choose_cards(config: Config) -> None:
    """`cuda_devices` acts only before torch has looked for a card."""
    if config.niftynet and config.niftynet.cuda_devices:
        os.environ["CUDA_VISIBLE_DEVICES"] = config.niftynet.cuda_devices


def no_section(role: str, action: str) -> UserError:
    return UserError(
        f"[SEGMENTATION] {role} names no section, and {action} needs one",
        remedy="add an input section for these files, and name it there.",
    )
