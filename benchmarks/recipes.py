"""A recipe on all six tasks at equal work, beside the recipes that were run before.

    python -m benchmarks recipes DATA --name before
    python -m benchmarks recipes DATA --name sgd --set training.optimizer.name=sgd
    python -m benchmarks recipes DATA --tasks heart --labels 3 --name use
    python -m benchmarks recipes DATA --tasks heart --structures overlapping --name whole

DATA has a folder for each task, under the task's name. A recipe is the code as it is, and the keys
that --set gives. Each run has one thread, and the CPU time of two cores for its task's budget, so
other work on the machine changes little. Preprocessing is not charged.

Each run is added to the results file as it ends, and none that is there is repeated. So the command
can be stopped, and several can share a file. The first recipe in it is the baseline.
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import segnet
from benchmarks import few_labels, generated, overlaps, paired, runs
from benchmarks.tasks import FOLDS, TASKS, Cases
from segnet.errors import UserError
from segnet.model.model_dir import ModelDir
from segnet.pipeline.runs import train

SMOKE = {"tasks": ["promise12"], "seeds": [0, 1], "set": ["training.steps=2"]}
_CORES = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="?", type=Path, help="with none, only the results are printed")
    add("--name", default="default", help="of this recipe")
    add("--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="as net_segment's")
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--folds", nargs="+", type=int, choices=range(FOLDS), default=[1])
    add_one = parser.add_mutually_exclusive_group().add_argument
    add_one("--labels", help=f"{few_labels.KINDS}; a published split then replaces the fold")
    add_one(
        "--structures", choices=overlaps.WAYS, help="score nested structures, learnt in this way"
    )
    add("--share", type=float, default=1, help="of each task's budget (default: all of it)")
    add("--results", type=Path, help="default: runs/recipes.jsonl")
    add("--keep", type=Path, help="keep the models, and the cache, in this folder")


def run(options: argparse.Namespace, scratch: Path) -> None:
    file = options.results or (scratch if options.smoke else runs.CHECKOUT) / "runs/recipes.jsonl"
    tasks = options.tasks if options.data or options.smoke else []
    found = {task: _cases(task, options.data, scratch) for task in tasks}
    for seed, fold, task in itertools.product(options.seeds, options.folds, found):
        seconds = round(60 * TASKS[task].minutes * options.share)
        name = f"{task} with {options.labels}" if options.labels else task
        name += " as structures" if options.structures else ""
        setting = paired.Setting(name, seconds, fold, seed)
        if (options.name, setting) not in {(own.recipe, own.setting) for own in paired.read(file)}:
            paired.append(file, _measure(setting, found[task], options, options.keep or scratch))
    if not (results := paired.read(file)):
        raise UserError(f"{file} holds no result", remedy="give the folder of the tasks.")
    paired.print_table(results)


def _cases(task: str, data: Path | None, scratch: Path) -> Cases:
    if data:
        return Cases.find(TASKS[task], data / task)
    return generated.write_cases_as(TASKS[task], generated.TINY, FOLDS, scratch / task)


def _measure(
    setting: paired.Setting, cases: Cases, options: argparse.Namespace, top: Path
) -> paired.Result:
    name, held_out = "-".join(map(str, (options.name, *setting))), cases.held_out(setting.fold)
    data: dict[str, object] = {}
    if options.labels:
        split = few_labels.published_split(cases)
        held_out = [row["case"] for row in split if row["set"] == "validation"] or held_out
        data = few_labels.data_with(options.labels, cases, held_out, top.resolve() / "lists" / name)
    training: dict[str, str] = {}
    if options.structures:
        files = top.resolve() / "structures" / cases.task.title
        data, training = overlaps.settings_for(options.structures, cases, files)
    config = runs.write_config(
        top / name,
        cases,
        {**data, "validation": held_out},
        cache_dir=str((top / "cache").resolve()),
        seed=setting.seed,
        device="cpu",
        threads=1,
        training={"time": f"{_CORES * setting.seconds}s", **training},
    )
    with runs.errors_only():
        segnet.check(config, overrides=options.set)
        settings = segnet.load_config(config, options.set)
        model = train(settings, False, time.process_time(), time.process_time)
        masks = segnet.infer(config, cases="validation", overrides=options.set)
    count = partial(overlaps.counts_of, cases) if options.structures else cases.counts
    counts = {name: count(name, mask) for name, mask in masks.items()}
    return paired.Result(options.name, setting, ModelDir(model).card().steps, counts)
