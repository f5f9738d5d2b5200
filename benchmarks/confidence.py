"""How well a model's estimate of its Dice follows the true one on held-out cases, and its cost.

Each --model is the folder of a run on the task, whose split.json names the held-out cases. Several
runs are pooled, as folds are; with --ensemble they segment together the cases that all held out.
With no model, one trains on fold 0 for --time.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from unittest import mock

import numpy as np
from scipy.stats import spearmanr
from torch import Tensor

import segnet
from benchmarks import arguments, runs
from benchmarks.measuring import print_header, print_row, seconds_of
from benchmarks.tasks import Cases
from segnet.errors import UserError
from segnet.inference.confidence import DiceEstimate
from segnet.inference.records import MaskRecords
from segnet.training.run_dir import RunDir

SMOKE = {"set": ["training.steps=20"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser)
    parser.add_argument("--model", type=Path, action="append", default=[], metavar="DIR")
    parser.add_argument("--ensemble", action="store_true")
    parser.add_argument("--time", help="default: the task's usual budget")
    arguments.add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases = arguments.cases_of(options, scratch, count=15)
    models = options.model
    if not models:
        budget = options.time or f"{cases.task.minutes}m"
        config = runs.write_fold_config(scratch / "run", cases, 0, budget)
        models = [segnet.train(config, overrides=options.set)]
    groups = [models] if options.ensemble else [[model] for model in models]
    rows = [_measure(cases, own, scratch / f"masks-{n}") for n, own in enumerate(groups)]
    estimated, true = np.concatenate([pairs for pairs, _ in rows]).T
    print_header("Task", "Cases", "Dice", "Confidence", "Mean error", "Spearman", "Time")
    print_row(
        cases.task.title,
        len(true),
        f"{true.mean():.3f} ({true.min():.2f} to {true.max():.2f})",
        f"{estimated.mean():.3f}",
        f"{np.abs(estimated - true).mean():.3f}",
        f"{spearmanr(estimated, true).statistic:.2f}",
        f"{max(share for _, share in rows):.1%}",
    )


def _measure(
    cases: Cases, models: Sequence[Path], folder: Path
) -> tuple[list[tuple[float, float]], float]:
    """Each held-out case's confidence and Dice, and the estimate's share of the CPU time."""
    splits = [RunDir(model).load_split() for model in models]
    names = [n for n in cases.names if all(split and n in split.validation for split in splits)]
    if len(names) < 2:
        raise UserError("under two cases are held out", remedy="give the folders of other runs.")
    paths = [cases.scan(name) for name in names]
    spent: list[float] = []
    add = DiceEstimate.add

    def timed_add(estimate: DiceEstimate, probabilities: Tensor) -> None:
        spent.append(seconds_of(lambda: add(estimate, probabilities), time.thread_time))

    began = time.process_time()
    with runs.errors_only(), mock.patch.object(DiceEstimate, "add", timed_add):
        masks = segnet.infer(model=models, inputs=paths, output=folder, overrides=["threads=1"])
    share = sum(spent) / (time.process_time() - began - sum(spent))
    records = dict(MaskRecords(folder).masks())
    pairs = [
        (records[mask].mean_confidence or 0.0, fmean(cases.dice(name, mask).values()))
        for name, mask in zip(names, masks.values(), strict=True)
    ]
    return pairs, share
