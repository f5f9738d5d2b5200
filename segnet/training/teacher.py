"""Self-training: a few times in a run, the EMA labels scans, and the run goes on with these too.

Only the teacher's weights are saved. Its labels follow from them, so a resumed run makes the same.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from segnet.model.networks import build_network
from segnet.model.wrapper import NetworkWrapper
from segnet.stored.plan import Plan, SelfTrainingPlan
from segnet.text import plural
from segnet.training.anatomy import Anatomy, region_of
from segnet.training.batch_norm import measure_statistics
from segnet.training.calibration import background_odds
from segnet.training.finetune import freeze
from segnet.training.pseudo_labels import pseudo_labelled
from segnet.training.state import TrainingState
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase

log = logging.getLogger(__name__)

# Of the voxels in all pseudo-labelled patches of a run. That takes up to a twentieth of its time.
_LABELLED_IN_A_ROUND = 0.14
_MOST_VOXELS = 2**28  # The labels stay in memory.
_FEWEST_SCANS = 16  # Parts of many scans teach more than a few whole ones.


@dataclass
class Teacher:
    state: TrainingState
    plan: Plan
    labelled: PatchLoader
    unlabelled: Sequence[PreprocessedCase]
    code_dir: Path | None  # Where a user's network lies.

    def is_due(self, progress: float) -> bool:
        how, counters = self.plan.self_training, self.state.counters
        later = how.rounds[counters.rounds :] if how else ()
        return bool(later) and progress >= later[0] and counters.step > counters.round_step

    def begin_round(self) -> None:
        state, counters, model = self.state, self.state.counters, self._model()
        model.network.load_state_dict(state.network.state_dict())
        state.ema.copy_weights_to(model.network)
        if counters.statistics_fixed_at is None:
            measure_statistics(model, self.labelled, counters.step)
        state.is_consistent = False
        state.teacher = dict(model.network.state_dict())
        counters.rounds, counters.round_step = counters.rounds + 1, counters.step
        state.is_consistent = True

    def loader(self, stop_if_asked: Callable[[], None]) -> PatchLoader:
        """The labelled cases, and from the first round on those that the teacher labels now."""
        how, rounds, found = self.plan.self_training, self.state.counters.rounds, []
        for case in self.pseudo_labelled():
            stop_if_asked()
            found.append(case)
        if not how or not rounds:
            return self.labelled
        scans = plural(len(found), "scan")
        log.info("Round %d of %d: the model has labelled %s", rounds, len(how.rounds), scans)
        return replace(self.labelled, pseudo_labelled=found, pseudo_share=how.share * bool(found))

    def pseudo_labelled(self) -> Iterator[PreprocessedCase]:
        """The scans of the latest round, if there has been one."""
        how = self.plan.self_training
        if not how or not self.state.counters.rounds:
            return
        model = self._model()
        model.network.eval().load_state_dict(self.state.teacher)
        chosen, voxels = self._scans_of_round(how)
        odds = background_odds(model, self.labelled, self.state.counters.round_step)
        anatomy = self._anatomy
        for case in chosen:
            part = region_of(case, anatomy.place, voxels, self.plan.patches.voxels)
            is_usual_place = partial(anatomy.is_usual_place, case.image.geometry)
            found = pseudo_labelled(part, model, self.plan.model, how, odds, is_usual_place)
            if case.sparse or not anatomy.lacks_a_class(found):  # Or the miss would be taught.
                yield found

    def _scans_of_round(self, how: SelfTrainingPlan) -> tuple[list[PreprocessedCase], int]:
        """With how many voxels each may have. Each round goes on where the last left off."""
        counters, patch = self.state.counters, math.prod(self.plan.patches.voxels)
        steps = counters.round_step / how.rounds[counters.rounds - 1]
        voxels = _LABELLED_IN_A_ROUND * how.share * steps * self.plan.patches.batch_size * patch
        voxels = min(voxels, _MOST_VOXELS)
        count = min(max(voxels // how.scan_voxels, _FEWEST_SCANS), voxels // patch, len(self._pool))
        count = max(int(count), 1)
        order = np.random.default_rng([self.plan.seed, 4]).permutation(len(self._pool))
        taken = np.roll(order, -(counters.rounds - 1) * count)[:count]
        chosen = [cases[index] for cases, index in (self._pool[number] for number in taken)]
        return chosen, max(int(voxels / count), patch)

    @cached_property
    def _anatomy(self) -> Anatomy:
        return Anatomy.of(self.labelled.cases)

    @cached_property
    def _pool(self) -> list[tuple[Sequence[PreprocessedCase], int]]:
        """By index, since not all cases can be mapped at once."""
        cases = self.labelled.cases
        sparse = [(cases, index) for index, case in enumerate(cases) if case.sparse]
        return [*sparse, *((self.unlabelled, index) for index in range(len(self.unlabelled)))]

    def _model(self) -> NetworkWrapper:
        network = build_network(self.plan.model, self.code_dir)
        freeze(network, self.plan.frozen_layers)
        return NetworkWrapper(network, self.plan.model, self.state.device)
