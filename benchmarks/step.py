"""Milliseconds a training step of the planned U-Net: eager, as CUDA graphs, and compiled.

The scans are generated. Batches come from the real loader, with its augmentation, and each is made
while the device works on the one before, as in training. Validation and checkpoints are left out.
Each kind of step starts from new weights, and its figure is the median of the rounds.
"""

import argparse
from contextlib import closing
from pathlib import Path
from statistics import median

import torch

from benchmarks import arguments, generated, runs
from benchmarks.measuring import print_header, print_row, seconds_of
from segnet.errors import UserError
from segnet.pipeline.train import RunSetup, build_state
from segnet.runtime.devices import choose_device
from segnet.text import format_shape
from segnet.training.cuda import GraphedStep, compile_objective
from segnet.training.objective import Objective
from segnet.training.step import TrainStep
from segnet.transforms.loader import PatchLoader

KINDS = ("eager", "graphed", "compiled", "compiled-graphed")
SMOKE = {"device": "cpu", "patches": [(16, 16, 8)], "kinds": ["eager"], "steps": 2, "rounds": 1}
_SCANS, _WARM_UP, _LR_FACTOR = 4, 20, 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, patches = parser.add_argument, [(40, 56, 40), (96, 96, 64)]
    add("--patches", nargs="+", type=_sides, default=patches, help="default: 40x56x40 96x96x64")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS[:2], help="default: eager graphed")
    add("--device", default="cuda")
    add("--time", default="5m", help="the budget to plan for (default: %(default)s)")
    add("--steps", type=int, default=100, help="in a round (default: %(default)s)")
    add("--rounds", type=int, default=3)
    arguments.add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    device = choose_device(options.device)
    if not device.is_cuda and any("graphed" in kind for kind in options.kinds):
        raise UserError("CUDA graphs need a CUDA card", remedy="add --kinds eager.")
    print(f"torch {torch.__version__} on {device.name}; ms a step (fastest to slowest round)")
    print_header("Patch", "Batch", "Weights", *options.kinds)
    for number, patch in enumerate(options.patches):
        cases = generated.write_cases(generated.around_patch(patch), _SCANS, scratch / f"{number}")
        config = runs.write_config(
            cases.folder / "run",
            cases,
            {"spacing_mm": [1, 1, 1], "validation": 0},
            device=options.device,
            training={"window_voxels": list(patch), "time": options.time},
        )
        with runs.before_first_step(config, options.set) as setup:
            cells = []
            for kind in options.kinds:
                times = _milliseconds(_make_step(kind, setup), setup.loader, options)
                cells.append(f"{median(times):.2f} ({min(times):.2f} to {max(times):.2f})")
        weights = sum(weight.numel() for weight in setup.state.network.parameters())
        batch_size = setup.run.plan.patches.batch_size
        print_row(format_shape(patch), batch_size, f"{weights / 1e6:.1f} M", *cells)


def _sides(text: str) -> tuple[int, int, int]:
    x, y, z = map(int, text.split("x"))
    return x, y, z


def _make_step(kind: str, setup: RunSetup) -> TrainStep:
    plan, batch = setup.run.plan, setup.loader.draw(0)
    state = build_state(plan, setup.state.device, None, None, None)
    step = (GraphedStep if "graphed" in kind else TrainStep)(state, Objective(plan, state.network))
    if "compiled" in kind:
        compile_objective(step, batch)
    if isinstance(step, GraphedStep):
        step.warm_up(batch)
    return step


def _milliseconds(step: TrainStep, loader: PatchLoader, options: argparse.Namespace) -> list[float]:
    """A step's mean in each round."""
    device = step.state.device
    with closing(loader.stream(0)) as stream:
        ready = [next(stream)]

        def take(steps: int) -> None:
            for _ in range(steps):
                step(ready.pop(), _LR_FACTOR, loader.seed, lambda: ready.append(next(stream)))
            if device.is_cuda:
                torch.cuda.synchronize(device.where)

        take(min(_WARM_UP, options.steps))
        rounds = [seconds_of(lambda: take(options.steps)) for _ in range(options.rounds)]
    return [1000 * seconds / options.steps for seconds in rounds]
