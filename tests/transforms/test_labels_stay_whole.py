"""No chain of transforms invents a label value, or parts a label from its voxel."""

import numpy as np
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from segnet.io import itk
from segnet.labels.scheme import LabelScheme
from segnet.stored.plan import AugmentationPlan, NormalisationPlan, PatchPlan, Preprocessing
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase, class_points, preprocess
from segnet.volumes.orientation import oriented
from segnet.volumes.resampling import cut, sample
from segnet.volumes.volume import Image, LabelMap, cropped
from tests.plans import CPU
from tests.scans import voxels
from tests.strategies import geometries, orientations, seeded, seeds, triples

AXES = st.sampled_from("xyz")
# They do not all survive a trip through float32, and any mean of two is none of them.
VALUES = st.lists(st.sampled_from([-7, 2, 64, 255, 850, 2049, 2**24 + 1]), min_size=1, unique=True)
AUGMENTATIONS = st.builds(
    AugmentationPlan,
    rotation=st.dictionaries(AXES, st.just((-180, 180))),
    scaling=st.dictionaries(AXES, st.just((0.5, 2))),
    scale_axes_together=st.booleans(),
    probability=st.sampled_from([0.5, 1]),
    flip=st.lists(AXES, unique=True),
    intensity_scale=st.just((1, 1)),
    intensity_shift=st.just((0, 0)),
)
PATCHES = st.builds(
    PatchPlan,
    voxels=triples(st.integers(1, 14)),
    batch_size=st.just(2),
    sampling=st.sampled_from(["foreground", "uniform", "balanced", "resize"]),
)
LINKS = st.one_of(
    orientations.map(lambda code: ("orient", code)),
    triples(st.integers(0, 2)).map(lambda start: ("crop", start)),
    st.tuples(AUGMENTATIONS, PATCHES, seeds).map(lambda how: ("patch", how)),
)


def drawn(image, labels, augmentation, plan, seed, points=((),)):
    case = PreprocessedCase("case", image, labels, [np.reshape(p, (-1, 3)) for p in points])
    return PatchLoader([case], plan, augmentation, seed, CPU).draw(0)


@seeded
@given(geometries(), VALUES, st.lists(LINKS, min_size=1, max_size=5), seeds)
def test_no_chain_of_transforms_invents_a_value(geometry, values, chain, seed):
    array = np.random.default_rng(seed).choice(values, geometry.shape).astype(np.int32)
    labels, allowed = LabelMap(array, geometry), set(values)
    for kind, how in chain:
        if kind == "orient":
            labels = oriented(labels, how)
        elif kind == "crop":
            labels = cropped(labels, how, labels.geometry.size)
        else:
            grid = labels.geometry.resized((5, 4, 3))
            batch = drawn(Image(np.zeros((1, 3, 4, 5), np.float32), grid), labels, *how)
            labels = LabelMap(batch.target[0].numpy(), grid.resized(how[1].voxels))
            allowed.add(0)  # Padding.
        assert set(np.unique(labels.array)) <= allowed


@seeded
@given(
    geometries(least=6), orientations, triples(st.floats(0.6, 1.5)), AUGMENTATIONS, PATCHES, seeds
)
def test_image_and_labels_stay_aligned(geometry, code, coarser, augmentation, plan, seed):
    """The image holds each voxel's x, y and z index, and the label its number, counted from 1."""
    indices = np.indices(geometry.shape, dtype=np.float32)[::-1]
    interior = np.pad(np.ones(np.array(geometry.shape) - 2, np.float32), 1)
    image = Image(np.concatenate([indices, interior[None]]), geometry)
    numbers = 1 + np.arange(interior.size, dtype=np.int32).reshape(geometry.shape)
    labels = oriented(LabelMap(numbers, geometry), code)
    how = Preprocessing(
        orientation=code,
        spacing_mm=tuple(np.multiply(labels.geometry.spacing_mm, coarser)),
        normalisation=NormalisationPlan(whiten=False),
    )
    image = preprocess(image, how)
    middle = cropped(LabelMap(np.ones_like(labels.array), labels.geometry), (2, 2, 2), (4, 4, 4))
    points = class_points(middle, LabelScheme({"rest": (0,), "middle": (1,)}), image.geometry)
    batch = drawn(image, labels, augmentation, plan, seed, points)
    seen, target = batch.image.numpy().swapaxes(0, 1), batch.target.numpy()
    inside = seen[3] > 0.999  # Nearer to the edge, padding blends into the image.
    assert (target[inside] > 0).all()
    from_labels = np.unravel_index(target[inside] - 1, geometry.shape)[::-1]
    # Half a voxel for rounding, and a little for the smoothing of a coarser grid.
    assert np.abs(seen[:3, inside] - from_labels).max(initial=0) < 0.65
    assert (target[seen[3] > 0.5] > 0).all()


@seeded
@given(geometries(least=3), geometries(most=8), seeds, st.booleans())
def test_resampling_agrees_with_itk(source, patch, seed, turned_in_plane):
    random = np.random.default_rng(seed)
    shift = np.add(source.origin_mm, source.axes @ source.extent_mm * random.uniform(0, 0.6))
    axes = patch.axes
    if turned_in_plane:
        turn = Rotation.from_euler("z", random.uniform(-3, 3)).as_matrix()
        axes = source.axes @ turn * random.choice([-1, 1], 3)
    patch = type(patch)(patch.size, patch.spacing_mm, tuple(shift), tuple(axes.flat))
    labels = LabelMap(random.integers(1, 200, source.shape, dtype=np.uint8), source)
    reference = itk.from_label_map(LabelMap(np.zeros(patch.shape, np.uint8), patch))

    def by_itk(array, interpolator):
        moving = sitk.GetImageFromArray(array)
        moving.CopyInformation(itk.from_label_map(labels))
        return voxels(sitk.Resample(moving, reference, interpolator=interpolator))

    def by_segnet(volume):
        return sample(cut(volume, patch.affine, patch.size), patch.size).numpy()

    np.testing.assert_array_equal(by_segnet(labels), by_itk(labels.array, sitk.sitkNearestNeighbor))
    # The two treat the outermost half voxel differently, so there the image is 0.
    array = np.pad(random.random(np.array(source.shape) - 2, np.float32), 1)
    expected = by_itk(array, sitk.sitkLinear)
    np.testing.assert_allclose(by_segnet(Image(array[None], source))[0], expected, atol=1e-3)
