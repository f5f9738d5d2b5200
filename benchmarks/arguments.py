"""Arguments that several benchmarks take."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import generated
from benchmarks.tasks import FOLDS, TASKS, Cases
from segnet.errors import UserError


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help="as net_segment's"
    )


def add_cases(parser: argparse.ArgumentParser, tasks: Sequence[str] = tuple(TASKS)) -> None:
    layouts = (f"{name}: {TASKS[name].images} and {TASKS[name].labels}" for name in tasks)
    parser.add_argument("task", nargs="?", choices=tasks, default=tasks[0])
    parser.add_argument("data", nargs="?", type=Path, help=f"its folder; {'; '.join(layouts)}")


def cases_of(options: argparse.Namespace, scratch: Path, count: int = FOLDS) -> Cases:
    """Those that `add_cases` asks for. `--smoke` needs no folder, and generates `count` cases."""
    task = TASKS[options.task]
    if options.data:
        return Cases.find(task, options.data)
    if not options.smoke or task.patient or not Path(task.images).suffix:
        raise UserError("no cases are named", remedy="give a task and its folder; see --help.")
    return generated.write_cases_as(task, generated.TINY, count, scratch / "scans")
