"""Five cases from a new scanner: fine-tuning against training from scratch.

A first model trains on all cases but the scanner's. The scanner's first five then train, and its
others are scored.
"""

import argparse
from collections.abc import Collection
from pathlib import Path
from statistics import fmean

import segnet
from benchmarks import arguments, runs
from benchmarks.measuring import print_header, print_row
from segnet.errors import UserError
from segnet.text import plural

SMOKE = {"scanner": [f"Case{number:02}" for number in range(6)], "first_steps": 2, "steps": 2}
_NEW_CASES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser, ["promise12", "neck", "sarcoma"])  # With one case a patient.
    parser.add_argument("--scanner", nargs="+", default=[], metavar="CASE", help="its cases")
    parser.add_argument("--first-steps", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=250, help="on the five cases")
    arguments.add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases = arguments.cases_of(options, scratch, count=8)
    new, scored = options.scanner[:_NEW_CASES], options.scanner[_NEW_CASES:]
    if not scored or not set(options.scanner) < set(cases.names):
        raise UserError(
            f"--scanner takes more than {_NEW_CASES} of the folder's cases, and not all",
            remedy=f"name them as in --scanner {' '.join(cases.names[:2])} ...",
        )

    def train(name: str, used: Collection[str], **training: object) -> Path:
        data = {"validation": 0, "exclude": sorted(set(cases.names) - set(used))}
        config = runs.write_config(scratch / name, cases, data, training=training)
        return segnet.train(config, overrides=options.set)

    def report(name: str, folder: Path) -> None:
        model = segnet.Model.load(folder)
        scores = [fmean(cases.dice(n, model.predict(cases.scan(n))).values()) for n in scored]
        print_row(name, f"{fmean(scores):.3f}", f"{min(scores):.3f}")

    print_header("Model", f"Mean Dice on {plural(len(scored), 'case')}", "Lowest")
    first = train("first", set(cases.names) - set(options.scanner), steps=options.first_steps)
    report("Trained on the other scanners", first)
    report("Fine-tuned", train("tuned", new, steps=options.steps, init_from=str(first)))
    report("From scratch", train("anew", new, steps=options.steps))
