"""The two files that make a model: model.json and weights.safetensors."""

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
from segnet.files import checksum, write_bytes, write_text

FORMAT = 1
CARD_FILE = "model.json"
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
    write_bytes(folder / WEIGHTS_FILE, safetensors.torch.save(plain_tensors(weights)))
    card = card.model_copy(update={"weights_checksum": checksum(folder / WEIGHTS_FILE)})
    write_text(folder / CARD_FILE, card.model_dump_json(indent=2) + "\n")


def load_model(folder: Path) -> tuple[ModelCard, dict[str, Tensor]]:
    for name in (CARD_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} holds no finished model: {name} is missing",
                remedy="check the path, or run net_segment train until it ends.",
            )
    remedy = "copy the model again, or run its net_segment train again to write it anew."
    try:
        fields = json.loads((folder / CARD_FILE).read_bytes())
        check_format(fields["format"], folder / CARD_FILE)
        card = ModelCard.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / CARD_FILE} is damaged", remedy=remedy) from error
    if checksum(folder / WEIGHTS_FILE) != card.weights_checksum:
        raise UserError(
            f"{folder / WEIGHTS_FILE} is damaged, or belongs to another model", remedy=remedy
        )
    return card, safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes())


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
