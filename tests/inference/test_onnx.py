import json
import runpy
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import nn

import segnet
from segnet import UserError
from segnet.inference.pieces import confidence_of
from segnet.inference.postprocess import Postprocessing, postprocess
from segnet.labels.scheme import LabelScheme
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.model.networks import build_network
from segnet.registry import NETWORKS
from segnet.stored.run import ModelCard
from tests.plans import plan_of
from tests.scans import assert_same_grid, make_case, on_grid, voxels

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "apps/onnx/segment.py"
WINDOW = "training.window_voxels=[12, 10, 6]"


class Branching(nn.Conv3d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)

    def forward(self, image):
        return super().forward(image if image.mean() > 0 else -image)


class OtherWhenExported(nn.Conv3d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)

    def forward(self, image):
        return super().forward(-image if torch.compiler.is_exporting() else image)


def untrained(folder, *settings, seed=0, **data):
    """Its batch norms have seen noise, so that its masks have all classes, in many pieces."""
    plan = plan_of(*settings, **data).model
    torch.manual_seed(seed)
    network = build_network(plan)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm3d):
            layer.momentum = None
    with torch.no_grad():
        network(torch.randn(2, sum(plan.channels.values()), *plan.window_voxels[::-1]))
    card = ModelCard(model=plan, training_checksums=(), steps=0, record={})
    ModelDir(Path(folder)).save(SavedModel.of(card, network.state_dict()))
    return plan, network.eval()


def by_script(monkeypatch, scans, mask="mask.mha"):
    monkeypatch.setattr(sys, "argv", ["segment.py", "model.onnx", mask, *scans])
    runpy.run_path(SCRIPT, run_name="__main__")
    return sitk.ReadImage(mask)


def assert_same_mask(found, expected):
    assert_same_grid(found, expected)
    assert len(np.unique(voxels(expected))) > 1
    assert (voxels(found) != voxels(expected)).sum() <= 1  # Rounding may decide a tie.


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_exports_and_gives_pytorchs_logits(name, capfd):
    narrow = ["network.args.width=0.1"] if name.startswith("niftynet_") else []
    plan, network = untrained("run", f"network.name={name}", *narrow)
    path = segnet.export("run", "model.onnx")
    assert capfd.readouterr() == ("", "")
    for place in (ROOT, Path(torch.__file__).parent):
        assert str(place).encode() not in path.read_bytes()
    image = 3 * torch.rand(4, 1, *plan.window_voxels[::-1])
    (scores,) = onnxruntime.InferenceSession(path).run(["scores"], {"image": image.numpy()})
    with torch.no_grad():
        expected = network(image)
    expected = (expected[0] if isinstance(expected, list | tuple) else expected).numpy()
    np.testing.assert_allclose(scores, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.slow
def test_the_script_gets_segnets_mask_with_neither_segnet_nor_torch(trained):
    run, scan = trained.parent / "run", sitk.DICOMOrient(make_case(9)[0], "SRA")
    scan.SetSpacing((1.7, 1.3, 0.8))
    sitk.WriteImage(scan, "scan.nii.gz")
    first = segnet.export(run, "model.onnx").read_bytes()
    assert segnet.export(run, "model.onnx").read_bytes() == first
    told = onnxruntime.InferenceSession(first).get_modelmeta().custom_metadata_map
    classes = [{"name": "background", "value": 0}, {"name": "850", "value": 850}]
    assert json.loads(told["classes"]) == classes
    assert all(f"`{key}`" in (ROOT / "docs/export.md").read_text("utf-8") for key in told)
    without = "import sys; sys.modules.update(segnet=None, torch=None, scipy=None)\n"
    Path("segment.py").write_text(without + SCRIPT.read_text("utf-8"))
    call = [sys.executable, "segment.py", "model.onnx", "mask.nii.gz", "scan.nii.gz"]
    subprocess.run(call, check=True)
    assert_same_mask(sitk.ReadImage("mask.nii.gz"), segnet.Model.load(run).predict("scan.nii.gz"))


def smooth_noise(shape, seed):
    noise = np.random.default_rng(seed).normal(size=shape)
    return (100 + 900 * ndimage.gaussian_filter(noise, 1.2)).astype(np.int16)


@pytest.mark.slow
@pytest.mark.parametrize(("largest", "compress"), [("true", "false"), ("[b]", "true")])
def test_the_script_follows_normalisation_postprocessing_and_folds(largest, compress, monkeypatch):
    scale = (
        f"data.normalisation={{fixed: {{0: [50, 150]}}, compress_above: {compress}, "
        "stretch: {0: [[80, 110]]}, "
        "clip_percentiles: [0, 99.5], foreground: nonzero, combine_foregrounds: separate}"
    )
    off = "inference={largest_component: false, fill_holes: false, overlap: 0.3}"
    classes = {"background": (0,), "b": (9,), "a": (4, 5)}
    for fold in (0, 1):
        changes = {"seed": fold, "channels": {"ct": 1, "mr": 1}, "classes": classes}
        untrained(f"run/fold_{fold}", WINDOW, scale, off, **changes)
    ModelDir(Path("run")).save_fold_count(2)
    scans = {"ct": "ct.mha", "mr": "mr.mha"}
    for number, path in enumerate(scans.values()):
        array = smooth_noise((21, 40, 45), number)
        array[:, :9] = 0
        sitk.WriteImage(on_grid(array, spacing=(0.7, 1.5, 0.5)), path)
    on = [f"inference.largest_component={largest}"]
    segnet.export("run", "model.onnx", overrides=on)
    expected = segnet.Model.load("run", on).predict(scans)
    assert (voxels(expected) != voxels(segnet.Model.load("run").predict(scans))).sum() > 1
    assert_same_mask(by_script(monkeypatch, scans.values()), expected)
    with pytest.raises(SystemExit, match="The model takes"):
        by_script(monkeypatch, ["ct.mha"])


@pytest.mark.slow
def test_the_script_writes_a_file_for_each_class_of_folds_whose_classes_overlap(monkeypatch):
    classes = {"background": (0,), "a": (4,), "b/c": (9,), "d": (2,)}
    for fold in (0, 1):
        data = {"classes": classes, "layers": (("a", "d"), ("b/c",)), "single_pieces": ("b/c",)}
        untrained(f"run/fold_{fold}", WINDOW, seed=fold, **data)
    ModelDir(Path("run")).save_fold_count(2)
    sitk.WriteImage(on_grid(smooth_noise((21, 40, 45), 0), spacing=(0.7, 1.5, 0.5)), "scan.mha")
    segnet.export("run", "model.onnx")
    monkeypatch.setattr(sys, "argv", ["segment.py", "model.onnx", "mask.nii.gz", "scan.mha"])
    runpy.run_path(SCRIPT, run_name="__main__")
    expected = segnet.Model.load("run").predict("scan.mha")
    assert (voxels(expected).sum(axis=-1) > 1).any()
    for number, name in enumerate(["a", "b%2Fc", "d"]):
        own = sitk.VectorIndexSelectionCast(expected, number)
        assert_same_mask(sitk.ReadImage(f"mask/{name}.nii.gz"), own)


@pytest.mark.slow
def test_the_script_segments_a_colour_picture(monkeypatch):
    fixed = "data.normalisation.fixed={0: [0, 255], 1: [0, 255], 2: [0, 255]}"
    flat = ("training.window_voxels=[12, 10, 1]", "data.orientation=file", fixed)
    untrained("run", *flat, "data.spacing_mm=[1, 1, 1]", channels={"image": 3})
    colours = smooth_noise((25, 31, 3), 0).clip(0, 255).astype(np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(colours, isVector=True), "scan.png")
    segnet.export("run", "model.onnx")
    expected = segnet.Model.load("run").predict("scan.png")
    assert_same_mask(by_script(monkeypatch, ["scan.png"], "mask.png"), expected)


@pytest.mark.slow
def test_the_script_refuses_what_it_does_not_implement(monkeypatch):
    odd = ["data.padding.voxels=[2, 2, 2]", "data.normalisation.foreground=otsu_plus"]
    untrained("run", "network.name=niftynet_toynet", WINDOW, *odd, "inference.mirror=true")
    segnet.export("run", "model.onnx")
    with pytest.raises(SystemExit, match="implement the model's padding, mirror, foreground"):
        by_script(monkeypatch, ["scan.mha"])


@pytest.mark.parametrize(
    "steps",
    [
        Postprocessing(unsure_pieces=("1", "2"), unsure_holes=("1", "2")),
        Postprocessing(unsure_pieces=("1", "2"), strict=True),
        Postprocessing(largest_component=("2",), fill_holes=("1",)),
    ],
)
def test_the_script_postprocesses_as_segnet_does(steps):
    script, scheme = runpy.run_path(SCRIPT), LabelScheme({str(n): (n,) for n in range(3)})
    logits = torch.randn(3, 9, 20, 40, generator=torch.Generator().manual_seed(0)) / 3
    logits[0] += 0.6
    logits[1, 1:8, 2:12, 2:12] += 1.3
    logits[1, 1, 2:12, 2:12] = logits[2, 2:5, 14:18, 30:35] = logits[0, 4, 6, 6] = 6
    probabilities = logits.softmax(dim=0)
    theirs, confidence = script["on_scan_grid"](probabilities.numpy(), logits.shape[1:])
    own = probabilities.argmax(dim=0).numpy()
    model = {"postprocessing": asdict(steps), "classes": [{"name": n} for n in scheme.values]}
    script["postprocess"](theirs, confidence, model)
    assert len(postprocess(own, confidence_of(probabilities), scheme, steps)) >= 2
    np.testing.assert_array_equal(theirs, own)


def test_folds_that_are_preprocessed_differently_are_to_be_exported_one_by_one():
    for fold in (0, 1):
        untrained(f"run/fold_{fold}", WINDOW, f"data.spacing_mm=[1, 1, {2 + fold}]")
    ModelDir(Path("run")).save_fold_count(2)
    with pytest.raises(UserError, match=r"(?s)differ in their preprocessing.*--model .*fold_0"):
        segnet.export("run", "model.onnx")


@pytest.mark.slow
def test_a_graph_that_gives_other_logits_is_never_written():
    untrained("run", named := "network.name=tests.inference.test_onnx.OtherWhenExported", WINDOW)
    with pytest.raises(UserError, match="differ from PyTorch's"):
        segnet.export("run", "model.onnx", overrides=[named])
    assert not Path("model.onnx").exists()


@pytest.mark.slow
def test_a_users_class_must_be_named_and_is_blamed_if_it_cannot_be_traced(caplog):
    Path("own.py").write_text("from tests.inference.test_onnx import Branching\n")
    untrained("run", named := "network.name=own.Branching")
    with pytest.raises(UserError, match="imports no code unless you name it"):
        segnet.export("run", "model.onnx")
    with pytest.raises(UserError, match=r"own\.Branching cannot be exported to ONNX"):
        segnet.export("run", "model.onnx", overrides=[named])
    segnet.export("run", "model.zip")
    assert "hand on the module of own.Branching" in caplog.text


def test_a_missing_extra_gives_the_install_command(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r'pip install "\.\[onnx\]"'):
        segnet.export(trained.parent / "run", "model.onnx")
