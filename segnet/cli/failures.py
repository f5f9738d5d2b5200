"""A failure that is not the user's mistake, told from its least to its most useful layer."""

import sysconfig
import traceback
from pathlib import Path

import segnet

_LIBRARY_FRAMES = 3


def notes_of(error: BaseException) -> list[str]:
    return list(getattr(error, "__notes__", ()))


def describe_failure(error: Exception, debug: bool) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not _in_library(frame)]
    library = [frame for frame in frames if _in_library(frame)][-_LIBRARY_FRAMES:]
    detail = traceback.format_exception(error) if debug else traceback.format_list(library)
    return "".join(
        [
            "--- Library detail (all of it with --debug) ---\n" if detail else "",
            *detail,
            "--- In segnet and your own code ---\n",
            *traceback.format_list(own),
            "--- Summary ---\n",
            f"Error: {type(error).__name__}: {error}",
        ]
    )


def _in_library(frame: traceback.FrameSummary) -> bool:
    file = Path(frame.filename)
    installed = any(
        file.is_relative_to(sysconfig.get_path(place)) for place in ("stdlib", "purelib", "platlib")
    )
    return installed and not file.is_relative_to(Path(segnet.__file__).parent)
