"""Networks as a user would write them, some of which fail when a test says so."""

import ctypes
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from segnet.transforms import cache as caching
from segnet.transforms import preprocess as preparation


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

    def __init__(self, in_channels, num_classes, width=4):
        super().__init__(in_channels, num_classes, width)
        if kind := os.environ.get("FAULT_WHEN_BUILT"):
            _act(kind)

    def forward(self, image):
        logits = super().forward(image)
        if not self.training or image.is_meta:
            return logits
        self.calls += 1
        kinds, first, last = os.environ.get("FAULT", "none:0:0").split(":")
        chosen = os.environ.get("FAULT_RANK") in (None, os.environ.get("RANK"))
        if not chosen or not int(first) <= self.calls <= int(last):
            return logits
        if kinds == "nan":
            return self.layers(image * torch.nan)
        if kinds == "gradient":  # The root of 0 is 0, and its slope is infinite.
            return logits + (logits - logits.detach()).sqrt()
        for kind in kinds.split("+"):
            _act(kind)
        return logits


def _act(kind):
    if kind == "raise":
        raise RuntimeError("injected fault")
    if kind == "library":
        nn.BatchNorm1d(1)(torch.zeros(1, 1))
    elif kind == "memory":
        torch.empty(2**60, dtype=torch.uint8)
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


class Halving(nn.Module):
    """A U-Net of the textbook, whose sides must be multiples of 4."""

    def __init__(self, in_channels, num_classes, inputs=None, outputs=None):
        super().__init__()
        self.stem = nn.Conv3d(inputs or in_channels, 4, 3, padding=1)
        self.body = _Skip(_Skip(nn.Identity(), 4), 8)
        self.head = nn.Conv3d(12, outputs or num_classes, 1)

    def forward(self, image):
        return self.head(self.body(self.stem(image)))


class _Skip(nn.Module):
    def __init__(self, inner, inner_width):
        super().__init__()
        self.inner, self.up = inner, nn.ConvTranspose3d(inner_width, inner_width, 2, 2)

    def forward(self, features):
        below = self.inner(functional.max_pool3d(features, 2))
        return torch.cat([features, self.up(below)], dim=1)


class Peeking(Halving):
    """It looks at values, which `meta` does not have."""

    def forward(self, image):
        return super().forward(image / max(image.abs().max().item(), 1))


class Greedy(Small):
    """Beyond 3000 voxels in a batch, it asks for more memory than there is."""

    def forward(self, image):
        if image.numel() > 3000:
            torch.empty(2**60, dtype=torch.uint8, device=image.device)
        return super().forward(image + image.min().item())


class Deep(Small):
    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)
        self.side = nn.Conv3d(in_channels, num_classes, 2, 2)

    def forward(self, image):
        logits = super().forward(image)
        return (logits, self.side(image)) if self.training else logits


class Fatal(Small):
    """In any process but PARENT, it leaves a mark in trials.txt and aborts."""

    def __init__(self, in_channels, num_classes, width=4):
        super().__init__(in_channels, num_classes, width)
        if os.getpid() != int(os.environ["PARENT"]):
            _mark("trials.txt")
            _limit("CORE", 0)
            os.abort()


def _marked_preprocess(*arguments):
    """A network is built before any case is prepared, so this reaches every real process."""
    _mark("prepared.txt")
    return preparation.preprocess(*arguments)


def _mark(name):
    with Path(name).open("a") as marks:
        marks.write("x")


class Witness(Faulty):
    """Each rank notes the patches that it sees, its weights at the time, and what it prepares."""

    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)
        caching.preprocess = _marked_preprocess

    def forward(self, image):
        if self.training and not image.is_meta:
            with Path(f"rank{os.environ.get('RANK')}.txt").open("a") as notes:
                notes.write(f"{image.sum().item()} {self.layers[0].weight.sum().item()}\n")
        return super().forward(image)
