"""MONAI's settings, set by hand for each task. Triples are z, y, x; a pair makes the network 2D."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    spacing_mm: tuple[float, ...] | None  # None keeps the scans' own.
    patch: tuple[int, ...]
    strides: tuple[int | tuple[int, ...], ...] = (2, 2, 2)
    widths: tuple[int, ...] = (32, 64, 128, 256)
    window: tuple[float, float] | None = None  # For all scans. With none, each gets a z-score.
    radians: float = 0.3
    gain: float = 0.1
    flips: bool = True
    keeps_largest: bool = True  # Of each class's pieces.


RECIPES = {
    "promise12": Recipe((3.6, 1.6, 1.6), (16, 64, 64), ((1, 2, 2), 2, 2)),
    "hippocampus": Recipe((1, 1, 1), (32, 40, 32), keeps_largest=False),
    "heart": Recipe((1.6, 1.6), (96, 96), radians=0.6),
    "neck": Recipe((2.5, 3.9, 3.9), (64, 32, 48), window=(-200, 400), flips=False),
    # Vessels need a level at full resolution.
    "retina": Recipe(None, (64, 64), (1, 2, 2), (16, 32, 64, 128), keeps_largest=False),
    "sarcoma": Recipe((3.3, 4, 4), (32, 32, 32), window=(0, 10), gain=0.5),
}
