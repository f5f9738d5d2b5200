"""What the page's training needs beyond the config, and when it cannot start."""

from collections.abc import Mapping
from pathlib import Path

from segnet.config.schema import Config
from segnet.config.values import Folds
from segnet.data.case import TEST_PREFIX, Case
from segnet.errors import UserError
from segnet.model.model_dir import FOLDS_FILE
from segnet.stored.reviewed import ReviewRecord

_OPTIMIZER = "{name: muon, learning_rate: 0.015}"  # Three quarters of a new run's rate.


def training_settings(
    config: Config, cases: Mapping[str, Case], records: Mapping[str, ReviewRecord]
) -> list[str]:
    """As `--set` takes them. The `cases` have their original labels."""
    data = config.data
    if isinstance(data.validation, Folds) or (config.model_dir / FOLDS_FILE).exists():
        raise UserError(
            "the page trains one model, and this is a cross-validation",
            remedy="run net_segment train; or start review with --set data.validation=0.2 and "
            "another model_dir.",
        )
    settings = ["data.unlabelled=skip"] if data.unlabelled == "error" else []
    pool = [case for name, case in cases.items() if not name.startswith(TEST_PREFIX)]
    if any(case.label_files for case in pool):
        return settings
    _check_enough_is_drawn([records[case.name] for case in pool if case.name in records])
    if "validation" in data.model_fields_set or any(case.subset == "validation" for case in pool):
        return settings
    return [*settings, "data.validation=0"]  # A case that was just corrected is meant to teach.


def from_last_model(config: Config, model: Path) -> list[str]:
    """Each round brings new labels to learn, for which fine-tuning's low rate is too slow."""
    rate = [] if config.training.optimizer.name else [f"training.optimizer={_OPTIMIZER}"]
    return [f"training.init_from={model}", *rate]


def _check_enough_is_drawn(records: list[ReviewRecord]) -> None:
    if any(not record.holds for record in records):  # Another program's, and not read yet.
        return
    held = {value for record in records for value in record.holds}
    if not held - {0}:
        raise UserError("no class is drawn yet", remedy="paint one in a scan or two.")
    if 0 not in held:
        raise UserError(
            "no background is drawn yet, and a model learns from the difference",
            remedy="paint strokes of Background round the structures, or accept a slice.",
        )
