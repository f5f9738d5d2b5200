"""The two files that make a model: model.json and weights.safetensors."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from pydantic import JsonValue
from torch import Tensor

from segnet.config.plan import ModelPlan
from segnet.config.schema import Section
from segnet.errors import UserError
from segnet.files import write_bytes
from segnet.model.archive import CARD_FILE as CARD_FILE
from segnet.model.archive import COPY_AGAIN, archive_of, read_part
from segnet.model.networks import is_built_in

FORMAT = 1
WEIGHTS_FILE = "weights.safetensors"


class ModelCard(Section):
    """It holds no case name and no path, so that a model can be handed on."""

    format: int = FORMAT
    model: ModelPlan
    training_checksums: tuple[str, ...]
    steps: int
    world_size: int = 1
    weights_checksum: str = ""
    record: dict[str, JsonValue]  # Only ever shown.


def plain_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that are the same whatever the device and layout, and that share no memory."""
    return {
        name: tensor.detach().to("cpu", copy=True).contiguous(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def save_model(folder: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    for name, data in model_files(card, weights).items():
        write_bytes(folder / name, data)


def model_files(card: ModelCard, weights: Mapping[str, Tensor]) -> dict[str, bytes]:
    """The card comes last, since it marks the model as finished."""
    data = safetensors.torch.save(plain_tensors(weights))
    card = card.model_copy(update={"weights_checksum": hashlib.sha256(data).hexdigest()})
    return {WEIGHTS_FILE: data, CARD_FILE: (card.model_dump_json(indent=2) + "\n").encode()}


def load_model(folder: Path) -> tuple[ModelCard, dict[str, Tensor]]:
    """From a folder, or from a zip file."""
    text, data = (_part(folder, name) for name in (CARD_FILE, WEIGHTS_FILE))
    remedy = "copy the model again, or run its net_segment train again to write it anew."
    remedy = COPY_AGAIN if archive_of(folder) else remedy
    try:
        fields = json.loads(text)
        check_format(fields["format"], folder / CARD_FILE)
        card = ModelCard.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder / CARD_FILE} is damaged, or is not segnet's", remedy=remedy
        ) from error
    if hashlib.sha256(data).hexdigest() != card.weights_checksum:
        raise UserError(
            f"{folder / WEIGHTS_FILE} is damaged, or belongs to another model", remedy=remedy
        )
    return card, safetensors.torch.load(data)


def _part(folder: Path, name: str) -> bytes:
    if (data := read_part(folder, name)) is None:
        remedy = "check the path, or run net_segment train until it ends."
        raise UserError(
            f"{folder} holds no finished model: {name} is missing",
            remedy=COPY_AGAIN if archive_of(folder) else remedy,
        )
    return data


def check_trusted(plan: ModelPlan, named: str) -> None:
    """A model may come from anyone, so a class of its own must be named by the caller too."""
    if not is_built_in(name := plan.network.name) and named != name:
        raise UserError(
            f"the model uses the class {name}, and segnet imports no code unless you name it",
            remedy=f"if you trust that code, add --set network.name={name}",
        )


def check_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise UserError(
            f"{path} has format {found}, and this segnet reads formats up to {FORMAT}",
            remedy="install a newer segnet.",
        )


def load_weights(network: torch.nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"the weights in {source} do not fit the network's class as it is now",
            details=[line.strip()[:300] for line in str(error).splitlines()[1:]],
            remedy="use the class as it was in training, or train again with --restart.",
        ) from error
