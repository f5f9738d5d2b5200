"""Everything that changes in training, and how it becomes plain tensors and back."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from segnet import ranks
from segnet.config.plan import Plan
from segnet.devices import Device
from segnet.model.folder import load_weights
from segnet.model.networks import Scorer, is_built_in
from segnet.training.averaging import Average
from segnet.training.objective import Objective
from segnet.training.optimizers import NEVER_REPLAYED, make_optimizers
from segnet.training.replay import Replay
from segnet.training.transfer import freeze


class Counters(BaseModel):
    step: int = 0  # Steps done.
    skipped: int = 0  # Those of them that changed nothing, since they were not finite.
    skipped_in_a_row: int = 0
    seconds: float = 0.0  # Of all commands of this run, preparation included.
    training_seconds: float = 0.0
    ranks: int = 1  # That took the latest step.
    finished_budget: tuple[int | None, float | None] | None = None  # Steps and seconds.


class TrainingState:
    def __init__(self, network: nn.Module, plan: Plan, device: Device) -> None:
        self.scorer = Scorer(network.train(), plan.model, device)
        self.network = self.scorer.network
        freeze(self.network, plan.frozen_layers)
        self.trainee = self.scorer  # What the step calls: with ranks, one that averages gradients.
        self.objective: Callable[..., Tensor] = Objective(plan, self.network)
        self.optimizers = make_optimizers(self.network, plan.optimizer)
        self.average = Average(self.network, plan.averaging)
        self.scaler = torch.GradScaler(device.where.type, enabled=device.precision == torch.float16)
        self.counters = Counters()
        self.whole = True  # False while weights and optimisers may belong to different steps.
        # A user's network may do something else in each call, which a replay would miss. So does
        # DistributedDataParallel.
        self.replays = (
            device.is_cuda
            and is_built_in(plan.model.network.name)
            and not ranks.launched()
            and plan.optimizer.name not in NEVER_REPLAYED
        )
        self.replay_gradients: Replay[Tensor] = Replay(self.replays)
        self.replay_update: Replay[None] = Replay(self.replays)
        self._replay_copies: Replay[list[tuple[Tensor, Tensor]]] = Replay(
            self.replays and bool(list(self.network.buffers()))
        )

    @contextmanager
    def stepping(self) -> Iterator[Callable[[], None]]:
        """A forward pass changes batch norm's statistics. A failure puts them back."""
        copies = self._replay_copies(lambda: [(b, b.clone()) for b in self.network.buffers()])

        def undo() -> None:
            for buffer, before in copies:
                buffer.copy_(before)

        try:
            yield undo
        except BaseException:
            whole, self.whole = self.whole, False  # It stays so if the device is lost.
            undo()
            self.whole = whole
            raise

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"average/{name}": mean for name, mean in self.average.tensors.items()}
        for number, optimizer in enumerate(self.optimizers):
            for weight, fields in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{weight}/{k}": v for k, v in fields.items()}
        if self.scaler.is_enabled():
            tensors["scaler/scale"] = torch.tensor(self.scaler.get_scale())
        return tensors

    def restore(self, tensors: Mapping[str, Tensor], counters: Counters, source: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        load_weights(self.network, parts["network"], source)
        self.average.restore(parts["average"])
        for number, optimizer in enumerate(self.optimizers):
            weights = optimizer.param_groups[0]["params"]
            saved: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in parts[f"optimizer{number}"].items():
                index, _, name = key.partition("/")
                weight = weights[int(index)]
                # In the weight's own layout, as in a run that never stopped.
                like = torch.empty_like(weight) if tensor.shape == weight.shape else tensor.clone()
                saved[int(index)][name] = like.copy_(tensor)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved})
        if self.scaler.is_enabled() and parts["scaler"]:
            scale = {"scale": parts["scaler"]["scale"].item()}
            self.scaler.load_state_dict(self.scaler.state_dict() | scale)
        self.counters = counters
