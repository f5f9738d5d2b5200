"""What a CUDA card does once before the first step: pick kernels and record them."""

from segnet.training.replay import REHEARSALS
from segnet.training.state import TrainingState
from segnet.training.step import compute_gradients
from segnet.transforms.windows import Batch


def warm_up(state: TrainingState, batch: Batch) -> None:
    """Weights, buffers and optimisers stay as they are."""
    for _ in range(REHEARSALS + 1):
        with state.stepping() as undo:
            compute_gradients(state, batch).item()
            undo()
