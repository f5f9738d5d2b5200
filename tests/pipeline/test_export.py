import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import segnet
from segnet import UserError
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.stored.format import FORMAT
from tests.scans import make_case, voxels, write_cases

SCAN = make_case(9)[0]


def mask_of(model, *settings):
    return voxels(segnet.Model.load(model, settings).predict(SCAN))


def members(path):
    with zipfile.ZipFile(path) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


def rezip(path, files):
    with zipfile.ZipFile(path, "w") as packed:
        for name, data in files.items():
            packed.writestr(name, data)


@pytest.fixture
def run(tmp_path_factory):
    """A tiny one, since zipping takes long."""
    fixture = Path(__file__).parents[1] / f"fixtures/format-{FORMAT}"
    return shutil.copytree(fixture, tmp_path_factory.mktemp("copy") / "project") / "run"


def test_a_zip_holds_the_model_alone_and_serves_as_its_folder(run, cli):
    files = members(segnet.export(run, "out/model.zip"))
    assert set(files) == {"model.json", "weights.safetensors", "card.txt"}
    for secret in (b"Case0", str(run.parent).encode(), b"decisions"):
        assert not any(secret in data for data in files.values())
    assert segnet.check(model="out/model.zip") == segnet.check(model=run)
    assert mask_of(run).any()
    np.testing.assert_array_equal(mask_of("out/model.zip"), mask_of(run))
    scans = [run.parent / f"scans/Case0{number}.nii.gz" for number in (0, 1)]
    result = cli("infer", "--model", "out/model.zip", *scans, "-o", "masks")
    assert result.exit_code == 0 and "trained on" in result.output
    assert [path.name for path in Path("out").iterdir()] == ["model.zip"]  # Nothing is unpacked.


def test_all_folds_go_along_and_unpack_to_a_model_folder(run):
    first, folder = ModelDir(run).load(), ModelDir(Path("run"))
    keener = dict(first.weights) | {"head.bias": torch.tensor([-99.0, 99.0])}
    for number, model in enumerate([first, SavedModel.of(first.card, keener)]):
        folder.fold(number).path.mkdir(parents=True)
        folder.fold(number).save(model)
    folder.save_fold_count(2)
    names = [f"fold_{n}/{name}" for n in (0, 1) for name in ("model.json", "weights.safetensors")]
    assert set(members(segnet.export("run", "model.zip"))) == {"folds.json", "card.txt", *names}
    shutil.unpack_archive("model.zip", "unpacked")
    by_hand = shutil.make_archive("by_hand", "zip", ".", "run")
    for model in ("model.zip", "unpacked", by_hand):
        np.testing.assert_array_equal(mask_of(model), mask_of("run"))
    np.testing.assert_array_equal(mask_of("model.zip/fold_1"), mask_of("run/fold_1"))
    assert not np.array_equal(mask_of("run/fold_0"), mask_of("run"))
    assert segnet.export(by_hand, "again.zip").read_bytes() == Path("model.zip").read_bytes()
    Path("run/fold_1/model.json").unlink()
    with pytest.raises(UserError, match="lacks fold_1"):
        segnet.export("run", "part.zip")


def test_a_model_tells_its_own_scans_from_those_of_the_model_that_it_started_from(run):
    assert "Trained: 150 steps on 2 scans" in segnet.check(model=run)
    write_cases(Path("scans"), count=3, first=30, value=850)
    data = "{images: 'scans/{case}.mhd', labels: 'scans/{case}_segmentation.mhd', validation: 0}"
    Path("tune.yaml").write_text(f"model_dir: tuned\ndata: {data}\ntraining: {{steps: 1}}\n")
    segnet.train("tune.yaml", overrides=[f"training.init_from={run}"])
    said = "on 3 scans of 3 patients, from a model that had trained on 2 others"
    assert said in segnet.check(model=segnet.export("tuned", "model.zip"))


def test_settings_of_inference_become_the_defaults(run):
    path = segnet.export(run, "model.zip", overrides=["inference.overlap=0.25"])
    assert json.loads(members(path)["model.json"])["model"]["inference"]["overlap"] == 0.25
    with pytest.raises(UserError, match="belong to a call of infer"):
        segnet.export(run, "other.zip", overrides=["inference.checkpoint=newest"])


def test_no_other_file_is_replaced_unasked(run):
    Path("model.zip").write_text("my thesis")
    with pytest.raises(UserError, match="--overwrite"):
        segnet.export(run, "model.zip")
    assert Path("model.zip").read_text() == "my thesis"
    first = segnet.export(run, "model.zip", overwrite=True).read_bytes()
    assert segnet.export(run, "model.zip").read_bytes() == first
    with pytest.raises(UserError, match="is the model that is read"):
        segnet.export("model.zip", "model.zip", overwrite=True)
    Path("folder.zip").mkdir()
    for name in ("model.pt", "folder.zip"):
        with pytest.raises(UserError, match=r"ends in \.zip or \.onnx"):
            segnet.export(run, name, overwrite=True)


def test_a_zip_that_is_cut_or_changed_anywhere_is_refused_or_unharmed(run):
    expected = segnet.check(model=run)
    data = segnet.export(run, "model.zip").read_bytes()
    for length in (2, 30, len(data) // 2, len(data) - 1):
        Path("model.zip").write_bytes(data[:length])
        with pytest.raises(UserError, match=r"model\.zip is cut short or damaged"):
            segnet.check(model="model.zip")
    refused = 0
    for place in [*range(0, 80, 3), len(data) // 2, *range(len(data) - 200, len(data), 3)]:
        Path("model.zip").write_bytes(data[:place] + bytes([data[place] ^ 77]) + data[place + 1 :])
        try:
            assert segnet.check(model="model.zip") == expected  # Such as a changed date.
        except UserError as error:
            assert "model.zip" in error.what and error.remedy
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda _: {"plans.json": "{}"}, r"(?s)no segnet model.*plans\.json"),
        (lambda own: {**own, "model.json": "[1]"}, "is not segnet's"),
        (lambda own: {**own, "model.json": '{"format": 99}'}, "install a newer segnet"),
        (lambda own: {**own, "weights.safetensors": "x"}, "belongs to another model"),
        (lambda own: {"model.json": own["model.json"]}, "weights.safetensors is missing"),
        (lambda own: {f"{f}/{n}": d for f in "ab" for n, d in own.items()}, "several models: a, b"),
    ],
)
def test_a_foreign_zip_is_refused_with_what_it_holds(run, change, finding):
    rezip("model.zip", change(members(segnet.export(run, "model.zip"))))
    with pytest.raises(UserError, match=finding):
        segnet.Model.load("model.zip")


def test_a_file_that_is_no_zip_is_explained(run, cli):
    result = cli("check", "--model", run / "weights.safetensors")
    assert result.exit_code == 2 and "neither a model's folder nor a zip" in result.stderr
