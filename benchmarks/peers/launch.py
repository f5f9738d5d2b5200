"""Runs a peer in a process of its own."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks import runs
from benchmarks.peers.job import Job
from benchmarks.tasks import Cases
from segnet.runtime.files import digest


@dataclass(frozen=True)
class Peer:
    name: str
    python: Path
    threads: int
    work: Path  # For preprocessed scans.
    cpu_time: bool = False

    def run(
        self,
        task: str,
        cases: Cases,
        held_out: Sequence[str],
        seconds: float,
        masks: Path,
        seed: int = 0,
    ) -> runs.Trained:
        """The folder of masks must be new. Each held-out case gets CASE.nii.gz in it."""
        files = {name: [str(cases.scan(name)), str(cases.labels(name))] for name in cases.names}
        job = Job(
            task=task,
            values=list(cases.task.values),
            cases=files,
            held_out=list(held_out),
            seconds=seconds,
            threads=self.threads,
            cpu_time=self.cpu_time,
            seed=seed,
            masks=str(masks),
            preprocessed=str(self.work / f"preprocessed-{task}-{digest(files)[:8]}"),
        )
        masks.mkdir(parents=True)
        order, answer = masks.with_name("job.json"), masks.with_name("trained.json")
        order.write_text(json.dumps(asdict(job)))
        runs.run_command([self.python, "-m", f"benchmarks.peers.train_{self.name}", order, answer])
        return runs.Trained(*json.loads(answer.read_text()))
