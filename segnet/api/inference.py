"""The verb `infer`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from segnet import ranks
from segnet.api.batch import Outcome, Task, first_file, segment_all
from segnet.api.loading import PathLike, as_config
from segnet.api.model import configs_for_models, is_trained, load_ensemble, load_segmenter
from segnet.api.runs import Runs, finished
from segnet.api.selection import cases_of_call, cases_to_infer
from segnet.cases.case import Case
from segnet.cases.classes import Classes
from segnet.cases.finding import with_series
from segnet.config.schema import Config
from segnet.errors import UserError, counted, stage
from segnet.exchange import together
from segnet.inference.outputs import PREDICTIONS, MaskFolder
from segnet.inference.segmenter import Segmenter, ensemble
from segnet.niftynet.predictions import NiftyNetMasks
from segnet.niftynet.project import Project, choose_cards
from segnet.volumes.formats import extension, is_scan, named_format

log = logging.getLogger(__name__)


@together()
@stage("segmenting", run_started=True)
def infer(
    config: Config | PathLike | None = None,
    *,
    cases: str | None = None,
    model: PathLike | Sequence[PathLike] | None = None,
    inputs: PathLike | Sequence[PathLike] = (),
    images: str | Sequence[str] = (),
    output: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    overrides: Sequence[str] = (),
) -> dict[str, Path]:
    """Write a mask for each case of a config, or for any scans with a model folder.

    The arguments are those of `net_segment infer`; several models make an ensemble.
    Returns the masks' paths by case.
    """
    suffix = named_format(format) if format else None
    folder = None if output is None else Path(output).expanduser().absolute()
    if folder and is_scan(folder):
        raise UserError(
            f"-o takes a folder, and {folder.name} is a file's name",
            remedy="name a folder, and choose the masks' format with --format.",
        )
    if config is not None and not model and not inputs and not images:
        return infer_config(as_config(config, overrides), cases, folder, suffix, overwrite).masks
    if config is not None or not model or folder is None or cases:
        raise UserError(
            "infer takes either a config, or a model with scans and an output folder",
            details=[
                "net_segment infer -c CONFIG [--cases test|validation|all]",
                "net_segment infer --model DIR SCAN... -o OUT_DIR",
                "net_segment infer --model DIR --images PATTERN -o OUT_DIR",
            ],
            remedy="call it in one of these ways.",
        )
    configs = configs_for_models(model, overrides)
    config, segmenter = configs[0], load_ensemble(configs)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    chosen = cases_of_call(
        [Path(path).expanduser() for path in paths],
        [images] if isinstance(images, str) else images,
        segmenter.plan.channels,
    )
    chosen = with_series(chosen, config.data.series)
    log.info("Segmenting %s", counted(len(chosen), "scan"))
    tasks = [Task(case, segmenter, folder / _mask_name(case, suffix, segmenter)) for case in chosen]
    target = MaskFolder(folder, overwrite, config.inference.probabilities)
    return segment_all(tasks, target, config.data).masks


def infer_config(
    config: Config,
    wanted: str | None = None,
    folder: Path | None = None,
    suffix: str | None = None,
    overwrite: bool = False,
) -> Outcome:
    choose_cards(config)
    runs = Runs.of(config)
    finished([run.model_dir for run in runs.each])
    if project := Project.of(runs.home):
        project.before_inference(is_trained(runs.each[0].model_dir))
    members = [load_segmenter(run) for run in runs.each]
    config = runs.home
    segmenter = ensemble([(run.model_dir, m) for run, m in zip(runs.each, members, strict=True)])
    Classes(segmenter.plan.classes).with_regions(config.data.regions)  # It may refuse them.
    name, cases = cases_to_infer(runs, wanted, project)
    own = {} if name == "test" else {case: members[n] for case, n in runs.held_out().items()}
    log.info("Segmenting %s cases (%d)", name if name == "all" else f"the {name}", len(cases))
    if runs.pooled:
        log.info("Each validation case by its own fold, and any other by all %d", len(members))
    if project:
        folder = folder or project.mask_folder
        masks = [folder / f"{project.mask_name(case)}{suffix or '.nii.gz'}" for case in cases]
    else:
        folder = folder or config.model_dir / PREDICTIONS / name
        masks = [folder / _mask_name(case, suffix, segmenter) for case in cases]
    kind = NiftyNetMasks if project and suffix in (None, ".nii.gz") else MaskFolder
    target = kind(folder, overwrite, config.inference.probabilities)
    pairs = zip(cases, masks, strict=True)
    tasks = [Task(case, own.get(case.name, segmenter), mask) for case, mask in pairs]
    outcome = segment_all(tasks, target, config.data)
    if project and ranks.is_first():
        project.after_inference(folder, outcome.masks)
    return outcome


def _mask_name(case: Case, suffix: str | None, segmenter: Segmenter) -> str:
    scan = first_file(case, segmenter)
    suffix = suffix or (extension(scan) if is_scan(scan) and not scan.is_dir() else ".nii.gz")
    named = case.name.lower().endswith(suffix)
    return (case.name[: -len(suffix)] if named else case.name) + suffix
