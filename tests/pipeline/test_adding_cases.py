"""Training on from the last model, as cases are added."""

import json
from pathlib import Path

import pytest

import segnet
from segnet.model.model_dir import ModelDir
from tests.data.projects import data_of
from tests.hooked import HOOKED, Hooked
from tests.scans import edit_voxels, write_cases


@pytest.fixture
def train(cli, project):
    return lambda *words: cli("train", "-c", project, "--set", HOOKED, *words)


def split(folder="run"):
    return json.loads(Path(folder, "split.json").read_text())


def test_the_refusal_names_the_command_that_goes_on_from_the_model(train, monkeypatch):
    assert "holds no model to add cases to" in train("--add-cases").stderr
    train()
    before, first = split(), ModelDir(Path("run")).load()
    write_cases(Path("scans"), count=3, first=5)
    edit_voxels(f"scans/{before['training'][0]}.mhd", (0, 0, 0), 7)  # As if exported anew.
    refused = train()
    assert refused.exit_code == 2 and "new: Case05" in refused.stderr
    assert "train with --add-cases" in refused.stderr

    with monkeypatch.context() as patch:  # Even a failure in the first step loses nothing.
        patch.setattr(Hooked, "on_step", lambda: 1 / 0)
        assert train("--add-cases", "--set=seed=3").exit_code == 1
    assert ModelDir(Path("run/old-runs/1")).card() == first.card
    assert "none to add" in train("--add-cases", "--set=seed=3").stdout
    second = ModelDir(Path("run")).load()
    assert second.card.parent.weights_checksum == first.card.weights_checksum
    assert set(before["training"]) < set(split()["training"])
    assert set(first.card.training_checksums) < set(second.card.training_checksums)
    assert f"Parent: the model {first.card.weights_checksum[:12]}" in segnet.check(model="run")
    assert "run is finished" in train("--set=seed=3").stdout
    assert not Path("run/old-runs/2").exists()


def test_what_cannot_be_added_to_is_refused(train):
    assert "give one of the two" in train("--add-cases", "--restart").stderr
    assert "pass --restart" in train("--add-cases", "--set=data.validation={folds: 2}").stderr
    train()
    edit_voxels("scans/Case01_segmentation.mhd", (slice(2), slice(4), slice(4)), 2)
    assert "train with --add-cases" in train().stderr


def test_chance_never_holds_out_what_trained_the_first_model(trained, project, caplog):
    first = f"training.init_from={trained.parent / 'run'}"
    taught = set(split(trained.parent / "run")["training"])
    write_cases(Path("scans"), count=3, first=5)
    held_out = [set(data_of(project, first, f"seed={n}").split.validation) for n in range(6)]
    assert any(held_out) and all(taught.isdisjoint(own) for own in held_out)
    others = f"data.exclude=[{', '.join({f'Case0{n}' for n in range(8)} - taught)}]"
    assert not data_of(project, first, others).split.validation
    assert "no case is held out" in caplog.text


def test_a_new_scan_of_a_patient_who_trained_the_first_model_gets_no_score(project, caplog):
    segnet.train(project, overrides=[HOOKED, "data.validation=[Case03, Case04]", "model_dir=a"])
    Path("cases.csv").write_text(
        "case,image,label,patient\n"
        + "".join(
            f"Case0{n},scans/Case0{n}.mhd,scans/Case0{n}_segmentation.mhd,{patient}\n"
            for n, patient in enumerate("pqrps")
        )
    )
    settings = [HOOKED, "data.images=", "data.labels=", "data.cases=cases.csv"]
    settings += ["training.init_from=a", "data.validation=[Case00, Case03, Case04]"]
    segnet.train(project, overrides=settings)
    assert "count as training cases: Case00, Case03" in caplog.text
    segnet.infer(project, overrides=settings)
    assert "Held-out Dice, on 1 validation case of 1 patient" in segnet.check(model="run")
