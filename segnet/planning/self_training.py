"""Whether a run labels scans for itself, and how much it learns from them."""

import math

import numpy as np

from segnet.planning.fingerprint import Fingerprint
from segnet.planning.scales import log_ramp
from segnet.stored.plan import Preprocessing, SelfTrainingPlan
from segnet.volumes.geometry import as_floats

_ROUNDS = (0.2, 0.35, 0.5, 0.7)
FIRST_STEP = 700  # The mistakes of an earlier teacher would be learnt, and stay.
# While labelled cases still have much to teach, a patch is better spent on them.
_DRAWS, _SHARES = (30, 200), (0.1, 0.5)
# Voxels. Between strokes an outline is a guess, which the Potts loss must be free to move.
_MARGIN = 2
_FINER = 2  # A teacher draws on a grid up to this much finer than the network's, as people do.


def self_training(
    data: Fingerprint, how: Preprocessing, steps: int, draws: float
) -> SelfTrainingPlan | None:
    """`draws` is how often each labelled case would be seen."""
    if not (scans := data.unlabelled + data.sparse):
        return None
    share = log_ramp(draws, _DRAWS, _SHARES)
    rounds = tuple(own for own in _ROUNDS if own * steps >= FIRST_STEP)
    if not rounds:
        rounds, share = _ROUNDS[-1:], _SHARES[0]
    spacing = np.array(how.spacing_mm or data.spacing_mm)
    labels = np.clip(data.spacing_mm, spacing / _FINER, spacing)
    return SelfTrainingPlan(
        rounds=rounds,
        share=max(round(min(share, scans / (scans + data.cases)), 2), 0.01),
        scan_voxels=math.prod(how.size_voxels or np.ceil(data.extent_mm / spacing).astype(int)),
        margin_mm=0 if data.thickness_known else _MARGIN * float(spacing.min()),
        label_spacing_mm=as_floats(labels) if how.spacing_mm and not how.size_voxels else None,
    )
