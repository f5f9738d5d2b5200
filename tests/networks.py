"""Networks as a user would write them, some of which fail when a test says so."""

import ctypes
import os
import signal
import time

import torch
from torch import nn


class Small(nn.Module):
    def __init__(self, in_channels, num_classes, width=4):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(in_channels, width, 3, padding=1),
            nn.BatchNorm3d(width),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Conv3d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv3d(width, num_classes, 1),
        )

    def forward(self, image):
        features = self.layers(image)
        return features.view(len(image), -1).view(features.shape)  # Fails on channels-last.


class Faulty(Small):
    """FAULT=kind:first:last acts after the forward pass of these training calls, from 1.

    Kinds can be joined by +, and a number is a signal. FAULT_RANK keeps it to one rank.
    """

    calls = 0

    def forward(self, image):
        scores = super().forward(image)
        if not self.training or image.is_meta:
            return scores
        self.calls += 1
        kinds, first, last = os.environ.get("FAULT", "none:0:0").split(":")
        chosen = os.environ.get("FAULT_RANK") in (None, os.environ.get("RANK"))
        if not chosen or not int(first) <= self.calls <= int(last):
            return scores
        if kinds == "nan":
            return self.layers(image * torch.nan)
        for kind in kinds.split("+"):
            _act(kind)
        return scores


def _act(kind):
    if kind == "raise":
        raise RuntimeError("injected fault")
    if kind == "library":
        nn.BatchNorm1d(1)(torch.zeros(1, 1))
    elif kind == "crash":
        _limit("CORE", 0)
        ctypes.string_at(1, 1)
    elif kind.endswith("limit"):  # Less than a checkpoint, and more than metrics.csv.
        _limit("CORE", 0)
        _limit("FSIZE", 4000)
        if kind == "fatal_limit":  # The system then kills the process inside the write.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    elif kind == "slow":  # For a run that goes on until the test stops it.
        time.sleep(0.05)
    else:
        signal.raise_signal(int(kind))


def _limit(name, most):
    import resource  # Windows lacks it.

    resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))


class Odd(Faulty):
    """Scalars, empty tensors, tied weights, an unused weight, and names in another script."""

    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)
        self.усиление = nn.Parameter(torch.tensor(1.5))
        self.unused, self.tied = nn.Parameter(torch.ones(3)), self.layers[0]
        self.register_buffer("nothing", torch.zeros(0, 3))
        self.register_buffer("flag", torch.tensor(True))
        self.register_buffer("coarse", torch.ones(2, dtype=torch.bfloat16))

    def forward(self, image):
        return super().forward(image) * self.усиление


class Threshold(Faulty):
    """It has no parameters."""

    def __init__(self):
        nn.Module.__init__(self)

    def layers(self, image):
        return torch.cat([-image, image], dim=1).contiguous()


class Frozen(Faulty):
    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)
        self.requires_grad_(False)


class Shrinking(Small):
    def forward(self, image):
        return self.layers(image)[..., 1:-1]
