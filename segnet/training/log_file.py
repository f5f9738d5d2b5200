"""train.log: what segnet says, any failure in full, and the Python stack of a native crash."""

import faulthandler
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from segnet.errors import UserError

log = logging.getLogger(__name__)

LOG_FILE = "train.log"


class _LogFile(logging.FileHandler):
    """A full disk ends the log with one warning, and hides no other failure."""

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif self.level <= logging.CRITICAL:
            self.setLevel(logging.CRITICAL + 1)
            log.warning("%s ends here: %s.", self.baseFilename, error.strerror)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(model_dir: Path) -> Iterator[None]:
    logger, file = logging.getLogger("segnet"), _opened(model_dir / LOG_FILE)
    # Any handler silences Python's last resort, which shows warnings where logging is not set up.
    handlers = [file] if logger.hasHandlers() else [file, logging.lastResort or file]
    level, caught_crashes = logger.level, faulthandler.is_enabled()
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    for handler in handlers:
        logger.addHandler(handler)
    if file.stream:
        faulthandler.enable(file.stream)
    try:
        yield
    except UserError as error:
        # Only its first line, since the details can quote DICOM tags.
        file.handle(logger.makeRecord("segnet", logging.ERROR, "", 0, "%s", (error.what,), None))
        raise
    except BaseException as error:
        details = (type(error), error, error.__traceback__)
        file.handle(logger.makeRecord("segnet", logging.ERROR, "", 0, "Ended early", (), details))
        raise
    finally:
        faulthandler.disable()
        if caught_crashes and sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        for handler in handlers:
            logger.removeHandler(handler)
        logger.setLevel(level)
        file.close()


def _opened(path: Path) -> _LogFile:
    try:
        file = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}",
            remedy="choose a model_dir whose files you may write to.",
        ) from error
    file.setLevel(logging.INFO)
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return file
