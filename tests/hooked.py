"""A user's network that needs no training, and lets a test act in the middle of a command."""

from pathlib import Path
from typing import ClassVar

import torch
from torch import nn

from segnet.model.model_dir import ModelDir, SavedModel
from segnet.stored.run import ModelCard
from tests.plans import plan_of

HOOKED = "network.name=tests.hooked.Hooked"


class Hooked(nn.Module):
    """Bright voxels are the structure."""

    hooks: ClassVar = []  # Each is called once, in turn, ahead of a forward pass of inference.
    on_step = None  # It is called in each training step.

    def __init__(self, in_channels, num_classes, threshold=1.2):
        super().__init__()
        self.threshold = nn.Parameter(torch.tensor(threshold))

    def forward(self, image):
        if not image.is_meta:
            if self.training and Hooked.on_step:
                Hooked.on_step()
            elif not self.training and Hooked.hooks:
                Hooked.hooks.pop(0)()
        above = 8 * (image[:, :1] - self.threshold)
        return torch.cat([-above, above], dim=1)


def write_model(folder, threshold=1.2):
    """A model folder for the scans of tests/scans.py. Loading it takes the setting HOOKED."""
    card = ModelCard(model=plan_of(HOOKED).model, training_checksums=(), steps=0, record={})
    ModelDir(Path(folder)).save(SavedModel.of(card, Hooked(1, 2, threshold).state_dict()))
    return Path(folder)
