"""Inputs for property tests."""

import itertools

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from segnet.volumes.geometry import Geometry, as_floats

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
seeds = st.integers(0, 2**32 - 1)
orientations = st.sampled_from(
    [
        "".join(letters)
        for pairs in itertools.permutations(("LR", "AP", "SI"))
        for letters in itertools.product(*pairs)
    ]
)


def triples(items):
    return st.tuples(items, items, items)


@st.composite
def geometries(draw, least=1, most=12):
    """Any axis order and handedness, tilted by up to 20 degrees about each axis."""
    angles = np.round(draw(triples(st.floats(-20, 20))), 6)  # ITK misplaces a tilt of 1e-308.
    tilt = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    order = list(draw(st.permutations(range(3))))
    signs = np.array(draw(triples(st.sampled_from([-1, 1]))))
    return Geometry(
        draw(triples(st.integers(least, most))),
        draw(triples(st.floats(0.3, 5))),
        draw(triples(st.floats(-500, 500))),
        as_floats(tilt[:, order] * signs),
    )
