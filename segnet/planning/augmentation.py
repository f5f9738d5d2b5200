"""How much the patches vary. A run that sees each voxel often needs more, and can afford it."""

from collections.abc import Sequence

import numpy as np

from segnet.config.schema import Augmentation
from segnet.planning.choices import Choices
from segnet.planning.fingerprint import Fingerprint
from segnet.planning.geometry import VERY_THICK, Flags, fine_axes
from segnet.planning.scales import log_ramp
from segnet.planning.sizes import ModelSize
from segnet.stored.plan import AXES, AugmentationPlan, Axis, Modality
from segnet.text import join_some

_MILD, _STRONG = 17.5, 280  # Patches drawn from each case, at a strength of 0 and of 1.
# Patches in a run. With fewer, a network cannot learn that much variety, however few the cases.
_FOR_STRENGTH, _LEAST_STRENGTH = (1000, 8000), 0.3
_WIDEST_SCALING, _FREE_SCALING = 1.5, 1.25  # Beyond the second, free axes would distort shapes.
_FEW_CASES, _MORE_DEGREES = (6, 32), 35
_FEW_FOR_SYNTHESIS = (2, 6)  # With more cases, made-up ones only take time from the real ones.
_FEW_FOR_POSES = (20, 80)  # Ten patients can all lie one way, where a quarter lie another.
_ROOM_FOR_MORE = (0.6, 1)  # The strengths at which what few cases need begins, and is whole.
_DELICATE = 1.5  # Voxels across the finest parts of a class, whichever way they are crossed.
_WIDEST_GAIN = 2.0  # Set by the sarcoma.


def augmentation(
    choices: Choices,
    data: Fingerprint,
    given: Augmentation,
    size: ModelSize,
    steps: int,
    draws: float,
    kinds: Sequence[Modality],
) -> AugmentationPlan:
    """`draws` is how often each case's structures will be seen."""
    patches = steps * size.batch_size
    learnable = log_ramp(patches, _FOR_STRENGTH, (_LEAST_STRENGTH, 1))
    strength = choices.choose(
        "augmentation.strength",
        given.strength,
        round(min(log_ramp(draws, (_MILD, _STRONG)), learnable), 1),
        f"each case will be seen about {draws:,.0f} times, in {patches:,} patches in all",
    )

    def grown(mild: float, strong: float) -> float:
        return round(mild + strength * (strong - mild), 2)

    spacing, flat = np.array(size.spacing_mm), np.equal(size.patch, 1)
    fine = fine_axes(spacing, flat)
    is_delicate = bool(data.finest_mm < _DELICATE * spacing[fine].min(initial=np.inf))
    across = _named(flat if flat.any() else ~fine)
    turned = across if len(across) == 1 else AXES
    scaled = _named(~flat & (spacing <= VERY_THICK * min(spacing[~flat], default=0)))
    deviations = 2 + 4 / data.cases**0.5  # Few cases seldom hold the extremes.
    varied = min(float(np.exp(deviations * data.size_spread)), _WIDEST_SCALING)
    # A handful of cases cannot show how anatomy lies and how large it gets.
    room = float(np.interp(strength, _ROOM_FOR_MORE, [0, 1]))
    unseen = room * log_ramp(data.cases, _FEW_CASES, (1, 0))
    # Wide turns about all three axes would give far more poses than a run can learn.
    wider = unseen * (len(turned) == 1)
    if flat.any() and not is_delicate:  # Slices learn them cheaply, so the doubt can last longer.
        wider = min(2 * strength, 1) * log_ramp(data.cases, _FEW_FOR_POSES, (1, 0))
    angle = round(grown(10, 25) + wider * _MORE_DEGREES, 2)
    factor = round(max(grown(1.15, 1.3) + unseen * (_WIDEST_SCALING - 1.3), varied), 2)
    gain, why = grown(1.05, 1.2), "the scans' values have a meaning"
    if "mr" in kinds:
        gain, why = grown(1.15, 1.7), "MR has no fixed scale"
    shift = round(gain - 1, 2)
    gain, why_gain = max((gain, why), _uptake_gain(data, kinds), key=lambda own: own[0])
    # Strokes give no shape to work with, and mirror images are told apart by their surroundings.
    made_up = flat.any() and not (is_delicate or data.sparse or data.mirrored)
    synthesis = made_up * room * log_ramp(data.cases, _FEW_FOR_SYNTHESIS, (1, 0))
    together = given.scaling is None and factor > _FREE_SCALING
    return AugmentationPlan(
        rotation=choices.choose(
            "augmentation.rotation",
            given.rotation,
            dict.fromkeys(turned, (-angle, angle)),
            "slices turn in their plane" if len(turned) == 1 else "anatomy varies in its tilt",
        ),
        scaling=choices.choose(
            "augmentation.scaling",
            given.scaling,
            dict.fromkeys(scaled, (round(1 / factor, 2), factor)),
            f"the structures' lengths vary by about {data.size_spread:.0%} among the cases",
        ),
        scale_axes_together=choices.choose(
            "augmentation.scale_axes_together",
            given.scale_axes_together,
            together,
            "so wide a range would distort shapes" if together else "anatomy varies in shape",
        ),
        probability=choices.choose(
            "augmentation.probability",
            given.probability,
            grown(0.3, 0.5) if is_delicate else grown(0.4, 0.9),
            "resampling blurs a class that is in parts one voxel thin"
            if is_delicate
            else "the other patches stay as sharp as those of inference",
        ),
        flip=_flip(choices, data, given),
        intensity_scale=choices.choose(
            "augmentation.intensity_scale",
            given.intensity_scale,
            (round(1 / gain, 2), gain),
            why_gain,
        ),
        intensity_shift=choices.choose(
            "augmentation.intensity_shift", given.intensity_shift, (-shift, shift), why
        ),
        strength=strength,
        distortion=0 if is_delicate else round(unseen, 1),
        synthesis=round(synthesis, 1),
        degrades=not is_delicate,
        fine_axes=_named(fine),
        uneven_channels=tuple(n for n, kind in enumerate(kinds) if kind in ("mr", "colour")),
        **given.model_dump(include={"elastic", "bias_field"}),
    )


def _uptake_gain(data: Fingerprint, kinds: Sequence[Modality]) -> tuple[float, str]:
    """Lesions that vary this much in uptake are not told by it, and a fainter one will come.

    All channels share one range of gains, so this is only for PET alone.
    """
    spread = min(own.label_spread for own in data.intensities) if set(kinds) == {"pet"} else 0
    gain = round(min(float(np.exp(spread)), _WIDEST_GAIN), 2)
    return gain, f"the classes' uptake varies by about {np.exp(spread):.2g} times among the cases"


def _named(chosen: Flags) -> tuple[Axis, ...]:
    return tuple(axis for axis, own in zip(AXES, chosen, strict=True) if own)


def _flip(choices: Choices, data: Fingerprint, given: Augmentation) -> tuple[Axis, ...]:
    sideways = AXES[data.left_right_axis]
    pairs = join_some(f"{one} and {other}" for one, other in data.mirrored)
    if data.mirrored and sideways in (given.flip or ()):
        choices.warnings.append(
            f"augmentation.flip swaps left and right, and the classes {pairs} are each other's "
            f"mirror images: the network will confuse them. Take {sideways} out of it."
        )
    if data.mirrored:
        reason = f"the classes {pairs} are each other's mirror images"
    elif data.one_sided:
        reason = "a class keeps to one side of the body"
    else:
        reason = "no class keeps to the left or the right"
    planned = () if data.mirrored or data.one_sided else (sideways,)
    return choices.choose("augmentation.flip", given.flip, planned, reason)
