"""A core in its gland, and a neighbour of both, from `train` to `evaluate`."""

import csv
import shutil
from pathlib import Path

import highdicom
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

import segnet
from segnet import UserError
from segnet.io.writing import Legend, write_mask
from segnet.labels.merge import NamedMask, merge_masks
from segnet.labels.scheme import LabelScheme
from segnet.report.patches import patch_samples
from segnet.stored.style import ClassStyle
from segnet.volumes.geometry import Geometry
from tests.exports import save, write_dicom_seg, write_segmentation, write_series
from tests.plans import setup_of
from tests.scans import assert_same_grid, edit_voxels, make_case, on_grid, voxels

NAMES = ["gland", "core 1/2", "rod"]
FILES = ["gland", "core 1%2F2", "rod"]
CONFIG = """
model_dir: run
device: cpu
threads: 1
training: {steps: 70}
data:
  images: data/{case}/scan.mha
  labels: data/{case}/masks/{class}.mha
  classes: {gland: 1, core 1/2: 2, rod: 5}
  validation: [p0]
  unlabelled: use
  missing_structures: not_drawn
"""


def case_of(number):
    scan, gland = map(voxels, make_case(number))
    core, rod = ndimage.binary_erosion(gland, np.ones((1, 3, 3))), np.zeros_like(gland)
    rod[2:8, :3, 4:16] = 1
    masks = [(own > 0).astype(np.uint8) for own in (gland, core, rod * (gland == 0))]
    return on_grid((scan + 200 * masks[1] - 200 * masks[2].astype(int)).astype(np.int16)), masks


def write_project(folder):
    """One case has no labels, and another's core is not drawn."""
    for number in range(5):
        scan, masks = case_of(number)
        save(scan, folder / f"data/p{number}/scan.mha")
        for name, mask in zip(FILES, masks, strict=True):
            if number < 3 or (number == 3 and name != FILES[1]):
                save(on_grid(mask), folder / f"data/p{number}/masks/{name}.mha")
    (folder / "config.yaml").write_text(CONFIG)
    return folder / "config.yaml"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    config = write_project(tmp_path_factory.mktemp("whole"))
    segnet.train(config)
    return config


@pytest.fixture(scope="module")
def expected(whole):
    """The model's masks of p0, as (classes, z, y, x)."""
    found = segnet.Model.load(whole.parent / "run").predict(case_of(0)[0])
    assert_same_grid(found, case_of(0)[0])
    return np.moveaxis(voxels(found), -1, 0)


def rows(path):
    with Path(path).open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def scores(*config, **arguments):
    segnet.evaluate(*config, output="scores", **arguments)
    return {row["class"]: float(row["dice"]) for row in rows("scores/cases.csv")}


def dice_of(found, drawn):
    pairs = zip(NAMES, found, drawn, strict=True)
    dice = {name: 2 * (one & other).sum() / (one.sum() + other.sum()) for name, one, other in pairs}
    return pytest.approx(dice, abs=1e-4)


def test_each_structure_is_learnt_written_and_scored_whole(whole, expected, caplog):
    caplog.set_level("INFO")
    shutil.copytree(whole.parent, "copy")
    config, folder = "copy/config.yaml", Path("copy/run/predictions/validation").absolute()
    assert segnet.infer(config, overrides=["inference.probabilities=true"]) == {"p0": folder / "p0"}
    assert {file.name for file in (folder / "p0").iterdir()} == {f"{own}.mha" for own in FILES}
    np.testing.assert_array_equal([voxels(folder / f"p0/{own}.mha") for own in FILES], expected)
    assert voxels(folder / "p0_probabilities.nii.gz")[1:3].sum(axis=0).max() > 1.5
    assert [(row["mask"], int(row["voxels"])) for row in rows(folder / "volumes.csv")] == [
        (f"p0/{name}.mha", own.sum()) for name, own in zip(FILES, expected, strict=True)
    ]
    dice = scores(config)
    assert dice == dice_of(expected, case_of(0)[1]) and min(dice.values()) > 0.8
    assert f"Dice {dice['gland']:.3f} (gland)" in caplog.text
    assert rows("scores/cases.csv")[0]["set"] == "held_out"
    shutil.rmtree(folder)  # `evaluate` segments what is missing.
    segnet.evaluate(config, compare=segnet.export("copy/run", "same.zip"), output="both")
    assert rows("both/cases.csv") == rows("scores/cases.csv")
    assert len(list(Path("both").glob("compared/*/p0/*.mha"))) == 3


@pytest.mark.filterwarnings("ignore::segnet.ScanWarning")
def test_a_folder_of_masks_is_kept_mended_and_never_written_over_an_edit(whole, caplog):
    caplog.set_level("INFO")
    call = {"model": whole.parent / "run", "inputs": save(case_of(0)[0], Path("a.mhd"))}
    segnet.infer(**call, output="out")
    segnet.infer(**call, output="out")
    assert caplog.text.count("done before") == 1
    Path("out/a/rod.raw").unlink()
    segnet.infer(**call, output="out")
    edit_voxels("out/a/rod.mhd", np.s_[0], 1)
    with pytest.raises(UserError, match=r"rod.\w+ is in the way: it was changed"):
        segnet.infer(**call, output="out")
    assert "was changed after" in rows("out/volumes.csv")[0]["note"]
    Path("other").mkdir()
    Path("other/a").touch()
    with pytest.raises(UserError, match="in the way of the folder"):
        segnet.infer(**call, output="other")


@pytest.mark.parametrize("kind", ["seg.nrrd", "dicom-seg", "rtstruct"])
def test_formats_with_segments_hold_the_overlaps_in_one_file(whole, expected, kind):
    scan, drawn = case_of(0)
    files = write_series(Path("in/p0"), scan)
    (mask,) = segnet.infer(
        model=whole.parent / "run", inputs="in", output="out", format=kind
    ).values()
    if kind == "seg.nrrd":
        image = sitk.ReadImage(mask)
        assert b"\nkinds: list domain domain domain\n" in mask.read_bytes()
        for number, own in enumerate(expected):
            layer, value = (
                image.GetMetaData(f"Segment{number}_{k}") for k in ("Layer", "LabelValue")
            )
            np.testing.assert_array_equal(voxels(image)[..., int(layer)] == int(value), own)
    elif kind == "dicom-seg":
        made, uids = highdicom.seg.segread(mask), [pydicom.dcmread(f).SOPInstanceUID for f in files]
        found = made.get_pixels_by_source_instance(uids, assert_missing_frames_are_empty=True)
        assert made.SegmentsOverlap == "YES"
        np.testing.assert_array_equal(np.moveaxis(found, -1, 0), expected)
    labels = whole.parent / "data/{case}/masks/{class}.mha"
    others = "data.exclude=[p1, p2, p3]"
    dice = scores(predictions="out", labels=labels, images="in/{case}", overrides=[others])
    assert dice == dice_of(expected, drawn)


def test_any_tools_overlapping_masks_are_scored():
    scan, drawn = case_of(0)
    found = [np.roll(own, 1, axis=2) for own in drawn]
    layers = [on_grid(own) for own in drawn]
    write_segmentation(Path("l/a.seg.nrrd"), layers, {n: (i, 1) for i, n in enumerate(NAMES)})
    write_dicom_seg(Path("seg/a.dcm"), write_series(Path("a"), scan), np.stack(found, -1), NAMES)
    for name, own in zip([*FILES, "table"], [*found, found[0]], strict=True):
        save(on_grid(255 * own), Path(f"apart/a/{name}.nii.gz"))
        save(on_grid(own), Path(f"flat/a_{name}.nrrd"))
    for place in ("seg", "apart", "flat/{case}_{class}.*"):
        assert scores(predictions=place, labels="l") == dice_of(found, drawn)
    assert "shared voxels" not in Path("scores/methods.md").read_text()
    scores(predictions="apart", labels="l", overrides=["data.priority=[core 1/2]"])
    assert "the shared voxels went to core 1/2," in Path("scores/methods.md").read_text()
    Path("apart/a/gland.nii.gz").rename("apart/a/glands.nii.gz")
    with pytest.raises(UserError, match="has no 'gland', but 'glands'"):
        scores(predictions="apart", labels="l")


def test_pictures_get_a_png_for_each_class_in_its_colour():
    classes = {"background": (0,), "cup": (1,), "disc": (2,)}
    grid = Geometry((22, 18, 1), (1, 1, 1), (0, 0, 0), tuple(np.eye(3).flat), planar=True)
    disc, cup = (own[4:5] > 0 for own in case_of(0)[1][:2])
    masks = [NamedMask("disc", Path(), disc, grid), NamedMask("cup", Path(), cup, grid)]
    labels = merge_masks(masks, LabelScheme(classes))
    legend = Legend({"cup": ClassStyle(colour="#ff0000")})
    for folder in ("p", "l"):
        write_mask(labels, Path(folder, "a/{class}.png"), classes, legend=legend)
    assert PIL.Image.open("p/a/cup.png").convert("RGB").getpixel((10, 8)) == (255, 0, 0)
    assert scores(predictions="p", labels="l/{case}/{class}.png") == {"cup": 1, "disc": 1}
    with pytest.raises(UserError, match="overlap, which one PNG file cannot hold"):
        write_mask(labels, Path("a.png"), classes)


def test_neighbours_that_share_a_sliver_keep_one_label_map():
    config = write_project(Path.cwd())
    for file in Path("data").glob("*/masks/core*"):
        file.unlink()
    edit_voxels("data/p1/masks/rod.mha", np.s_[4, 8, 9:12], 1)
    setup = setup_of(config, "data.classes={gland: 1, rod: 5}")
    assert setup.run.plan.model.layers == () and setup.dataset.cases[1].stats.overlaps
    assert set(setup.loader.draw(0).target.unique().tolist()) == {0, 1, 2}


PLAIN = ("data.priority=[core 1/2]", "data.unlabelled=skip", "data.exclude=[p3]")
REGIONS = (*PLAIN, "training.targets=regions", "data.regions={all: [1, 2], core: [2]}")


@pytest.mark.slow
def test_regions_are_learnt_and_the_masks_hold_their_classes():
    config = write_project(Path.cwd())
    segnet.train(config, overrides=[*REGIONS, "training.steps=120"])
    mask, (gland, core, rod) = voxels(segnet.infer(config, overrides=PLAIN)["p0"]), case_of(0)[1]
    assert (mask == gland + core + 5 * rod)[(mask + gland + rod) > 0].mean() > 0.8


def test_the_report_of_the_patches_outlines_each_structure():
    setup = setup_of(write_project(Path.cwd()))
    samples = patch_samples(setup.loader, setup.dataset.scheme)
    outlines = {(own.kind, own.number) for sample in samples for own in sample.slice.outlines}
    assert outlines == {("drawn", 1), ("drawn", 2), ("drawn", 3)}


def test_a_run_that_learns_regions_keeps_them():
    config = write_project(Path.cwd())
    segnet.train(config, overrides=[*REGIONS, "training.steps=1"])
    for change in ("data.regions={all: [1, 2, 5]}", "training.targets=classes"):
        with pytest.raises(UserError, match="no longer fit the run"):
            segnet.train(config, overrides=[*REGIONS, change])
