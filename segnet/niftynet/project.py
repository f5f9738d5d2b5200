"""What the verbs ask of a config that has a `niftynet:` section."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from segnet.cases.case import Case, Found, check_exclude, pair, without
from segnet.cases.finding import Sets, described
from segnet.config.plan import ModelPlan
from segnet.config.schema import Config, NiftyNet
from segnet.errors import UserError, counted, listed
from segnet.niftynet import side_files
from segnet.niftynet.subjects import find_subjects

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Project:
    config: Config
    settings: NiftyNet

    @classmethod
    def of(cls, config: Config) -> "Project | None":
        return cls(config, config.niftynet) if config.niftynet else None

    def before_training(self, resuming: bool) -> tuple[Config, Sets]:
        """The cases, and the config with what the side files say as native settings."""
        if self.settings.must_resume and not resuming:
            raise UserError(
                f"starting_iter is negative, but {self.config.model_dir} holds no checkpoint",
                remedy="set starting_iter = 0 to start.",
            )
        if not self.settings.labels:
            raise UserError(
                "[SEGMENTATION] label names no section, and training needs label maps",
                remedy="add an input section for them, and name it there.",
            )
        cases = self._paired(self._images(), self._labels())
        changes = self._reference_settings()
        if phases := self._phases():
            used = [c for c in cases if phases.get(c.name) in ("training", "validation")]
            if not used:
                raise UserError(
                    f"{self.settings.dataset_split_file} lists none of the subjects for training",
                    remedy=f"use the ids of the search: {listed(case.name for case in cases)}.",
                )
            left_out = counted(len(cases) - len(used), "subject")
            log.info(
                "Following %s, which leaves out %s", self.settings.dataset_split_file, left_out
            )
            cases = used
            changes["validation"] = tuple(c.name for c in used if phases[c.name] == "validation")
        data = self.config.data.model_copy(update=changes)
        return self.config.model_copy(update={"data": data}), Sets(cases, [])

    def after_preparation(self, plan: ModelPlan) -> None:
        if histogram := plan.preparation.normalisation.histogram:
            side_files.add_to_reference(self._reference_file, dict(histogram.reference))

    def cases_to_infer(self) -> Sets:
        """All subjects, and those that the split file keeps for inference."""
        images = self._images()
        try:
            labels = self._labels()
        except UserError as error:  # NiftyNet's inference reads no labels, so they may be absent.
            log.info("No Dice will be given: %s", error.what)
            labels = {}
        known = {name: file for name, file in labels.items() if name in next(iter(images.values()))}
        cases, phases = self._paired(images, known), self._phases()
        return Sets(cases, [case for case in cases if phases.get(case.name) == "inference"])

    @property
    def ranks(self) -> int:
        return self.settings.num_gpus

    @property
    def mask_folder(self) -> Path:
        return self._in_model_dir(self.settings.save_seg_dir)

    def mask_name(self, case: Case) -> str:
        return f"window_seg_{case.name}_{self.settings.output_postfix}"

    def after_inference(self, folder: Path, masks: Mapping[str, Path]) -> None:
        side_files.write_inferred(folder, masks)

    def _paired(self, images: Mapping[str, Found], labels: Found) -> list[Case]:
        cases, data = pair(images, labels), self.config.data
        check_exclude(data.exclude, [case.name for case in cases])
        if not (kept := without(cases, data.exclude)):
            raise UserError("data.exclude leaves no case", remedy="take cases out of it.")
        return described(kept, data)

    def _images(self) -> dict[str, Found]:
        return {name: find_subjects(name, search) for name, search in self.settings.images.items()}

    def _labels(self) -> Found:
        return next((find_subjects(*section) for section in self.settings.labels.items()), {})

    def _phases(self) -> dict[str, str]:
        return side_files.read_phases(self._in_model_dir(self.settings.dataset_split_file))

    def _reference_settings(self) -> dict[str, object]:
        normalisation = self.config.data.normalisation
        if not normalisation or not normalisation.histogram:
            return {}
        lines = side_files.read_reference(self._reference_file)
        reference = {name: lines[name] for name in self.settings.images if name in lines}
        if short := [name for name, numbers in reference.items() if len(numbers) != 13]:
            raise UserError(
                f"{self._reference_file}: the line for {listed(short)} does not hold 13 landmarks",
                remedy="remove the file, and training will compute it anew.",
            )
        if reference:
            log.info("Histogram landmarks come from %s", self._reference_file)
        histogram = normalisation.histogram.model_copy(update={"reference": reference})
        return {"normalisation": normalisation.model_copy(update={"histogram": histogram})}

    @property
    def _reference_file(self) -> Path:
        return self._in_model_dir(self.settings.histogram_ref_file)

    def _in_model_dir(self, written: str) -> Path:
        return self.config.model_dir / Path(written).expanduser()
