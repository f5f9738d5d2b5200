"""The verb `infer`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from segnet import ranks
from segnet.api.loading import PathLike, as_config, config_for_model
from segnet.api.model import is_trained, load_segmenter, load_whole
from segnet.api.runs import Runs, finished
from segnet.api.selection import cases_of_call, cases_to_infer
from segnet.cases.case import Case
from segnet.cases.classes import Classes
from segnet.cases.finding import with_series
from segnet.cases.labels import read_labels
from segnet.cases.problems import Problems
from segnet.cases.scans import looks_like_labels, read_scan
from segnet.config.schema import Config, Data
from segnet.devices import tuned_for
from segnet.errors import UserError, counted, listed, stage
from segnet.evaluation.overlap import Dice, dice_by_class, mean_by_class
from segnet.exchange import gathered, together, wait_for_all
from segnet.inference.outputs import PREDICTIONS, MaskFolder
from segnet.inference.segmenter import Segmenter, ensemble
from segnet.niftynet.predictions import NiftyNetMasks
from segnet.niftynet.project import Project, choose_cards
from segnet.volumes.formats import extension, is_scan, named_format
from segnet.volumes.volume import LabelMap

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    masks: dict[str, Path]
    dice: dict[str, Dice] = field(default_factory=dict)  # Of labelled cases that did not train.
    trained_on: list[str] = field(default_factory=list)


@together()
@stage("segmenting", run_started=True)
def infer(
    config: Config | PathLike | None = None,
    *,
    cases: str | None = None,
    model: PathLike | None = None,
    inputs: PathLike | Sequence[PathLike] = (),
    images: str | Sequence[str] = (),
    output: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    overrides: Sequence[str] = (),
) -> dict[str, Path]:
    """Write a mask for each case of a config, or for any scans with a model folder.

    The arguments are those of `net_segment infer`. Returns the masks' paths by case.
    """
    suffix = named_format(format) if format else None
    folder = None if output is None else Path(output).expanduser().absolute()
    if folder and is_scan(folder):
        raise UserError(
            f"-o takes a folder, and {folder.name} is a file's name",
            remedy="name a folder, and choose the masks' format with --format.",
        )
    if config is not None and model is None and not inputs and not images:
        return infer_config(as_config(config, overrides), cases, folder, suffix, overwrite).masks
    if config is not None or model is None or folder is None or cases:
        raise UserError(
            "infer takes either a config, or a model with scans and an output folder",
            details=[
                "net_segment infer -c CONFIG [--cases test|validation|all]",
                "net_segment infer --model DIR SCAN... -o OUT_DIR",
                "net_segment infer --model DIR --images PATTERN -o OUT_DIR",
            ],
            remedy="call it in one of these ways.",
        )
    config = config_for_model(model, overrides)
    segmenter = load_whole(config)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    chosen = cases_of_call(
        [Path(path).expanduser() for path in paths],
        [images] if isinstance(images, str) else images,
        segmenter.plan.channels,
    )
    chosen = with_series(chosen, config.data.series)
    log.info("Segmenting %s", counted(len(chosen), "scan"))
    masks = [folder / _mask_name(case, suffix, segmenter) for case in chosen]
    target = MaskFolder(folder, overwrite, config.inference.probabilities)
    return _segment(segmenter, chosen, masks, target, config.data).masks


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
    config, segmenter = runs.home, ensemble(members)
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
    outcome = _segment(segmenter, cases, masks, target, config.data, own)
    if project and ranks.is_first():
        project.after_inference(folder, outcome.masks)
    return outcome


def _segment(
    segmenter: Segmenter,
    cases: Sequence[Case],
    masks: Sequence[Path],
    target: MaskFolder,
    data: Data,
    own: Mapping[str, Segmenter] = {},
) -> Outcome:
    """`own` has the cases that one fold alone segments."""
    target.check(masks, (file for case in cases for file in case.files))
    wait_for_all()  # Or a slow rank would find the others' masks in its way.
    outcome = Outcome({case.name: mask for case, mask in zip(cases, masks, strict=True)})
    data = data.model_copy(update={"classes": segmenter.plan.classes})
    classes = Classes(segmenter.plan.classes, data.ignore_label).with_regions(data.regions)

    def work(case: Case) -> None:
        if case.problem:
            raise case.problem
        scan = read_scan(case, segmenter.plan.channels)
        if looks_like_labels(scan):
            log.warning("%s has so few different values that it may be a label map.", case.name)
        model = own.get(case.name, segmenter)
        prediction, trained_on = model.predict(scan), model.trained_on(scan)
        target.write(prediction, outcome.masks[case.name], _first_file(case, segmenter), trained_on)
        remark = outcome.masks[case.name].name
        if trained_on:
            outcome.trained_on.append(case.name)
        elif case.label_files and (dice := _dice(case, prediction.mask, classes, data)):
            outcome.dice[case.name] = dice
            remark += f"  Dice {_spelt(dice)}"
        log.info("  %s", remark)

    log.info("Device: %s", segmenter.scorer.device)
    with tuned_for(segmenter.scorer.device):
        _share_out(cases, work, outcome)
    _report(outcome, target.folder)
    return outcome


def _share_out(cases: Sequence[Case], work: Callable[[Case], None], outcome: Outcome) -> None:
    """Each rank works on its own cases, and ends up with the scores and problems of all."""
    own, problems = Problems(len(cases)), Problems(len(cases))
    with ranks.own_share(cases) as share:
        own.attempt(share, work, threads=1)
    dice, trained_on = {}, set()
    for their_dice, their_names, found in gathered((outcome.dice, outcome.trained_on, own.found)):
        dice.update(their_dice)
        trained_on.update(their_names)
        for name, error in found:
            problems.add(name, error)
    problems.refuse()
    outcome.dice = {name: dice[name] for name in outcome.masks if name in dice}
    outcome.trained_on = [name for name in outcome.masks if name in trained_on]


def _report(outcome: Outcome, folder: Path) -> None:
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
    log.info("The masks are in %s", folder)


def _dice(case: Case, mask: LabelMap, classes: Classes, data: Data) -> Dice:
    try:
        return dice_by_class(mask, read_labels(case, mask.geometry, data), classes)
    except UserError as error:
        log.warning("%s has its mask, but no Dice: %s", case.name, error.what)
        return {}


def _spelt(dice: Mapping[str, float]) -> str:
    named = len(dice) > 1 or next(iter(dice)) != "1"
    return ", ".join(f"{score:.3f}" + (f" ({name})" * named) for name, score in dice.items())


def _mask_name(case: Case, suffix: str | None, segmenter: Segmenter) -> str:
    scan = _first_file(case, segmenter)
    suffix = suffix or (extension(scan) if is_scan(scan) and not scan.is_dir() else ".nii.gz")
    named = case.name.lower().endswith(suffix)
    return (case.name[: -len(suffix)] if named else case.name) + suffix


def _first_file(case: Case, segmenter: Segmenter) -> Path:
    """The mask gets the grid, and by default the format, of the model's first channel."""
    first = next(iter(segmenter.plan.channels))
    return case.images.get(first) or case.files[0] if case.files else Path()
