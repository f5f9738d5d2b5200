"""What a step minimises: the loss of each of the network's outputs, and the regularisation."""

from torch import Tensor, nn

from segnet.config.plan import Plan
from segnet.model.losses import deeply_supervised, loss_function, penalty
from segnet.model.networks import Scorer


class Objective:
    def __init__(self, plan: Plan, network: nn.Module) -> None:
        self._loss = loss_function(plan.loss, plan.softmax)
        self._network, self._regularisation = network, plan.regularisation

    def __call__(
        self, scorer: Scorer, image: Tensor, target: Tensor, weight: Tensor | None
    ) -> Tensor:
        outputs, how = scorer.outputs(image), self._regularisation
        loss = deeply_supervised(self._loss, outputs, target, weight, scorer.auxiliary_falloff)
        return loss + penalty(self._network, how) if how.l1 or how.l2 else loss
