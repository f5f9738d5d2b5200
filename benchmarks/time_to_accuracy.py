"""Time to accuracy: segnet beside nnU-Net and a MONAI UNet, on the same fold, cores and budget.

segnet's budget pays for its whole command, with an empty cache. A peer's pays for its steps alone:
starting, planning and preprocessing are free. Nobody uses test-time augmentation, and
`segnet.evaluate` scores all masks on the scans' own grids. The peers' settings are in
benchmarks/peers/.

Each result is added to the results file as it ends, and the plot is drawn anew from that file.
A run that is in the file is not repeated. nnU-Net needs an environment of its own:

    python -m venv ENV && ENV/bin/pip install nnunetv2==2.8.1
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import segnet
from benchmarks import arguments, runs
from benchmarks.peers import results
from benchmarks.peers.launch import Peer
from benchmarks.tasks import FOLDS, Cases
from segnet.config.values import parse_duration
from segnet.errors import UserError
from segnet.runtime.devices import usable_threads
from segnet.text import format_duration

SMOKE = {"times": [1]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(
        parser, ["promise12", "hippocampus"]
    )  # Those that nnU-Net reads as they are.
    add, systems = parser.add_argument, list(results.SYSTEMS)
    add("--fold", type=int, choices=range(FOLDS), default=0)
    add("--systems", nargs="*", choices=systems, default=systems, help="with none, only plot")
    add("--times", nargs="+", type=_seconds, default=[60, 120, 300, 600], help="1m 2m 5m 10m")
    add("--nnunet", type=Path, metavar="ENV/bin/python", help="a Python that has nnunetv2")
    add("--again", action="store_true", help="repeat finished runs; the latest result counts")
    add("--results", type=Path, help="default: docs/time-to-accuracy.csv; the plot goes beside it")
    add("--work", type=Path, help="for masks and preprocessed scans (default: runs/peers)")


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases, top = arguments.cases_of(options, scratch), scratch if options.smoke else runs.CHECKOUT
    file = options.results or top / "docs/time-to-accuracy.csv"
    setting = results.Setting(options.task, len(cases.names), options.fold, usable_threads())
    systems, pythons = list(options.systems), {"monai": Path(sys.executable)}
    if options.nnunet:
        if not options.nnunet.is_file():
            raise UserError(f"{options.nnunet} is no file", remedy="give --nnunet a Python.")
        pythons["nnunet"] = options.nnunet.absolute()  # Resolved, it would leave its environment.
    elif "nnunet" in systems:
        print("nnU-Net is passed over, since --nnunet names no Python that has it.")
        systems.remove("nnunet")
    comparison = _Comparison(
        cases, setting, (options.work or top / "runs/peers").resolve(), pythons
    )

    done = {} if options.again else results.read(file, setting)
    wanted = dict.fromkeys((system, time) for time in options.times for system in systems)
    to_do = [own for own in wanted if own not in done]
    total = format_duration(sum(seconds for _, seconds in to_do))
    print(f"{setting}. Runs to make: {len(to_do)} of {len(wanted)}, {total} in all.", flush=True)
    for system, seconds in to_do:
        result = comparison.measure(system, seconds)
        results.append(file, setting, result)
        print(result, flush=True)
    if not (measured := results.read(file, setting)):
        raise UserError(f"{file} has no result for this setting", remedy="name some --systems.")
    plot = file.with_suffix(".png")
    results.plot(plot, setting, measured.values())
    print(f"\n{results.table(measured)}\n\nThe plot is in {plot}")


def _seconds(text: str) -> int:
    return max(round(parse_duration(text).total_seconds()), 1)


@dataclass(frozen=True)
class _Comparison:
    cases: Cases
    setting: results.Setting
    work: Path
    pythons: dict[str, Path]  # By peer.

    def measure(self, system: str, seconds: int) -> results.Result:
        self.work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{system}-{seconds}s-", dir=self.work))
        masks, held_out = folder / "masks", self.cases.held_out(self.setting.fold)
        if system == "segnet":
            trained = self._run_segnet(seconds, held_out, masks)
        else:
            peer = Peer(system, self.pythons[system], self.setting.threads, self.work)
            trained = peer.run(self.setting.task, self.cases, held_out, seconds, masks)
        others = [name for name in self.cases.names if name not in held_out]
        summary = segnet.evaluate(
            predictions=masks,
            labels=self.cases.folder / self.cases.task.labels,
            output=folder / "scores",
            overrides=[f"data.exclude={json.dumps(others)}"],
        )
        (scores,) = summary["sets"].values()
        dice = round(scores["mean_dice"], 4)
        return results.Result(system, seconds, round(trained.seconds, 1), trained.steps, dice)

    def _run_segnet(self, seconds: int, held_out: list[str], masks: Path) -> runs.Trained:
        """It is told the cases by name, so that it holds out just those that the peers do."""
        data, training = {"validation": held_out}, {"time": f"{seconds}s"}
        config = runs.write_config(masks.with_name("segnet"), self.cases, data, training=training)
        overrides = ["device=cpu", f"threads={self.setting.threads}", "inference.mirror=false"]
        trained = runs.train_by_command(config, overrides)
        segnet.infer(config, output=masks, overrides=overrides)
        return trained
