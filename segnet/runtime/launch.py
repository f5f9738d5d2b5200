"""Starting the ranks of a run on this machine, as `torchrun` would."""

import logging
import pickle
import signal
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from segnet.errors import RankLost, Stopped
from segnet.runtime.distributed import check_ranks_possible
from segnet.runtime.signals import stopping_on_signals

log = logging.getLogger(__name__)


def launch_ranks(count: int, module: str, arguments: object) -> None:
    """Each rank runs the module, with the path of the pickled arguments.

    The ranks print what they have to say. Their ending becomes this call's.
    """
    check_ranks_possible()
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    log.info("Starting %d processes", count)
    launch = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        run_id="segnet",
        rdzv_backend="c10d",
        rdzv_endpoint="localhost:0",
        local_addr="localhost",
        max_restarts=0,
    )
    library = logging.getLogger("torch.distributed.elastic")
    level = library.level
    library.setLevel(logging.CRITICAL)  # It would repeat each rank's ending in its own terms.
    # torch leaves its signal handlers behind, and this puts the earlier ones back.
    with tempfile.TemporaryDirectory() as folder, stopping_on_signals():
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps(arguments))
        try:
            elastic_launch(launch, sys.executable)("-m", module, str(job))
        except SignalException as stop:
            raise Stopped(stop.sigval) from None
        except ChildFailedError as error:
            raise _ending([f.exitcode for f in error.failures.values()]) from None
        finally:
            library.setLevel(level)


def _ending(statuses: Collection[int]) -> BaseException:
    """Once one rank has ended, the others get SIGTERM, which says nothing of the cause."""
    if 2 in statuses:
        return RankLost("the run was refused, for the reason above", status=2)
    if all(status > 128 or status == -signal.SIGTERM for status in statuses):
        return Stopped(max(max(statuses) - 128, 0) or signal.SIGTERM)
    return RankLost("one of the run's processes has failed; what it said is above")
