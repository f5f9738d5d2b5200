"""The checkout's own Python environment, for the scripts beside this file."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")


def prepare() -> None:
    """Make .venv if it is missing, and install again whenever the pins have changed."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("segnet needs Python 3.11 or later. Run this script with a newer Python.")
    pins = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    wanted, stamp = hashlib.sha256(pins).hexdigest(), VENV / "installed.sha256"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing segnet and what it needs into {VENV}. This happens once.", flush=True)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    install = ["-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", ".[dev]"]
    if status := run("python", *install, cwd=ROOT):
        sys.exit(status)
    stamp.write_text(wanted)


def run(program: str, *arguments: str, cwd: Path | None = None) -> int:
    with subprocess.Popen([PROGRAMS / program, *arguments], cwd=cwd) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:  # The program has it too, and needs a moment to save.
                continue
