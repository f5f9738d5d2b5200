"""One scan in memory, for `Model`: stages 4 and 5 of `infer` alone."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from segnet.data.case import Case
from segnet.data.load import stack_channels
from segnet.data.tags import check_same_patient
from segnet.inference.jobs import modalities_of, voxels_by_class
from segnet.inference.notes import header_notes, log_notes, warn_of
from segnet.inference.predictor import Ensemble, Prediction
from segnet.io import itk
from segnet.io.reading import read_image
from segnet.results import Segmentation
from segnet.stored.masks import EMPTY_MASK

log = logging.getLogger(__name__)


def predict(
    ensemble: Ensemble, images: Mapping[str, Path | sitk.Image], name: object, probabilities: bool
) -> Segmentation:
    check_same_patient(Case("", {n: own for n, own in images.items() if isinstance(own, Path)}))
    with header_notes() as notes:
        parts = {
            channel: read_image(own) if isinstance(own, Path) else itk.to_image(own, "the image")
            for channel, own in images.items()
        }
        image = stack_channels(parts, ensemble.plan.channels)
    scan = ensemble.preprocess(image, modalities_of(images, {}, ensemble))
    del parts, image
    # Probabilities are to end up in memory, so none goes to the disk on the way.
    limits = replace(ensemble.limits, spooled_bytes=0)
    in_memory = Ensemble(ensemble.predictors, ensemble.shares, limits)
    prediction = in_memory.run(scan, Path() if probabilities else None)
    for change in prediction.postprocessed:
        log.info("%s: post-processing %s", name, change)
    is_empty = not any(voxels_by_class(prediction).values())
    notes = [*notes, *prediction.warnings, *([EMPTY_MASK] if is_empty else [])]
    log_notes(name, notes)
    warn_of(name, notes)
    found = dict(prediction.confidence)
    return Segmentation(prediction.as_image(), found, tuple(notes), _probabilities(prediction))


def _probabilities(prediction: Prediction) -> dict[str, sitk.Image] | None:
    if not prediction.probabilities:
        return None
    grid = prediction.mask.geometry
    slices = prediction.probabilities.slices(grid)
    plane = np.dtype((np.float32, grid.shape[1:]))
    return {
        name: itk.from_layers([np.fromiter(slices, plane, grid.shape[0])], 1, grid)
        for name in prediction.scheme.values
    }
