"""Predictions as NiftyNet's NIfTI files hold them."""

from pathlib import Path

import numpy as np

from segnet.inference.predictor import Prediction
from segnet.inference.store import PredictionStore
from segnet.io.formats import is_picture
from segnet.io.reading import read_raw
from segnet.io.values import as_label_map
from segnet.labels.scheme import LabelScheme
from segnet.runtime.files import write_bytes
from segnet.stored.masks import ScanIdentity
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import LabelMap

_ROWS_FIRST = "PLS"  # NiftyNet indexes a picture by row and column, and segnet by x and y.


class NiftyNetMasks(PredictionStore):
    """Labels are int32 (X, Y, Z). Probabilities, float32 (X, Y, Z, 1, C), take their place.

    As in NiftyNet, the grid is an sform of code 2, and no field of the scan's header is copied.
    """

    @property
    def kind(self) -> str:
        return f"NiftyNet's {'probabilities' if self.probabilities else 'labels'}"

    def wants_probabilities(self, mask: Path, scan: ScanIdentity) -> bool:
        return self.probabilities

    def files_of(self, mask: Path, probabilities: bool) -> list[Path]:
        return [mask]

    def _write(
        self, prediction: Prediction, path: Path, scan: Path, series: str | None, kind: str | None
    ) -> None:
        from segnet.io import nifti

        mask, found = prediction.mask, prediction.probabilities
        if is_picture(scan) and mask.geometry.planar:
            mask = oriented(mask, _ROWS_FIRST)
        if found:
            nifti.write_stack(path, found.slices(mask.geometry), mask.geometry, [1, found.classes])
        else:
            array = mask.array.T.astype(np.int32)
            flat = array.shape[2] == 1
            write_bytes(path, nifti.gzipped(array[:, :, 0] if flat else array, mask.geometry))


def read_prediction(scheme: LabelScheme, label_file: Path, path: Path) -> LabelMap:
    """Label values, with the axes of a picture if the label map is one."""
    stored = read_raw(path, as_labels=True)
    if len(stored.array) == len(scheme) > 1:
        mask = scheme.to_values(LabelMap(stored.array.argmax(axis=0), stored.geometry))
    else:
        mask = as_label_map(stored, path)
    rows_first = np.allclose(mask.geometry.axes[:2, :2], [[0, 1], [1, 0]])
    return oriented(mask, "LPS") if rows_first and is_picture(label_file) else mask
