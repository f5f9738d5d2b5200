"""The curves of a run for TensorBoard, which is an optional extra."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from segnet.errors import need_extra
from segnet.training.logs import read_curve
from segnet.training.run_dir import RunDir


def check_tensorboard() -> None:
    need_extra("tensorboard", "training.tensorboard", "tensorboard")


@contextmanager
def curves_to_tensorboard(run_dir: RunDir, first_step: int) -> Iterator[None]:
    """At each line of progress, copy the new rows of metrics.csv. The loop knows nothing of it."""
    from torch.utils.tensorboard import SummaryWriter

    # Steps after the checkpoint are about to be taken again.
    writer = SummaryWriter(run_dir.tensorboard, purge_step=first_step + 1)
    copied = dict.fromkeys(["loss", "validation_dice"], first_step)

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            for name in copied if hasattr(record, "progress") else ():
                for step, value in read_curve(run_dir.metrics, name):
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
