"""From a scan to a mask on the scan's own grid, by one network or by several."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from segnet.cases.classes import Classes
from segnet.config.plan import ModelPlan, Triple
from segnet.config.schema import Inference
from segnet.errors import UserError, listed
from segnet.inference.cleaning import Cleaning, agreed_cleaning, clean
from segnet.inference.novelty import oddities
from segnet.inference.probabilities import Probabilities
from segnet.inference.sliding import Voter
from segnet.inference.streams import averaged, put_winners
from segnet.inference.sweeps import Sweep
from segnet.model.networks import Scorer, fitted_window, unscored_rim
from segnet.transforms.preparation import working_grid
from segnet.volumes.geometry import Geometry, as_triple
from segnet.volumes.orientation import Turn, oriented, oriented_like
from segnet.volumes.volume import Image, LabelMap, content_checksum, label_type

_LIGHT_BYTES = 2**28
_LAST_AXIS_TURNS = (Turn((0, 1, 2)), Turn((0, 2, 1)), Turn((1, 2, 0)))


@dataclass(frozen=True)
class Prediction:
    mask: LabelMap  # With the label values of the training data.
    classes: Classes
    probabilities: Probabilities | None  # If `inference.probabilities` asks.


@dataclass(frozen=True)
class Job:
    """A scan that is ready for the networks. It holds none of the scan's own voxels."""

    grid: Geometry
    frame: Geometry  # The same voxels, turned so that the windows advance along z.
    sweeps: Sequence[Sweep]

    @property
    def is_heavy(self) -> bool:
        """Whether it should have the memory to itself."""
        return sum(sweep.held_bytes(self.frame) for sweep in self.sweeps) > _LIGHT_BYTES


@dataclass(frozen=True)
class Segmenter:
    plan: ModelPlan
    scorer: Scorer  # In evaluation mode.
    options: Inference
    training_checksums: frozenset[str]
    weights_checksum: str = ""
    share: float = 1.0  # In an ensemble's mean.
    partners: tuple["Segmenter", ...] = ()  # The other models of an ensemble.

    @property
    def members(self) -> list["Segmenter"]:
        return [self, *self.partners]

    @property
    def recipe(self) -> list[object]:
        """All that a mask depends on, but its scan."""
        return [
            [m.weights_checksum, m.share, m.plan.model_dump(), m.options.model_dump()]
            for m in self.members
        ]

    def cleaning(self) -> Cleaning:
        return agreed_cleaning([(Classes(m.plan.classes), m.options) for m in self.members])

    def segment(self, scan: Image) -> LabelMap:
        return self.run(self.prepare(scan.geometry, self.views(scan))).mask

    def views(self, scan: Image) -> list[Image]:
        """The scan in the orientation of each member, and in its order of channels."""
        ends = np.cumsum(list(self.plan.channels.values()))
        channels = dict(zip(self.plan.channels, np.split(scan.array, ends[:-1]), strict=True))

        def view(orientation: str, names: tuple[str, ...]) -> Image:
            if len(names) == 1 or names == tuple(channels):
                return oriented(scan, orientation)
            array = np.concatenate([channels[name] for name in names])
            return oriented(Image(array, scan.geometry), orientation)

        keys = [(m.plan.preparation.orientation, tuple(m.plan.channels)) for m in self.members]
        made = {key: view(*key) for key in set(keys)}
        return [made[key] for key in keys]

    def trained_on(self, views: Sequence[Image]) -> bool:
        checksums = {view: content_checksum(view) for view in set(views)}
        pairs = zip(self.members, views, strict=True)
        return any(checksums[view] in member.training_checksums for member, view in pairs)

    def doubts(self, views: Sequence[Image]) -> list[str]:
        """What to say after the scan's name. An ensemble has seen all that its members have."""
        found = [oddities(view, m.plan) for m, view in zip(self.members, views, strict=True)]
        if not all(found):
            return []
        return [f"is unlike the training scans, so check its mask: {'; '.join(found[0])}."]

    def prepare(self, grid: Geometry, views: Sequence[Image]) -> Job:
        teams: dict[tuple[Image, Triple, tuple[int, ...], str], list[Segmenter]] = defaultdict(list)
        for member, view in zip(self.members, views, strict=True):
            how, overlap = member.plan.preparation, member.options.overlap
            window = member.window_for(working_grid(view.geometry, how).size)
            scored, values = member.scorer.output_shape(window[::-1]), _values(member.plan)
            order = tuple(values.index(own) for own in _values(self.plan))
            teams[view, window, order, repr((how, overlap, scored, member.scorer.device))] += [
                member
            ]
        sweeps = []
        for (view, window, order, _), team in teams.items():
            voters = [
                Voter(m.scorer, m.plan.mirror_axes if m.options.mirror else (), m.share)
                for m in team
            ]
            how, overlap = team[0].plan.preparation, team[0].options.overlap
            sweeps.append(Sweep.of(view, how, window, overlap, voters, list(order)))
        frames = [turn.of_geometry(views[0].geometry) for turn in _LAST_AXIS_TURNS]
        # Along z is quickest, so another axis is taken only to spare much memory.
        frame = min(frames, key=lambda f: max(sum(s.held_bytes(f) for s in sweeps), _LIGHT_BYTES))
        return Job(grid, frame, sweeps)

    @torch.inference_mode()
    def run(self, job: Job, spool_in: Path | None = None) -> Prediction:
        """With a folder `spool_in`, the probabilities are kept too."""
        classes, frame = Classes(self.plan.classes), job.frame
        indices, done = np.empty(frame.shape, label_type(0, len(classes))), 0
        kept = Probabilities(len(classes), frame, spool_in) if spool_in else None
        # Probabilities, not labels, go back to the scan's grid: outlines stay smooth.
        for slab in averaged([s.slabs(frame) for s in job.sweeps], [s.share for s in job.sweeps]):
            put_winners(slab, indices[done : done + slab.shape[1]])
            done += slab.shape[1]
            if kept:
                kept.add(slab)
        clean(indices, classes, self.cleaning())
        stored = oriented_like(LabelMap(indices, frame), job.grid).array
        return Prediction(classes.to_values(LabelMap(stored, job.grid)), classes, kept)

    def window_for(self, size: Sequence[int]) -> Triple:
        """The window that is asked for, but no smaller than in training, nor larger than needed."""
        plan, network = self.plan, self.plan.network
        if self.options.window_voxels is None or plan.preparation.size_voxels:
            return plan.window_voxels
        needed, trained = np.add(size, 2 * unscored_rim(network.name)), np.array(plan.window_voxels)
        wanted = np.array(self.options.window_voxels)
        sides = np.minimum(np.where(wanted, wanted, needed), needed)
        fitted = fitted_window(network.name, network.args, sides.tolist(), network.levels)
        return as_triple(np.where((trained == 1) | (sides <= trained), trained, fitted))


def ensemble(models: Sequence[tuple[Path, Segmenter]]) -> Segmenter:
    """Each model counts the same, however many folds it has. The first orders the classes."""
    (folder, first), *others = models
    for other_folder, other in others:
        for what, describe in (("channels", _channels_in_words), ("classes", _classes_in_words)):
            own, theirs = describe(first.plan), describe(other.plan)
            if sorted(own) != sorted(theirs):
                raise UserError(
                    f"models with different {what} make no ensemble",
                    details=[
                        f"{folder}: {listed(own, 30)}",
                        f"{other_folder}: {listed(theirs, 30)}",
                    ],
                    remedy=f"use each alone, or train them with the same {what}.",
                )
    head, *rest = (
        replace(member, share=member.share / len(models), partners=())
        for _, model in models
        for member in model.members
    )
    return replace(head, partners=tuple(rest))


def _values(plan: ModelPlan) -> list[int]:
    return [values[0] for values in plan.classes.values()]


def _channels_in_words(plan: ModelPlan) -> list[str]:
    """With one image, its name cannot matter."""
    named = len(plan.channels) > 1
    return [f"{name if named else 'image'} ({count})" for name, count in plan.channels.items()]


def _classes_in_words(plan: ModelPlan) -> list[str]:
    return [f"{name} ({values[0]})" for name, values in plan.classes.items()]
