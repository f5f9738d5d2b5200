"""What the terminal shows: messages, the progress bar, and the exit status."""

import faulthandler
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from segnet.cli.failures import describe, exit_status
from segnet.errors import ScanWarning
from segnet.runtime import ranks
from segnet.runtime.signals import stopping_on_signals


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit, and a closed `tee` or `head` is no reason to end a run."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class TerminalHandler(logging.Handler):
    """Progress is a bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._bar: Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if ranks.is_heard():
            with suppress(OSError):  # A run outlives its terminal, and train.log goes on.
                self._print(record)

    def _print(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        if progress and self._console.is_interactive:
            self._show(str(progress), progress.share)
        elif record.levelno >= logging.WARNING:
            typer.echo(f"Warning: {record.getMessage()}", file=sys.stderr)
        elif record.levelno >= logging.INFO:
            self._console.out(record.getMessage(), highlight=False)

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):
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
    if sys.__stderr__ and not faulthandler.is_enabled():
        faulthandler.enable(sys.__stderr__)
    with stopping_on_signals() as listener:
        try:
            # The log has said each of these warnings already.
            with (
                _logging_to_terminal(),
                warnings.catch_warnings(action="ignore", category=ScanWarning),
            ):
                yield
        except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001  Every failure is shown.
            listener.defers = True
            with suppress(OSError):
                typer.echo(describe(error, debug), err=True, nl=False)
            raise typer.Exit(exit_status(error)) from None


@contextmanager
def _logging_to_terminal() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name in another script must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("segnet"), TerminalHandler(_Console())
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
