"""A recipe on all six tasks at equal work, beside the recipes that were run before.

    python -m benchmarks recipes DATA --name before
    python -m benchmarks recipes DATA --name sgd --set training.optimizer.name=sgd
    python -m benchmarks recipes DATA --name monai --monai
    python -m benchmarks recipes DATA --tasks heart --labels 3 --name use
    python -m benchmarks recipes DATA --tasks heart --structures overlapping --name whole

DATA has a folder for each task, under the task's name. A recipe is the code as it is, and the keys
that --set gives. Each run has one thread, and the CPU time of two cores for its task's budget, so
other work on the machine changes little. Preprocessing is not charged. With --clock it is a whole
`net_segment train` on all cores, with an empty cache: only that shows what threads cost.

Each run is added to the results file as it ends, and none that is there is repeated. So the command
can be stopped, and several can share a file. The first recipe in it is the baseline.
"""

import argparse
import itertools
import sys
from functools import partial
from pathlib import Path

import segnet
from benchmarks import few_labels, generated, overlaps, paired, runs
from benchmarks.peers.launch import Peer
from benchmarks.tasks import FOLDS, TASKS, Cases
from segnet.errors import UserError
from segnet.runtime.devices import usable_threads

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
    add_one("--monai", action="store_true", help="train a MONAI UNet instead, set by hand")
    add_one("--labels", help=f"{few_labels.KINDS}; a published split then replaces the fold")
    add_one(
        "--structures", choices=overlaps.WAYS, help="score nested structures, learnt in this way"
    )
    add("--share", type=float, default=1, help="of each task's budget (default: all of it)")
    add("--clock", action="store_true", help="budgets by the clock, on an idle machine")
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
            measure = _measure_monai if options.monai else _measure
            paired.append(file, measure(setting, found[task], options, options.keep or scratch))
    if not (results := paired.read(file)):
        raise UserError(f"{file} holds no result", remedy="give the folder of the tasks.")
    paired.print_table(results)


def _cases(task: str, data: Path | None, scratch: Path) -> Cases:
    if data:
        return Cases.find(TASKS[task], data / task)
    return generated.write_cases_as(TASKS[task], generated.TINY, FOLDS, scratch / task)


def _measure_monai(
    setting: paired.Setting, cases: Cases, options: argparse.Namespace, top: Path
) -> paired.Result:
    masks = top.resolve() / "-".join(map(str, (options.name, *setting))) / "masks"
    threads, seconds = _threads_and_seconds(setting, options.clock)
    peer = Peer("monai", Path(sys.executable), threads, top, cpu_time=not options.clock)
    held_out = cases.held_out(setting.fold)
    trained = peer.run(setting.task, cases, held_out, seconds, masks, setting.seed)
    counts = {name: cases.counts(name, masks / f"{name}.nii.gz") for name in held_out}
    return paired.Result(options.name, setting, trained.steps, counts)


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
    threads, seconds = _threads_and_seconds(setting, options.clock)
    config = runs.write_config(
        top / name,
        cases,
        {**data, "validation": held_out},
        cache_dir="cache" if options.clock else str((top / "cache").resolve()),
        seed=setting.seed,
        device="cpu",
        threads=threads,
        training={"time": f"{seconds}s", **training},
    )
    with runs.errors_only():
        learn = runs.train_by_command if options.clock else runs.train_in_cpu_time
        steps = learn(config, options.set).steps
        masks = segnet.infer(config, cases="validation", overrides=options.set)
    count = partial(overlaps.counts_of, cases) if options.structures else cases.counts
    counts = {name: count(name, mask) for name, mask in masks.items()}
    return paired.Result(options.name, setting, steps, counts)


def _threads_and_seconds(setting: paired.Setting, clock: bool) -> tuple[int, int]:
    return (usable_threads(), setting.seconds) if clock else (1, _CORES * setting.seconds)
