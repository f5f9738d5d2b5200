"""Everything that changes in training, and how it becomes plain tensors and back."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from segnet.model.networks import load_weights
from segnet.model.wrapper import NetworkWrapper
from segnet.runtime.devices import Device
from segnet.stored.plan import Plan
from segnet.stored.run import Counters
from segnet.training.ema import WeightEMA
from segnet.training.finetune import freeze
from segnet.training.optimizers import make_optimizers


class TrainingState:
    def __init__(self, network: nn.Module, plan: Plan, device: Device) -> None:
        self.model = NetworkWrapper(network.train(), plan.model, device)
        self.network, self.device = self.model.network, device
        freeze(self.network, plan.frozen_layers)
        self.optimizers = make_optimizers(self.network, plan.optimizer)
        self.ema = WeightEMA(self.network, plan.averaging)
        self.has_teacher = plan.self_training is not None
        self.fix_statistics_at = plan.fix_statistics_at
        self.scaler = torch.GradScaler(device.where.type, enabled=device.precision == torch.float16)
        self.teacher: dict[str, Tensor] = {}  # The network of the latest round of self-training.
        self.counters = Counters()
        self.is_consistent = True  # False while weights and optimisers may be of different steps.

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"average/{name}": mean for name, mean in self.ema.tensors.items()}
        tensors |= {f"teacher/{name}": value for name, value in self.teacher.items()}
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
        self.ema.restore(parts["average"])
        self.teacher = parts["teacher"]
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
