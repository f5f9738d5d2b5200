"""Whether the planner copes with kinds of data that the real tasks lack.

Each kind is generated, trained from a three-line config and a budget, and scored on cases that did
not train. The scans are synthetic and easy: a low Dice shows a bad plan, and a high one proves
little.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import segnet
from benchmarks import arguments, generated, runs
from benchmarks.generated import MIDDLE, Anatomy, Organ
from benchmarks.measuring import print_header, print_row
from segnet.model.model_dir import ModelDir


@dataclass(frozen=True)
class Kind:
    anatomy: Anatomy
    cases: int = 10
    suffix: str = ".mha"


def _ct(size: tuple[int, int, int], spacing: tuple[float, float, float], *organs: Organ) -> Anatomy:
    return Anatomy(size, spacing, organs, tissue=(30,), air=-1000)


_BALL, _KIDNEY = (0.3, 0.3, 0.4), (0.15, 0.18, 0.4)
_KIDNEYS = (Organ((-0.4, 0.2, 0), _KIDNEY, (150,)), Organ((0.4, 0.2, 0), _KIDNEY, (150,)))
_TUMOUR = (
    Organ(MIDDLE, _BALL, (500, 90, 9, 2)),
    Organ(MIDDLE, (0.15, 0.15, 0.2), (500, 90, 14, 2)),
)
_STAIN = (Organ(MIDDLE, _BALL, (150, 110, 130)),)
_LESION = (Organ(MIDDLE, (0.035, 0.035, 0.07), (220,)),)
KINDS = {
    "ct": Kind(_ct((128, 128, 48), (2.5, 2.5, 4), Organ(MIDDLE, _BALL, (70,)))),
    "paired": Kind(_ct((128, 96, 48), (2.5, 2.5, 4), *_KIDNEYS)),
    "channels": Kind(Anatomy((64, 72, 56), (2, 2, 2), _TUMOUR, (500, 60, 9, 2), air=0, noise=0.1)),
    "colour": Kind(Anatomy((256, 192, 1), (1, 1, 1), _STAIN, (130,) * 3, air=20), suffix=".png"),
    "lesion": Kind(Anatomy((96, 96, 48), (1, 1, 1), _LESION, wander=0.4)),
    "three": Kind(Anatomy((96, 96, 24), (1, 1, 3), (Organ(MIDDLE, _BALL, (150,)),)), cases=5),
    "large": Kind(_ct((512, 512, 600), (0.8, 0.8, 1), Organ(MIDDLE, (0.3, 0.3, 0.2), (90,))), 5),
}
SMOKE = {
    "kinds": ["paired", "channels", "colour"],
    "shrink": 4,
    "time": "10s",
    "set": ["training.steps=1"],
    "least_dice": 0,
}
_SHOWN = {
    "data.modality": "Modality",
    "data.spacing_mm": "Spacing",
    "training.window_voxels": "Patch",
    "augmentation.flip": "Flip",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    add("--time", default="1m", help="budget for each (default: %(default)s)")
    add("--least-dice", type=float, default=0.7, help="fail under it (default: %(default)s)")
    add("--shrink", type=int, default=1, help="divide the scans' sides by this")
    arguments.add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    print_header("Kind", *_SHOWN.values(), "Steps", "Dice")
    failed = []
    for name in options.kinds:
        if _train_and_score(name, scratch / name, options) < options.least_dice:
            failed.append(name)
        shutil.rmtree(scratch / name)  # The large scans take gigabytes.
    if failed:
        sys.exit(f"Failed: Dice is under {options.least_dice} for {', '.join(failed)}")


def _train_and_score(name: str, folder: Path, options: argparse.Namespace) -> float:
    kind = KINDS[name]
    x, y, z = (max(side // options.shrink, 1) for side in kind.anatomy.size)
    anatomy = replace(kind.anatomy, size=(x, y, z))
    cases = generated.write_cases(anatomy, kind.cases, folder, kind.suffix)
    data, training = {"validation": list(cases.names[:2])}, {"time": options.time}
    config = runs.write_config(folder / "run", cases, data, training=training)
    model = segnet.train(config, overrides=options.set)
    masks = segnet.infer(config, overrides=options.set)
    dice = fmean(score for case, mask in masks.items() for score in cases.dice(case, mask).values())
    card = ModelDir(model).card().model_dump()
    plan = {made["key"]: made["value"] for made in card["record"]["plan"]["decisions"]}
    print_row(name, *(plan[key] for key in _SHOWN), card["steps"], f"{dice:.3f}")
    return dice
