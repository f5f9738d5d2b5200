"""Cross-validated Dice on a real task, from a three-line config and a time budget.

Each fold is a whole `net_segment train` with an empty cache, so starting and preprocessing count
against the budget. Dice is averaged over cases, and then over classes. A class that neither the
mask nor the label map holds is left out of that case.
"""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, median

import segnet
from benchmarks import arguments, runs
from benchmarks.tasks import FOLDS, Cases
from segnet.errors import UserError
from segnet.text import join_some, plural

SMOKE = {"folds": [0], "set": ["training.steps=2"]}

Scores = Mapping[str, Mapping[int, float]]  # By case, and then by label value.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser)
    parser.add_argument("--time", default="5m", help="budget per fold (default: %(default)s)")
    parser.add_argument("--folds", type=int, nargs="+", default=range(FOLDS), choices=range(FOLDS))
    parser.add_argument("--keep", type=Path, help="keep the runs in this folder")
    arguments.add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases = arguments.cases_of(options, scratch)
    folders = {fold: (options.keep or scratch) / f"fold_{fold}" for fold in options.folds}
    if taken := [str(folder) for folder in folders.values() if folder.exists()]:
        remedy = "give --keep another folder."
        raise UserError(f"an earlier run is in {join_some(taken)}", remedy=remedy)
    scores: dict[str, Mapping[int, float]] = {}
    for fold, folder in folders.items():
        scores |= _run_fold(cases, fold, folder, options)
    print(f"All: {summary(scores)}")


def summary(scores: Scores) -> str:
    values = sorted({value for own in scores.values() for value in own})
    classes = [fmean(own[value] for own in scores.values() if value in own) for value in values]
    cases = {case: fmean(own.values()) for case, own in scores.items() if own}
    lowest = min(cases, key=cases.__getitem__)
    text = f"Dice {fmean(classes):.4f}"
    if len(classes) > 1:
        text += f" (classes: {', '.join(f'{mean:.4f}' for mean in classes)})"
    return (
        f"{text} on {plural(len(cases), 'case')}, median {median(cases.values()):.3f}, "
        f"lowest {cases[lowest]:.3f} ({lowest})"
    )


def _run_fold(cases: Cases, fold: int, folder: Path, options: argparse.Namespace) -> Scores:
    config = runs.write_fold_config(folder, cases, fold, options.time)
    trained = runs.train_by_command(config, options.set)
    began = time.monotonic()
    masks = segnet.infer(config, cases="validation", overrides=options.set)
    scores = {name: cases.dice(name, mask) for name, mask in masks.items()}
    print(
        f"Fold {fold}: {summary(scores)}; {trained.steps} steps, {trained.seconds:.0f} s to train, "
        f"{time.monotonic() - began:.0f} s to segment and score",
        flush=True,
    )
    return scores
