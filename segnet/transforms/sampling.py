"""Where in a case a training patch lies: near the foreground, anywhere, or as a map says."""

import numpy as np

from segnet.stored.plan import PatchPlan, Preprocessing
from segnet.transforms.padding import padded
from segnet.transforms.preprocess import PreprocessedCase, on_grid, working_grid
from segnet.volumes.geometry import Floats, affine_map
from segnet.volumes.resampling import cut, sample
from segnet.volumes.volume import Image, LabelMap

_FOREGROUND_SHARE = 2 / 3
_MISTAKES_SHARE = 2 / 3  # Of the other patches.
_SPREAD = 0.25  # Of the patch: how far from its centre the chosen foreground voxel may be.
_NEARBY_SLICES = 2.5  # The same, across a 2D patch.
_OVERHANG = 0.125  # Of the patch: lets structures at a scan's edge move about in it too.
_DRAWN = 20_000  # Once for each case, since a draw from the map itself reads all of it.


def place_patch(
    case: PreprocessedCase, plan: PatchPlan, affine: Floats, random: np.random.Generator
) -> Floats:
    """The 4 x 4 map from a patch's x, y, z indices to millimetres in the patient."""
    grid = case.image.geometry
    half = (np.array(plan.voxels) - 1) / 2
    # On whole voxels, a patch that is not turned or scaled is not blurred either.
    centre = np.rint(_centre(case, plan, random) - half) + half
    # A coarse voxel's centre can fall between two fine labels; a hair's shift favours neither.
    centre += random.uniform(-0.002, 0.002, 3)
    spacing = np.array(grid.spacing_mm)
    in_voxels = affine * spacing / spacing[:, None]
    return grid.affine @ affine_map(in_voxels, centre - in_voxels @ half)


def _centre(case: PreprocessedCase, plan: PatchPlan, random: np.random.Generator) -> Floats:
    size, patch = np.array(case.image.geometry.size), np.array(plan.voxels)
    middle: Floats = (size - 1) / 2
    # A patch stays inside a larger scan, and a smaller scan inside the patch.
    play: Floats = np.abs(size - patch) / 2
    if plan.sampling == "foreground":
        play += np.floor(_OVERHANG * np.minimum(patch, size))
        drawn = [points for points in case.points[1:] if len(points)]
        is_near = bool(drawn) and random.random() < _FOREGROUND_SHARE
        if not is_near and case.mistakes is not None and random.random() < _MISTAKES_SHARE:
            drawn, is_near = [case.mistakes], True
        elif case.sparse and not is_near:  # A patch from anywhere would mostly hold nothing drawn.
            drawn = [case.points[0]] if len(case.points[0]) else drawn
        if drawn and (is_near or case.sparse):
            reach = _reach(case, patch)
            near: Floats = _any_point(drawn, random) + random.uniform(-reach, reach)
            return np.clip(near, middle - play, middle + play)
    elif case.centres is not None:
        # Of an even side, the later of the two middle voxels counts as the centre.
        chosen: Floats = random.choice(case.centres) - (1 - patch % 2) / 2
        return np.clip(chosen, middle - play, middle + play)
    elif plan.sampling == "balanced":
        fitting = (
            points[((np.abs(points - middle) <= play + 0.5) | (size <= patch)).all(axis=1)]
            for points in case.points
        )
        if drawn := [points for points in fitting if len(points)]:
            return np.clip(_any_point(drawn, random), middle - play, middle + play)
    return middle + random.uniform(-play - 0.49, play + 0.49)


def _reach(case: PreprocessedCase, patch: Floats) -> Floats:
    """The slices at a structure's ends are the hardest, and hold few of its voxels."""
    return np.where((patch == 1) & (not case.sparse), _NEARBY_SLICES, _SPREAD * patch)


def class_point(case: PreprocessedCase, random: np.random.Generator) -> Floats | None:
    """A voxel of any class but the background, as x, y, z indices of the image."""
    drawn = [points for points in case.points[1:] if len(points)]
    return _any_point(drawn, random) if drawn else None


def _any_point(by_class: list[Floats], random: np.random.Generator) -> Floats:
    """Each class is as likely as any other, however small it is."""
    point: Floats = random.choice(by_class[random.integers(len(by_class))])
    return point


def sampled_centres(sampling_map: Image, how: Preprocessing, patches: PatchPlan) -> Floats:
    """x, y, z indices of the preprocessed image, among those at which a patch fits."""
    balanced = patches.sampling == "balanced"
    values = padded((_ranks if balanced else on_grid)(sampling_map, how), how.padding).array[0]
    size, patch = np.array(values.shape), np.array(patches.voxels[::-1])
    first = np.where(size > patch, patch // 2, 0)
    fitting = values[*map(slice, first, np.where(size > patch, first + size - patch + 1, size))]
    if balanced:
        _, kinds, counts = np.unique(fitting.ravel(), return_inverse=True, return_counts=True)
        odds = 1 / counts[kinds]
    else:
        odds = fitting.ravel().astype(np.float64) - min(float(values.min()), 0)
    shares = odds / odds.sum() if odds.any() else None
    drawn = np.random.default_rng(0).choice(odds.size, _DRAWN, p=shares)
    centres = np.stack(np.unravel_index(drawn, fitting.shape), axis=1) + first
    return centres[:, ::-1].astype(np.float64)


def _ranks(sampling_map: Image, how: Preprocessing) -> Image:
    """Its values are names here, so they are resampled as labels are."""
    own = sampling_map.geometry
    grid = working_grid(own, how)
    ranks = np.unique(sampling_map.array[0], return_inverse=True)[1].reshape(own.shape)
    found = sample(cut(LabelMap(ranks, own), grid.affine, grid.size), grid.size)
    return Image(found.numpy()[None].astype(np.float32), grid)
