"""The centres of windows that a sampling map asks for."""

import numpy as np

from segnet.config.plan import Preparation, WindowPlan
from segnet.transforms.padding import padded
from segnet.transforms.preparation import on_grid, working_grid
from segnet.volumes.geometry import Floats
from segnet.volumes.resampling import cut, sample
from segnet.volumes.volume import Image, LabelMap

_DRAWN = 20_000  # Once for each case, since a draw from the map itself reads all of it.


def sampled_centres(sampling_map: Image, how: Preparation, windows: WindowPlan) -> Floats:
    """x, y, z indices of the prepared image, among those at which a window fits."""
    balanced = windows.sampling == "balanced"
    values = padded((_ranks if balanced else on_grid)(sampling_map, how), how.padding).array[0]
    size, window = np.array(values.shape), np.array(windows.voxels[::-1])
    first = np.where(size > window, window // 2, 0)
    fitting = values[*map(slice, first, np.where(size > window, first + size - window + 1, size))]
    if balanced:
        _, kinds, counts = np.unique(fitting.ravel(), return_inverse=True, return_counts=True)
        odds = 1 / counts[kinds]
    else:
        odds = fitting.ravel().astype(np.float64) - min(float(values.min()), 0)
    shares = odds / odds.sum() if odds.any() else None
    drawn = np.random.default_rng(0).choice(odds.size, _DRAWN, p=shares)
    centres = np.stack(np.unravel_index(drawn, fitting.shape), axis=1) + first
    return centres[:, ::-1].astype(np.float64)


def _ranks(sampling_map: Image, how: Preparation) -> Image:
    """Its values are names here, so they are resampled as labels are."""
    own = sampling_map.geometry
    grid = working_grid(own, how)
    ranks = np.unique(sampling_map.array[0], return_inverse=True)[1].reshape(own.shape)
    found = sample(cut(LabelMap(ranks, own), grid.affine, grid.size), grid.size)
    return Image(found.numpy()[None].astype(np.float32), grid)
