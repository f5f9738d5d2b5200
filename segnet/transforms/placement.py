"""Where in a case a training window lies."""

import numpy as np

from segnet.config.plan import WindowPlan
from segnet.transforms.preparation import PreparedCase
from segnet.volumes.geometry import Floats, affine_map

_FOREGROUND_SHARE = 2 / 3
_SPREAD = 0.25  # Of the window: how far from its centre the chosen foreground voxel may be.
_OVERHANG = 0.125  # Of the window: lets structures at a scan's edge move about in it too.


def place_window(
    case: PreparedCase, plan: WindowPlan, distortion: Floats, random: np.random.Generator
) -> Floats:
    """The 4 x 4 map from a window's x, y, z indices to millimetres in the patient."""
    grid = case.image.geometry
    half = (np.array(plan.voxels) - 1) / 2
    # On whole voxels, a window that is not turned or scaled is not blurred either.
    centre = np.rint(_centre(case, plan, random) - half) + half
    # A coarse voxel's centre can fall between two fine labels; a hair's shift favours neither.
    centre += random.uniform(-0.002, 0.002, 3)
    spacing = np.array(grid.spacing_mm)
    in_voxels = distortion * spacing / spacing[:, None]
    return grid.affine @ affine_map(in_voxels, centre - in_voxels @ half)


def _centre(case: PreparedCase, plan: WindowPlan, random: np.random.Generator) -> Floats:
    size, window = np.array(case.image.geometry.size), np.array(plan.voxels)
    middle: Floats = (size - 1) / 2
    # A window stays inside a larger scan, and a smaller scan inside the window.
    play: Floats = np.abs(size - window) / 2
    if plan.sampling == "foreground":
        play += np.floor(_OVERHANG * np.minimum(window, size))
        drawn = [points for points in case.points[1:] if len(points)]
        if drawn and random.random() < _FOREGROUND_SHARE:
            near: Floats = _any_point(drawn, random) + random.uniform(-_SPREAD, _SPREAD, 3) * window
            return np.clip(near, middle - play, middle + play)
    elif case.centres is not None:
        # Of an even side, the later of the two middle voxels counts as the centre.
        chosen: Floats = random.choice(case.centres) - (1 - window % 2) / 2
        return np.clip(chosen, middle - play, middle + play)
    elif plan.sampling == "balanced":
        fitting = (
            points[((np.abs(points - middle) <= play + 0.5) | (size <= window)).all(axis=1)]
            for points in case.points
        )
        if drawn := [points for points in fitting if len(points)]:
            return np.clip(_any_point(drawn, random), middle - play, middle + play)
    return middle + random.uniform(-play - 0.49, play + 0.49)


def _any_point(by_class: list[Floats], random: np.random.Generator) -> Floats:
    """Each class is as likely as any other, however small it is."""
    point: Floats = random.choice(by_class[random.integers(len(by_class))])
    return point
