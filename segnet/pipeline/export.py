"""`export`: a model as one file."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segnet.config.schema import Settings
from segnet.errors import UserError, stage
from segnet.inference.onnx_export import checked_onnx, need_onnx
from segnet.inference.postprocess import Postprocessing, agreed_postprocessing, check_postprocessing
from segnet.labels.scheme import LabelScheme
from segnet.model.model_dir import ModelDir, SavedModel, zipped
from segnet.model.networks import is_built_in
from segnet.pipeline.card import Card
from segnet.pipeline.models import trained_network
from segnet.runtime.files import make_folder, write_bytes
from segnet.stored.card import About
from segnet.stored.plan import ModelPlan
from segnet.text import format_bytes, join_some, plural

log = logging.getLogger(__name__)


@stage("exporting")
def export(source: Path, path: Path, settings: Settings, overwrite: bool) -> None:
    model_dir = ModelDir(source)
    if model_dir.zip_file and path.exists() and path.samefile(model_dir.zip_file):
        raise UserError(f"{path} is the model that is read", remedy="choose another name.")
    members = model_dir.members()
    models = [_for_export(member.load(), settings) for member in members]
    if path.suffix.lower() == ".onnx":
        data, remark = _as_onnx(models, members, settings)
    else:
        card = Card.of([model.card for model in models], model_dir.scores())
        data = zipped(models, str(card), card.scores)
        remark = "It holds no case name, path or picture."
        _name_gaps(card)
        if not is_built_in(name := models[0].card.model.network.name):
            log.warning("the zip holds no code, so hand on the module of %s with it.", name)
    if path.exists() and not overwrite and path.read_bytes() != data:
        raise UserError(
            f"{path} exists, and is not what this export would write",
            remedy="choose another name, or pass --overwrite to replace it.",
        )
    make_folder(path.parent)
    write_bytes(path, data)
    what = "The model" if len(models) == 1 else f"The ensemble of {plural(len(models), 'fold')}"
    log.info("%s is in %s (%s). %s", what, path, format_bytes(len(data)), remark)


def _for_export(model: SavedModel, settings: Settings) -> SavedModel:
    """The plan's reasons describe the training data, and inference does not need them."""
    card, changes = model.card, settings.inference.changes
    check_postprocessing(LabelScheme(card.model.classes), changes)
    record = {key: value for key, value in card.record.items() if key == "versions"}
    about = card.about.model_copy(update=settings.card.model_dump(exclude_unset=True))
    updated = {"model": card.model.with_inference(changes), "record": record, "about": about}
    return replace(model, card=card.model_copy(update=updated))


def _name_gaps(card: Card) -> None:
    if gaps := [f"card.{key}" for key in About.model_fields if not getattr(card, key)]:
        log.info("The card lacks %s. Give these in the config, or with --set.", join_some(gaps))
    if not card.scores:
        log.info("The card has no held-out scores. net_segment infer -c CONFIG records them.")


def _as_onnx(
    models: Sequence[SavedModel], members: Sequence[ModelDir], settings: Settings
) -> tuple[bytes, str]:
    need_onnx()
    plans = [model.card.model for model in models]
    shared = ("channels", "classes", "layers", "preprocessing", "window_voxels")
    if apart := [k for k in shared if len({repr(getattr(plan, k)) for plan in plans}) > 1]:
        raise UserError(
            f"the folds in {members[0].path.parent} differ in their {join_some(apart)}, so no one "
            "graph holds them all",
            remedy=f"export each alone, as with --model {members[0]}, and average their "
            "probabilities on the scan's grid; or export a .zip.",
        )
    steps = agreed_postprocessing(plans)
    pairs = zip(models, members, strict=True)
    networks = [trained_network(model, member.path, settings) for model, member in pairs]
    data, error = checked_onnx(networks, _common(plans, steps), steps)
    return data, f"ONNX Runtime gives PyTorch's logits, to {error:.0e} of the largest."


def _common(plans: Sequence[ModelPlan], steps: Postprocessing) -> ModelPlan:
    """As in segnet's own ensembles, only what every fold allows is done."""
    first = plans[0].with_inference(
        {"largest_component": steps.largest_component, "fill_holes": steps.fill_holes}
    )
    axes = tuple(a for a in first.mirror_axes if all(a in plan.mirror_axes for plan in plans))
    return first.model_copy(update={"mirror_axes": axes})
