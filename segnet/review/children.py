"""Starting the processes that train and predict."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def start(module: str, *words: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """In a group of its own, so that a Ctrl-C reaches only the server, which ends it in order."""
    paths = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", module, *words],
        env={**os.environ, "PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8"},
        process_group=None if sys.platform == "win32" else 0,
        **streams,
    )
