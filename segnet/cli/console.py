"""What the terminal shows: messages, the progress bar, and the exit status."""

import io
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from segnet.cli.failures import describe_failure, notes_of
from segnet.errors import Stopped, UserError


class TerminalHandler(logging.Handler):
    """Progress is a bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._bar: Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress and self._console.is_interactive:
            self._show(str(progress), progress.share)
        elif record.levelno >= logging.WARNING:
            typer.echo(f"Warning: {record.getMessage()}", file=sys.stderr)
        elif record.levelno >= logging.INFO:
            self._console.out(record.getMessage(), highlight=False)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show(self, text: str, share: float) -> None:
        if self._bar is None:
            columns = (BarColumn(16), TaskProgressColumn(), TextColumn("{task.description}"))
            self._bar = Progress(*columns, console=self._console, refresh_per_second=2)
            self._bar.add_task(text, total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=text, completed=share)
        if share >= 1:
            self.close()


@contextmanager
def reporting(debug: bool) -> Iterator[None]:
    """Show what segnet logs, and turn a failure into words and an exit status."""
    try:
        with _logging_to_terminal():
            yield
    except UserError as error:
        raise _exit(2, f"Error: {error}", error) from None
    except Stopped as stop:
        raise _exit(128 + stop.signal_number, f"{stop}.", stop) from None
    except KeyboardInterrupt as stop:
        raise _exit(128 + signal.SIGINT, "Stopped by SIGINT.", stop) from None
    except Exception as error:  # noqa: BLE001  Every failure is shown.
        raise _exit(1, describe_failure(error, debug), error) from None


@contextmanager
def _logging_to_terminal() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name in another script must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("segnet"), TerminalHandler(Console())
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


def _exit(status: int, message: str, error: BaseException) -> typer.Exit:
    typer.echo("\n".join([message, *notes_of(error)]), err=True)
    return typer.Exit(status)
