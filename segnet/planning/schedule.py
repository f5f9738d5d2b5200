"""How long a run takes if nobody says, and how often it stops to validate and to save."""

import math
from collections.abc import Sequence
from datetime import timedelta

from segnet.config.schema import Training
from segnet.planning.choices import Choices
from segnet.planning.fingerprint import Fingerprint
from segnet.planning.sizes import Cost, ModelSize, largest_affordable, seconds_for_steps
from segnet.runtime.devices import Device
from segnet.stored.plan import SchedulePlan
from segnet.text import format_duration

_MINUTES = (2, 5, 10, 20, 30, 60)
_DRAWS_PER_CASE, _LEAST_STEPS, _STEPS_PER_CLASS = 20, 2000, 500
_TRAINING_SHARE = 0.96  # Of the time after the start. The rest goes to validating and saving.
_VALIDATING, _SAVING = 0.02, 0.02  # Shares of the budget.
_FORWARD_SHARE = 0.4  # Of a step on a CPU. An accelerator's passes wait for the host.
_SAVED_WEIGHTS_PER_SECOND = 10e6


def suitable_seconds(data: Fingerprint, sizes: Sequence[ModelSize], device: Device) -> float:
    """The shortest of a few round times that gives every case and class enough steps."""
    enough = max(_DRAWS_PER_CASE * data.cases / 2, _LEAST_STEPS) + _STEPS_PER_CLASS * (
        len(data.classes) - 2
    )
    for minutes in _MINUTES:
        size = largest_affordable(sizes, device, None, 60 * minutes)
        if expected_steps(size.cost, device, None, 60 * minutes) >= enough:
            break
    return 60.0 * minutes


def expected_steps(cost: Cost, device: Device, steps: int | None, seconds: float | None) -> int:
    if seconds is None:
        return steps or 1
    fitting = _TRAINING_SHARE * seconds_for_steps(cost, device, seconds) / cost.seconds_on(device)
    rounded = max(round(float(f"{fitting:.2g}")), 1)
    return min(rounded, steps or rounded)


def schedule_for(
    choices: Choices, given: Training, size: ModelSize, device: Device, seconds: float, steps: int
) -> SchedulePlan:
    passes = given.validation_batches * (_FORWARD_SHARE if device.where.type == "cpu" else 1)
    every = choices.choose(
        "training.validate_every",
        given.validate_every,
        100 * math.ceil(passes / _VALIDATING / 100),
        f"validating then takes under {_VALIDATING:.0%} of the time",
    )
    minutes = math.ceil(size.cost.weights / _SAVED_WEIGHTS_PER_SECOND / _SAVING / 60)
    if given.save_every is None:
        reason = f"saving then takes under {_SAVING:.0%} of the time"
        choices.choose("training.save_every", None, format_duration(60 * minutes), reason)
    return SchedulePlan(
        default_seconds=seconds,
        validate_every=every,
        save_every=timedelta(minutes=minutes),
        expected_steps=steps,
        expected_gib=round(size.cost.gib, 1),
    )
