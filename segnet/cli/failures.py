"""The words and the exit status for whatever ends a command early.

A failure that is not the user's mistake is told from its least to its most useful layer.
"""

import errno
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import traceback
from pathlib import Path

import segnet
from segnet.errors import (
    RankLost,
    Stopped,
    UserError,
    first_line,
    is_out_of_memory,
    notes_of,
    stage_of,
)
from segnet.runtime import ranks

_LIBRARY_FRAMES, _MESSAGE_LINES = 3, 8
_DISK_FAULTS = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "your quota on the disk is used up",
    errno.EFBIG: "the file would be larger than the system allows",
    errno.EROFS: "the disk is read-only",
}
_DEVICE_WORDS = ("CUDA error", "CUDNN_STATUS", "CUBLAS_STATUS", "cuDNN error", "NCCL error")


def exit_status(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + _as_stop(error).signal_number
    if isinstance(error, RankLost):
        return error.status
    return 2 if isinstance(error, UserError) else 1


def describe(error: BaseException, debug: bool) -> str:
    """Whole lines; none where another rank says the same."""
    if isinstance(error, UserError):
        lines = [f"Error: {error}", *notes_of(error)]
    elif isinstance(error, KeyboardInterrupt):
        lines = (
            [f"{_as_stop(error)}.", *notes_of(error), *_way_on(error)] if ranks.is_main() else []
        )
    elif isinstance(error, RankLost) and not debug:
        # The first rank adds what it has saved.
        speaks = not error.told or (ranks.is_main() and error.status != 2)
        lines = _summary(error) if speaks else []
    else:
        lines = [*_library_detail(error, debug), *_own_frames(error), "--- Summary ---"]
        lines += _summary(error)
    return "".join(f"{line}\n" for line in lines)


def _as_stop(error: KeyboardInterrupt) -> Stopped:
    return error if isinstance(error, Stopped) else Stopped(signal.SIGINT)


def _library_detail(error: BaseException, debug: bool) -> list[str]:
    if debug:
        return ["--- Library detail ---", "".join(traceback.format_exception(error)).rstrip()]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _in_library(frame)]
    # A message from native code can carry hundreds of its frames.
    message = f"{type(error).__name__}: {error}".splitlines()
    more = len(message) - _MESSAGE_LINES
    cut = [f"... and {more} more lines"] if more > 0 else []
    return [
        "--- Library detail (all of it with --debug) ---",
        *(text.rstrip() for text in traceback.format_list(frames[-_LIBRARY_FRAMES:])),
        *message[:_MESSAGE_LINES],
        *cut,
    ]


def _own_frames(error: BaseException) -> list[str]:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not _in_library(f)]
    return ["--- In segnet and your own code ---", "".join(traceback.format_list(frames)).rstrip()]


def _summary(error: BaseException) -> list[str]:
    stage = stage_of(error)
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not _in_library(frame) and not _in_segnet(frame)]
    return [
        f"Error: {f'{stage.doing} failed: ' if stage else ''}{_plain_words(error)}",
        *(f"It happened in your code, at {f.filename} line {f.lineno}." for f in users[-1:]),
        *notes_of(error),
        *_way_on(error),
    ]


def _plain_words(error: BaseException) -> str:
    if is_out_of_memory(error):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        words = _DISK_FAULTS.get(error.errno or 0, error.strerror)
        return f"{words} ({error.filename})" if error.filename else words
    if isinstance(error, RuntimeError) and any(word in str(error) for word in _DEVICE_WORDS):
        return "the graphics card or its driver reported a fault"
    if isinstance(error, KeyError):  # Its text is the bare key.
        return f"{first_line(error)} was looked up and not found"
    return first_line(error)


def _way_on(error: BaseException) -> list[str]:
    stage = stage_of(error)
    started = stage is not None and stage.run_started
    words = [word for word in sys.argv[1:] if not (started and word == "--restart")]
    if not words:  # A rank that segnet started; the command that did so tells it.
        return []
    call = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    if not ranks.launched():
        return [f"To continue: net_segment {call}"]
    if ranks.count() > ranks.local_count():
        return [f"To continue, start torchrun again on each machine, with: -m segnet {call}"]
    return [f"To continue: torchrun --standalone --nproc-per-node={ranks.count()} -m segnet {call}"]


def _in_segnet(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(Path(segnet.__file__).parent)


def _in_library(frame: traceback.FrameSummary) -> bool:
    file = Path(frame.filename)
    installed = any(
        file.is_relative_to(sysconfig.get_path(place)) for place in ("stdlib", "purelib", "platlib")
    )
    # Frozen modules, generated code and compiled extensions have no absolute path.
    unplaced = not file.is_absolute() and not file.exists()
    return (installed or unplaced or "site-packages" in file.parts) and not _in_segnet(frame)
