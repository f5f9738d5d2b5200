"""How folds come to one plan and one number of steps, in turn or as jobs that run at once.

The first fold to know either writes it into a file beside the folds, and the others take it.
Rank 0 alone reads and writes, and every rank gets its answer.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

from segnet.errors import UserError
from segnet.runtime import ranks
from segnet.runtime.distributed import all_gather
from segnet.runtime.files import exclusive, write_text
from segnet.stored.folds import Agreed, Shared, SharedPlan, SharedWork
from segnet.stored.plan import Plan
from segnet.text import join_some
from segnet.training.run_dir import RunDir

log = logging.getLogger(__name__)

_Entry = TypeVar("_Entry", bound=Shared)
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class FoldAgreement:
    """As one fold sees it. What no other fold keeps to does not bind a new run."""

    folder: RunDir  # That holds the folds.
    fold: int

    def plan(self, key: str) -> Plan | None:
        def look() -> Plan | None:
            entry = self._read().plans.get(key)
            return entry.plan if entry and self._others(entry) else None

        return _by_first_rank(look)

    def agree_on_plan(self, key: str, own: Plan) -> Plan:
        """This fold's own, unless another was first."""

        def change(agreed: Agreed) -> Plan:
            entry = agreed.plans.get(key)
            if not entry or not self._others(entry):
                entry = SharedPlan(folds=(), plan=own)
            self._write(agreed, plans=self._joined(agreed.plans, key, entry))
            unlike = (e for e in agreed.plans.values() if _core(e.plan) != _core(entry.plan))
            if apart := sorted(fold for other in unlike for fold in self._others(other)):
                log.warning(
                    "fold %s started with other settings or cases, and so has another plan. For "
                    "one experiment, train all folds with the same config and --restart.",
                    join_some(apart),
                )
            return entry.plan

        return self._locked(change)

    def steps(self, key: str, is_new: bool) -> int | None:
        def look() -> int | None:
            entry = self._read().work.get(key)
            return entry.steps if entry and (not is_new or self._others(entry)) else None

        return _by_first_rank(look)

    def join_work(self, key: str, is_new: bool) -> None:
        def change(agreed: Agreed) -> None:
            entry = agreed.work.get(key)
            if not entry or (is_new and not self._others(entry)):
                entry = SharedWork(folds=())
            self._write(agreed, work=self._joined(agreed.work, key, entry))

        self._locked(change)

    def agree_on_steps(self, key: str, own: int | None, alone_too: bool) -> int | None:
        """This fold's own, unless another was first. None as long as the clock is to decide."""

        def change(agreed: Agreed) -> int | None:
            entry = agreed.work.get(key) or SharedWork(folds=())
            if entry.steps or not own or not (alone_too or self._others(entry)):
                return entry.steps
            entry = entry.model_copy(update={"steps": own})
            self._write(agreed, work=self._joined(agreed.work, key, entry))
            return own

        return self._locked(change)

    def _others(self, entry: Shared) -> list[int]:
        return [n for n in entry.folds if n != self.fold and self.folder.fold(n).path.is_dir()]

    def _joined(self, entries: Mapping[str, _Entry], key: str, entry: _Entry) -> dict[str, _Entry]:
        """A fold keeps to one entry of a kind, and one that none keeps to goes."""
        entries = {**entries, key: entry}
        folds = {name: self._others(own) for name, own in entries.items()}
        folds[key].append(self.fold)
        return {
            name: own.model_copy(update={"folds": tuple(sorted(folds[name]))})
            for name, own in entries.items()
            if folds[name]
        }

    def _locked(self, change: Callable[[Agreed], _Value]) -> _Value:
        def work() -> _Value:
            with exclusive(self.folder.path / ".folds.lock"):
                return change(self._read())

        return _by_first_rank(work)

    def _read(self) -> Agreed:
        file = self.folder.agreement
        try:
            return Agreed.model_validate_json(file.read_bytes()) if file.exists() else Agreed()
        except ValueError as error:
            raise UserError(
                f"{file} is damaged, or is not this segnet's",
                remedy="move it away; the next fold that runs writes it anew.",
            ) from error

    def _write(self, agreed: Agreed, **changes: object) -> None:
        text = agreed.model_copy(update=changes).model_dump_json(indent=2)
        write_text(self.folder.agreement, text + "\n")


def _core(plan: Plan) -> list[object]:
    model = plan.model
    return [model.preprocessing.spacing_mm, model.network, plan.patches, plan.augmentation]


def _by_first_rank(work: Callable[[], _Value]) -> _Value:
    return cast(_Value, all_gather(work() if ranks.is_main() else None)[0])
