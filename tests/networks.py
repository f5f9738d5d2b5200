"""Networks as a user would write them, some of which fail when a test says so."""

import os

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
    """FAULT=kind:first:last acts after the forward pass of these training calls, from 1."""

    calls = 0

    def forward(self, image):
        scores = super().forward(image)
        self.calls += self.training
        kind, first, last = os.environ.get("FAULT", "none:0:0").split(":")
        if self.training and int(first) <= self.calls <= int(last):
            if kind == "nan":
                return self.layers(image * torch.nan)
            if kind == "raise":
                raise RuntimeError("injected fault")
            os.kill(os.getpid(), int(kind))
        return scores


class Shrinking(Small):
    def forward(self, image):
        return self.layers(image)[..., 1:-1]
