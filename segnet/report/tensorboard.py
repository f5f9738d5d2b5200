"""The curves of a run for TensorBoard, which is an optional extra."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segnet.errors import need_extra
from segnet.report.run_notes import curve
from segnet.training.record import METRICS_FILE

TENSORBOARD = "tensorboard"


def check_tensorboard() -> None:
    need_extra("tensorboard", "training.tensorboard", "tensorboard")


@contextmanager
def curves_to_tensorboard(model_dir: Path, first_step: int) -> Iterator[None]:
    """At each line of progress, copy the new rows of metrics.csv. The loop knows nothing of it."""
    from torch.utils.tensorboard import SummaryWriter

    # Steps after the checkpoint are about to be taken again.
    writer = SummaryWriter(model_dir / TENSORBOARD, purge_step=first_step + 1)
    copied = dict.fromkeys(["loss", "validation_dice"], first_step)

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            for name in copied if hasattr(record, "progress") else ():
                for step, value in curve(model_dir / METRICS_FILE, name):
                    if step > copied[name]:
                        writer.add_scalar(name, value, int(step))
                        copied[name] = int(step)

    logger, listener = logging.getLogger("segnet"), Listener(logging.INFO)
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)
        writer.close()
