"""A fold's time budget, which becomes the number of steps that all folds take."""

import logging
from dataclasses import dataclass

from segnet.stored.run import Counters
from segnet.text import plural
from segnet.training.budget import Budget
from segnet.training.fold_agreement import FoldAgreement

log = logging.getLogger(__name__)

# Shares of the budget. By the first, the pace is known, and the learning rate has not yet fallen.
_PACE_IS_KNOWN, _BETWEEN_LOOKS = 0.2, 0.01


@dataclass(kw_only=True)
class FoldBudget(Budget):
    """A fold on its own follows the clock to its end. One of several reckons its steps early."""

    agreement: FoldAgreement
    key: str
    agreed: int | None  # Steps. From then on, the clock has no say.
    _next_look: float = 0.0

    def __str__(self) -> str:
        asked = super().__str__()
        return (
            f"{asked}, which for all folds is {plural(self.agreed, 'step')}"
            if self.agreed
            else asked
        )

    def join(self, counters: Counters, is_new: bool, is_finished: bool) -> None:
        """Tell the other folds of this one."""
        self.agreement.join_work(self.key, is_new)
        if is_finished:
            self.agreement.agree_on_steps(self.key, counters.step, alone_too=True)

    def charge_step(self, counters: Counters) -> bool:
        done, share = super().charge_step(counters), self.progress(counters)
        if self.agreed or not (done or share >= self._next_look):
            return done
        self._next_look, own = share + _BETWEEN_LOOKS, None
        if done or share >= _PACE_IS_KNOWN:
            own = counters.step if done else round(counters.step / share)
        self.agreed = self.agreement.agree_on_steps(self.key, own, alone_too=done)
        if self.agreed:
            log.info("Budget: %s", self)
        return self.spent(counters)

    def progress(self, counters: Counters) -> float:
        return min(counters.step / self.agreed, 1.0) if self.agreed else super().progress(counters)

    def spent(self, counters: Counters) -> bool:
        return counters.step >= self.agreed if self.agreed else super().spent(counters)

    def has_time_for(self, counters: Counters, steps: int) -> bool:
        return bool(self.agreed) or super().has_time_for(counters, steps)
