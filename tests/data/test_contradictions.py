"""A few cases that contradict the rest are refused by name; cases that merely vary are not."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from segnet import UserError
from tests.data.projects import data_of, refusal_of
from tests.exports import save
from tests.plans import setup_of
from tests.scans import GRID, on_grid

AXIAL = np.eye(3).ravel()


def write(number, change_scan=None, change_labels=None, spacing=(1, 1.2, 2.5)):
    """A CT of a body with two like organs side by side, and a small bright one in front."""
    random = np.random.default_rng(number)
    labels, x = np.zeros(GRID.shape, np.uint8), random.integers(2)
    labels[3:7, 8:13, 4 + x : 8 + x], labels[3:7, 8:13, 14:18], labels[4:6, 4:7, 10:13] = 1, 2, 3
    scan = np.full(GRID.shape, -1000.0)
    scan[:, 2:-2, 2:-2] = np.take([30, 130, 130, 400], labels)[:, 2:-2, 2:-2]
    scan += random.normal(0, 10, GRID.shape)
    for name, array, change in (("images", scan, change_scan), ("labels", labels, change_labels)):
        array = np.ascontiguousarray(change(array) if change else array, array.dtype)
        save(on_grid(array, spacing, direction=AXIAL), Path(f"{name}/c{number}.mha"))


@pytest.fixture
def config():
    for number in range(8):
        write(number)
    Path("c.yaml").write_text(
        "model_dir: run\nthreads: 1\ntraining: {steps: 2}\n"
        "data:\n  images: images/{case}.mha\n  labels: labels/{case}.mha\n  validation: 0\n"
    )
    return "c.yaml"


def values(*new):
    return lambda labels: np.take(new, labels)


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"change_labels": values(0, 2, 1, 3)}, "the classes 1 and 2 are swapped"),
        ({"change_labels": values(0, 3, 2, 1)}, "the classes 1 and 3 are swapped"),
        ({"change_labels": values(1, 0, 2, 3)}, "class 1 and the background are swapped"),
        ({"change_labels": lambda a: a[..., ::-1]}, "the classes 1 and 2 are swapped"),
        ({"change_scan": lambda a: a + 1024}, "not in Hounsfield units"),
        ({"change_scan": lambda a: a - 1024}, "not in Hounsfield units"),
        ({"change_scan": lambda a: (a + 1024) // 8}, "not in Hounsfield units"),
        ({"change_scan": lambda a: a / a.std()}, "not in Hounsfield units"),
        ({"change_scan": lambda a: np.where(a < -900, -2000, a + 1024)}, "not in Hounsfield units"),
        ({"change_scan": np.zeros_like}, "its scan is blank"),
        ({"spacing": (50, 50, 50)}, "voxels of 50 x 50 x 50 mm"),
        ({"spacing": (0.1, 0.12, 0.25)}, "where the others have about 1 x 1.2 x 2.5"),
        ({"spacing": (1, 1.2, 25)}, "voxels of 1 x 1.2 x 25 mm"),
    ],
)
def test_they_are_refused_by_name_until_the_user_allows_them(config, change, finding):
    for number in (2, 5):
        write(number, **change)
    message = refusal_of(config)
    assert set(re.findall(rf"(c\d)  .*{finding}", message)) == {"c2", "c5"}
    assert "2 of 8 cases" in message and "data.allow_unusual" in message
    assert "1 of 8 cases" in refusal_of(config, "data.allow_unusual=[c2]")
    assert data_of(config, "data.allow_unusual=true").dataset.unusual == {"c2", "c5"}


def test_those_that_are_allowed_train_and_do_not_steer_the_plan(config):
    write(2, change_scan=lambda a: a + 1024)
    for number in (3, 5):
        write(number, change_labels=values(0, 2, 1, 3))
    allowed, without = (
        setup_of(config, f"data.{key}=[c2, c3, c5]") for key in ("allow_unusual", "exclude")
    )
    assert allowed.run.plan == without.run.plan and len(allowed.loader.cases) == 8


def test_an_allowed_spacing_that_would_take_all_memory_is_still_refused(config):
    write(2, spacing=(1000, 1000, 1000))
    with pytest.raises(UserError, match="c2  its voxels of 1000 x 1000 x 1000 mm would become"):
        setup_of(config, "data.allow_unusual=c2")


def test_sound_variety_passes(config):
    write(0, lambda a: a[::5], lambda a: a[::5], spacing=(1, 1.2, 12.5))
    write(1, spacing=(2.5, 3, 5))
    write(2, change_scan=lambda a: a.clip(-160, 240))
    write(3, change_scan=lambda a: np.where(a < -900, -3024, a))
    write(4, change_labels=values(0, 1, 0, 3))
    assert not data_of(config).dataset.unusual


def test_scans_that_are_scaled_one_by_one_may_have_any_unit(config):
    write(2, change_scan=lambda a: a + 1024)
    assert not data_of(config, "data.modality=mr").dataset.unusual


def test_only_one_patients_rows_may_share_a_label_map(config):
    Path("l.yaml").write_text("model_dir: run\ndata: {cases: l.csv}")
    rows = "case,image,label,patient\n" + "".join(
        f"c{n},images/c{n}.mha,labels/c{min(n, 1)}.mha,{{}}\n" for n in range(3)
    )
    Path("l.csv").write_text(rows.format("a", "b", "c"))
    assert "c2  has the label map of c1" in refusal_of("l.yaml")
    Path("l.csv").write_text(rows.format("a", "b", "b"))
    assert not data_of("l.yaml").dataset.unusual


def test_label_maps_that_are_paired_by_voxel_and_run_the_other_way_are_refused(config):
    assert not data_of(config, "data.trust_headers=false").dataset.unusual
    for number in range(8):
        write(number, lambda a: a[:, 2:-2, 2:-2], lambda a: a[:, 2:-2, 2:-2][:, ::-1])
    message = refusal_of(config, "data.trust_headers=false")
    assert "8 of 8 cases" in message and "better when mirrored along y" in message


def test_the_label_map_is_no_channel(config):
    shutil.copytree("labels", "prior")
    channels = "data.images={ct: 'images/{case}.mha', prior: 'prior/{case}.mha'}"
    assert "c0  one of its channels is its label map" in refusal_of(config, channels)


def test_a_pet_in_another_unit_is_named(config):
    for number in range(8):
        write(number, lambda a, factor=1 if number == 2 else 0.005: (a + 1100) * factor)
    assert "c2  'image' is not in the others' unit" in refusal_of(config, "data.modality=pet")
