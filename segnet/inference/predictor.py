"""From a scan to a mask on the scan's own grid, by one network or by several."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray

from segnet.data.load import looks_like_labels
from segnet.errors import UserError
from segnet.inference.confidence import DiceEstimate, doubt_of
from segnet.inference.decoder import Decoder
from segnet.inference.fuse import fuse_batch_norm
from segnet.inference.limits import USUAL_LIMITS, MemoryLimits
from segnet.inference.ood import Difference, differences_from_training, spacing_to_assume
from segnet.inference.postprocess import agreed_postprocessing
from segnet.inference.precision import InferenceNetwork
from segnet.inference.slabs import Probabilities, averaged, placed
from segnet.inference.sliding_window import Member
from segnet.inference.window_pass import WindowPass
from segnet.inference.windows import Windows, overlap_of, search_voxels, window_for
from segnet.io import itk
from segnet.io.writing import Legend
from segnet.labels.layering import common_layers
from segnet.labels.scheme import LabelScheme
from segnet.model.networks import is_built_in
from segnet.runtime.devices import Device
from segnet.runtime.files import digest
from segnet.stored.plan import ModelPlan, Preprocessing
from segnet.stored.run import ModelCard
from segnet.text import join_some
from segnet.transforms.preprocess import working_grid
from segnet.volumes.geometry import Geometry, Triple
from segnet.volumes.orientation import Turn, oriented, oriented_like
from segnet.volumes.slices import leaning, on_own_slices, upright, upright_grid
from segnet.volumes.volume import Image, LabelMap, content_checksum

log = logging.getLogger(__name__)

_MPS = threading.Lock()
_LAST_AXIS_TURNS = (Turn((0, 1, 2)), Turn((0, 2, 1)), Turn((1, 2, 0)))


@dataclass(frozen=True)
class PreprocessedScan:
    """A scan that is ready for the networks. It holds none of the scan's own voxels."""

    grid: Geometry
    frame: Geometry  # The same voxels, turned so that the windows advance along z.
    passes: Sequence[WindowPass]
    warnings: Sequence[str]  # Each goes on from the scan's name.
    trained_on: bool
    is_heavy: bool  # It should have the memory to itself.
    seen_unlabelled: bool = False  # A model learnt from it without labels.

    def as_stored(self, array: NDArray[np.integer[Any]]) -> LabelMap:
        """From the frame to the scan's own grid."""
        turned = oriented_like(LabelMap(array, self.frame), upright_grid(self.grid)).array
        return on_own_slices(LabelMap(leaning(turned, self.grid), self.grid))


@dataclass(frozen=True)
class Prediction:
    mask: LabelMap  # With the label values of the training data.
    scheme: LabelScheme
    probabilities: Probabilities | None
    warnings: Sequence[str]
    postprocessed: Sequence[str] = ()  # What post-processing changed, each in a few words.
    legend: Legend | None = None
    confidence: Mapping[str, float] = field(default_factory=dict)  # Estimated Dice, by class.
    doubt: NDArray[np.integer[Any]] | None = None  # On the mask's grid: 0 is sure, 255 even odds.

    def as_image(self) -> sitk.Image:
        """Label values; or, from a model whose classes overlap, a component of 0 and 1 for each."""
        if not self.scheme.layers:
            return itk.from_label_map(self.mask)
        classes = list(self.scheme.values.values())[1:]
        masks = (self.mask.inside(values).view(np.uint8) for values in classes)
        return itk.from_layers(masks, len(classes), self.mask.geometry)


class Predictor:
    """One trained network on its device, with the plan that says how to run it."""

    def __init__(
        self,
        card: ModelCard,
        network: torch.nn.Module,
        device: Device,
        allow_unlike: bool = False,
        name: str = "model",
    ) -> None:
        self.name = name
        self.card, self.plan, self.allow_unlike = card, card.model, allow_unlike
        self.labelled_checksums = card.labelled_checksums
        network.eval()
        if is_built_in(self.plan.network.name):
            fuse_batch_norm(network)
        with _turn_on(device):
            self.model = InferenceNetwork(network, self.plan, device, card.precision)
        asked = self.plan.inference.window_voxels or ()
        taken = window_for(self.plan, [side or 1 for side in asked]) if asked else ()
        if any(side not in (0, own) for side, own in zip(asked, taken, strict=True)):
            shown = (own if side else "all" for side, own in zip(asked, taken, strict=True))
            log.info("To suit the model, windows have %s voxels", " x ".join(map(str, shown)))


@dataclass(frozen=True)
class _PassKey:
    """Predictors that agree in all this share one pass, and so its memory."""

    scan: Image
    preprocessing: Preprocessing
    windows: Windows
    output_shape: Triple
    class_order: list[int]
    device: Device


class Ensemble:
    """The mean of its predictors' probabilities. A single model is an ensemble of one.

    The first predictor orders channels and classes.
    """

    def __init__(
        self,
        predictors: Sequence[Predictor],
        shares: Sequence[float] | None = None,
        limits: MemoryLimits = USUAL_LIMITS,
    ) -> None:
        self.predictors, self.limits = list(predictors), limits
        self.shares = list(shares or [1 / len(predictors)] * len(predictors))
        self.plan, self.device = predictors[0].plan, predictors[0].model.device
        layers = common_layers([own.model.scheme for own in predictors])
        self.scheme = LabelScheme(self.plan.classes, layers=layers)
        self.postprocessing = agreed_postprocessing([own.plan for own in predictors])

    @classmethod
    def of_models(cls, models: Sequence[tuple[object, Sequence[Predictor]]]) -> "Ensemble":
        """Each model, given with its name, counts the same, however many folds it has."""
        named = [(name, own) for name, folds in models for own in folds]
        for name, predictor in named[1:]:
            _check_alike(named[0][0], named[0][1].plan, name, predictor.plan)
        shares = [1 / len(folds) / len(models) for _, folds in models for _ in folds]
        return cls([predictor for _, predictor in named], shares)

    @property
    def weights_checksums(self) -> list[str]:
        return [predictor.card.weights_checksum for predictor in self.predictors]

    @property
    def legend(self) -> Legend:
        """A folder can be renamed, so the weights' checksum tells which model it was."""
        names = join_some(dict.fromkeys(predictor.name for predictor in self.predictors), 3)
        checksums = self.weights_checksums
        weights = checksums[0] if len(checksums) == 1 else digest(sorted(checksums))
        return Legend(self.plan.styles, f"{weights[:12]} {names}")

    @property
    def settings(self) -> list[object]:
        """All that a mask depends on, but its scan."""
        plans = [predictor.plan.model_dump() for predictor in self.predictors]
        return [self.weights_checksums, self.shares, plans]

    def predict(self, scan: Image) -> Prediction:
        return self.run(self.preprocess(scan))

    def preprocess(self, scan: Image, modalities: Sequence[str | None] = ()) -> PreprocessedScan:
        """`modalities` has any DICOM Modality of each file, in the order of `plan.channels`."""
        views = self._views(upright(scan))
        checksums = {view: content_checksum(view) for view in set(views)}
        pairs = list(zip(self.predictors, views, strict=True))
        trained_on = any(checksums[view] in own.labelled_checksums for own, view in pairs)
        seen = any(checksums[view] in own.card.unlabelled_checksums for own, view in pairs)
        warnings = _checked(scan, dict(zip(self.plan.channels, modalities, strict=False)), pairs)
        passes = self._passes(views)
        frames = [turn.of_geometry(views[0].geometry) for turn in _LAST_AXIS_TURNS]
        light = self.limits.light_bytes
        held = [max(sum(own.held_bytes(frame) for own in passes), light) for frame in frames]
        # Along z is quickest, so another axis is taken only to spare much memory.
        frame = frames[held.index(min(held))]
        return PreprocessedScan(
            scan.geometry, frame, passes, warnings, trained_on, min(held) > light, seen
        )

    @torch.inference_mode()
    def run(
        self, scan: PreprocessedScan, spool_in: Path | None = None, with_doubt: bool = False
    ) -> Prediction:
        """With a folder `spool_in`, the probabilities are kept too."""
        scheme, frame = self.scheme, scan.frame
        decoder, kept = Decoder(scheme, frame, self.postprocessing), None
        doubt = np.zeros(frame.shape if with_doubt else 0, np.uint8)
        estimate = DiceEstimate(scheme.foreground_names, len(self.predictors))
        if spool_in:
            kept = Probabilities(scheme.num_outputs, frame, spool_in, self.limits.spooled_bytes)
        # Probabilities, not labels, go back to the scan's grid: outlines stay smooth.
        if kept or len(scan.passes) > 1:
            streams = [own.slabs(frame, self.limits) for own in scan.passes]
            parts = placed(averaged(streams, [own.share for own in scan.passes]))
        else:
            parts = scan.passes[0].contested(frame, self.limits)
        with _turn_on(self.device):
            for box, slab in parts:
                decoder.add(box, slab)
                structures = slab[-len(scheme.foreground_names) :]
                estimate.add(structures)
                if with_doubt:
                    doubt[box] = doubt_of(structures)
                if kept:
                    kept.add(slab)
        indices, changes = decoder.finish()
        return Prediction(
            scheme.to_values(replace(scan.as_stored(indices.array), overlaps=indices.overlaps)),
            scheme,
            kept,
            scan.warnings,
            changes,
            self.legend,
            estimate.by_structure(self._absent_shares),
            scan.as_stored(doubt).array if with_doubt else None,
        )

    @property
    def _absent_shares(self) -> dict[str, float]:
        members = [predictor.plan.absent_shares for predictor in self.predictors]
        return {
            name: float(np.dot(self.shares, [own.get(name, 0) for own in members]))
            for name in self.scheme.foreground_names
        }

    def _views(self, scan: Image) -> list[Image]:
        """The scan as each predictor takes it. Those that take it alike get the same object."""
        ends = np.cumsum(list(self.plan.channels.values()))
        channels = dict(zip(self.plan.channels, np.split(scan.array, ends[:-1]), strict=True))

        def view(orientation: str, names: tuple[str, ...]) -> Image:
            if len(names) == 1 or names == tuple(channels):
                return oriented(scan, orientation)
            array = np.concatenate([channels[name] for name in names])
            return oriented(Image(array, scan.geometry), orientation)

        plans = (predictor.plan for predictor in self.predictors)
        keys = [(plan.preprocessing.orientation, tuple(plan.channels)) for plan in plans]
        made = {key: view(*key) for key in set(keys)}
        sized = [
            (made[key], spacing_to_assume(made[key].geometry, own.plan))
            for key, own in zip(keys, self.predictors, strict=True)
        ]
        views = {(own, mm): _with_spacing(own, mm) if mm else own for own, mm in set(sized)}
        return [views[key] for key in sized]

    def _passes(self, views: Sequence[Image]) -> list[WindowPass]:
        keys: list[_PassKey] = []
        members: list[list[Member]] = []
        for predictor, view, share in zip(self.predictors, views, self.shares, strict=True):
            plan, model = predictor.plan, predictor.model
            window = window_for(plan, working_grid(view.geometry, plan.preprocessing).size)
            windows = Windows(window, overlap_of(plan), search_voxels(plan))
            order = [_values(plan).index(value) for value in _values(self.plan)]
            shape = model.output_shape(window[::-1])
            key = _PassKey(view, plan.preprocessing, windows, shape, order, model.device)
            if key not in keys:
                keys.append(key)
                members.append([])
            mirror = plan.mirror_axes if plan.inference.mirror else ()
            members[keys.index(key)].append(Member(model, mirror, share))
        return [
            WindowPass.of(
                key.scan, key.preprocessing, key.windows, own, key.class_order, self.scheme
            )
            for key, own in zip(keys, members, strict=True)
        ]


def _turn_on(device: Device) -> AbstractContextManager[object]:
    """MPS can abort the process if two threads use it at once."""
    return _MPS if device.where.type == "mps" else nullcontext()


def _with_spacing(scan: Image, spacing_mm: tuple[float, ...]) -> Image:
    return Image(scan.array, replace(scan.geometry, spacing_mm=spacing_mm))


def _checked(
    scan: Image, tags: Mapping[str, str | None], views: Sequence[tuple[Predictor, Image]]
) -> list[str]:
    """The warnings, unless the scan is refused. An ensemble has seen all that its members have."""
    found: list[list[Difference]] = []
    for predictor, view in views:
        own = (
            [tags.get(name) for name in predictor.plan.channels]
            if len(tags) > 1
            else [*tags.values()]
        )
        found.append(differences_from_training(view, predictor.plan, own))
    text = "; ".join(difference.text for difference in found[0])
    is_fatal = all(any(difference.is_fatal for difference in own) for own in found)
    if is_fatal and not views[0][0].allow_unlike:
        raise UserError(
            f"the scan is so unlike the training scans that its mask would be wrong: {text}",
            remedy="check the scan, its header and the choice of model. To segment it all the "
            "same, set inference.allow_unlike: true.",
        )
    warnings = []
    if looks_like_labels(scan):
        warnings.append("has so few different values that it may be a label map.")
    if all(found):
        warnings.append(f"is unlike the training scans, so check its mask: {text}.")
    return warnings


def _check_alike(name: object, plan: ModelPlan, other_name: object, other: ModelPlan) -> None:
    for what, describe in (("channels", _channels_in_words), ("classes", _classes_in_words)):
        own, theirs = describe(plan), describe(other)
        if sorted(own) != sorted(theirs):
            raise UserError(
                f"models with different {what} make no ensemble",
                details=[f"{name}: {join_some(own, 30)}", f"{other_name}: {join_some(theirs, 30)}"],
                remedy=f"use each alone, or train them with the same {what}.",
            )
    if bool(plan.layers) != bool(other.layers):
        whole, plain = (name, other_name) if plan.layers else (other_name, name)
        raise UserError(
            f"the classes overlap in {whole} and not in {plain}, so the two make no ensemble",
            remedy="use each alone, or train them with the same labels and data.priority.",
        )


def _values(plan: ModelPlan) -> list[int]:
    return [values[0] for values in plan.classes.values()]


def _channels_in_words(plan: ModelPlan) -> list[str]:
    """With one image, its name cannot matter."""
    named = len(plan.channels) > 1
    return [f"{name if named else 'image'} ({count})" for name, count in plan.channels.items()]


def _classes_in_words(plan: ModelPlan) -> list[str]:
    return [f"{name} ({values[0]})" for name, values in plan.classes.items()]
