import csv
import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.split import split_cases
from segnet.model.model_dir import ModelDir
from segnet.pipeline import runs
from segnet.runtime import probe
from tests.hooked import HOOKED, Hooked
from tests.scans import dice, edit_voxels, make_case, on_grid, voxels, write_cases

FOLDS = "data.validation={folds: 3}"


def members(folder):
    return [member.path.name for member in ModelDir(Path(folder)).members()]


def validation(folder):
    return json.loads(Path(folder, "split.json").read_text())["validation"]


def test_folds_are_those_of_scikit_learns_kfold_as_nnunet_calls_it():
    """The numbers are from KFold(5, shuffle=True, random_state=12345) on twelve names."""
    cases = [Case(f"c{number:02}", {}) for number in reversed(range(12))]
    found = [split_cases(cases, Data(validation={"folds": 5, "fold": k}), seed=7) for k in range(5)]
    assert [sorted(int(name[1:]) for name in split.validation) for split in found] == [
        [0, 3, 8],
        [7, 10, 11],
        [6, 9],
        [1, 4],
        [2, 5],
    ]


def test_a_patient_is_in_one_fold():
    cases = [Case(f"c{number}", {}, patient=f"p{number % 4}") for number in range(12)]
    for fold in range(4):
        split = split_cases(cases, Data(validation={"folds": 4, "fold": fold}), 0)
        assert len(split.validation) == 3 and len({int(n[1:]) % 4 for n in split.validation}) == 1
    with pytest.raises(UserError, match="5 folds of 4 patients"):
        split_cases(cases, Data(validation={"folds": 5, "fold": 0}), 0)


def test_one_command_trains_all_folds_resumes_and_pools(cli, project, monkeypatch, caplog):
    calls = []

    def failing_once():
        calls.append(1)
        if len(calls) == 7:
            raise RuntimeError("in the second fold")

    monkeypatch.setattr(Hooked, "on_step", failing_once)
    call = ("-c", project, "--set", FOLDS, "--set", HOOKED)
    assert cli("train", *call).exit_code == 1
    assert "lacks fold_1, fold_2" in cli("infer", *call).stderr
    said = cli("train", *call).stdout
    assert "Resuming from step 2" in said and len(calls) == 3 * 4 + 1
    assert "Means on 5 held-out cases" in said
    files = (file for file in Path("run").rglob("*") if file.is_file())
    assert not any(b"data:image/jpeg" in file.read_bytes() for file in files)  # No slice.
    rows = list(
        csv.DictReader(Path("run/evaluation/validation/cases.csv").read_text().splitlines())
    )
    held_out = [name for fold in range(3) for name in validation(f"run/fold_{fold}")]
    assert sorted(held_out) == [row["case"] for row in rows] == [f"Case0{n}" for n in range(5)]
    assert all(row["case"] in validation(f"run/fold_{row['fold']}") for row in rows)
    said = cli("train", *call, "--set", "evaluation.lesions=true").stdout
    assert "Segmenting" not in said and "Lesions:" in said
    assert cli("train", *call, "--set", "data.validation={folds: 2}").exit_code == 2
    assert members("run") == [f"fold_{fold}" for fold in range(3)]
    Path("run/predictions/validation/Case00.mhd").unlink()
    assert "Segmenting" in cli("train", *call).stdout
    assert cli("train", *call, "--restart").exit_code == 0
    assert len(list(Path("run").glob("fold_?/old-runs/1/model.json"))) == 3
    assert Path("run/old-runs/1/evaluation/validation/cases.csv").exists()
    Path("run/model.json").touch()
    assert members("run") == ["run"] and "trained without" in caplog.text


def test_a_validation_case_gets_its_own_fold_and_any_other_the_ensemble(project):
    settings = ["data.validation={folds: 2}", HOOKED]
    for fold, spacing in enumerate(["[1.6, 1.6, 3]", "[2, 1.2, 3]"]):  # As a job array would.
        own = [f"data.validation.fold={fold}", f"data.spacing_mm={spacing}"]
        assert segnet.train(project, overrides=settings + own) == Path.cwd() / f"run/fold_{fold}"
    masks = segnet.infer(project, overrides=settings)
    models = [segnet.Model.load(folder, [HOOKED]) for folder in ("run/fold_0", "run/fold_1", "run")]
    for fold in range(2):
        for name in validation(f"run/fold_{fold}"):
            np.testing.assert_array_equal(
                voxels(masks[name]), voxels(models[fold].predict(f"scans/{name}.mhd"))
            )
    write_cases(Path("test"), count=1, first=99)
    (mask,) = segnet.infer(
        project, overrides=[*settings, "data.test.images=test/{case}.mhd"]
    ).values()
    one, other, both = (voxels(model.predict("test/Case99.mhd")) for model in models)
    np.testing.assert_array_equal(voxels(mask), both)
    assert (both != one).any() and (both != other).any() and dice(mask, make_case(99)[1]) > 0.85


def test_nnunets_splits_file_is_followed(project, refusal, caplog):
    folds = [
        {"train": ["Case00", "Case01", "Case02"], "val": ["Case03", "Case04"]},
        {"train": ["Case03", "Case04"], "val": ["Case00"]},
    ]
    Path("splits_final.json").write_text(json.dumps(folds), "utf-16")
    given = "data.validation={folds: splits_final.json, fold: %d}"
    segnet.train(project, overrides=[given % 1, HOOKED])
    split = json.loads(Path("run/fold_1/split.json").read_text())
    assert (split["training"], split["validation"]) == (folds[1]["train"], folds[1]["val"])
    assert "leaves out Case01, Case02" in caplog.text
    assert "there is no fold 2" in refusal(given % 2)
    message = refusal(given % 0, "data.exclude=Case02")
    assert "splits_final.json names cases that are not among" in message
    assert "with at least 2" in refusal("data.validation={folds: 1}")


def test_a_restart_with_a_mistake_leaves_all_folds_in_place(project):
    settings = ["data.validation={folds: 2}", HOOKED]
    segnet.train(project, overrides=settings)
    with pytest.raises(segnet.UserError, match="needs its softmax"):
        segnet.train(project, restart=True, overrides=[*settings, "training.softmax=false"])
    assert members("run") == ["fold_0", "fold_1"]


def cards(folder="run"):
    return [member.card() for member in ModelDir(Path(folder)).members()]


def test_folds_share_a_plan_but_post_process_by_their_own_labels(project, caplog):
    for number in (0, 3, 4):  # These make fold 0, whose own median spacing would be another.
        for name in (f"scans/Case0{number}.mhd", f"scans/Case0{number}_segmentation.mhd"):
            sitk.WriteImage(on_grid(voxels(name), spacing=(1.3, 1.5, 3)), name)
    edit_voxels("scans/Case00_segmentation.mhd", np.s_[:2, :4, :4], 1)  # A second piece.
    settings = ["data.validation={folds: 2}", HOOKED, "data.normalisation={histogram: {}}"]
    segnet.check(project, overrides=settings)
    assert not Path("run").exists()
    segnet.train(project, overrides=settings)
    one, other = (card.model for card in cards())
    assert one.preprocessing.spacing_mm == (1.3, 1.5, 3)
    assert (one.single_pieces, other.single_pieces) == (("1",), ())
    assert one == other.model_copy(update={"single_pieces": ("1",)})
    assert "Case0" not in Path("run/shared-plan.json").read_text()
    assert "not one experiment" not in caplog.text
    card = segnet.Model.load("run", [HOOKED]).card
    assert [member.patients for member in card.members] == [2, 3]
    assert card.scores["validation"].cases == 5


class Jobs:
    """Folds under a time budget, on a clock that only their steps move."""

    def __init__(self, config, monkeypatch):
        self.config, self.monkeypatch = config, monkeypatch

    def run(self, fold, seconds_a_step, *more, at_step=lambda step: None, restart=False):
        times, outer = [0.0], Hooked.on_step

        def step():
            at_step(len(times))
            times.append(times[-1] + seconds_a_step)

        self.monkeypatch.setattr(Hooked, "on_step", step)
        own = [f"data.validation={{folds: 2, fold: {fold}}}", "training.steps=", HOOKED]
        config = segnet.load_config(self.config, [*own, "training.time=20s", *more])
        folder = runs.train(config, restart, 0.0, lambda: times[-1])
        self.monkeypatch.setattr(Hooked, "on_step", outer)
        return ModelDir(folder).card()


@pytest.fixture
def jobs(project, monkeypatch):
    monkeypatch.setattr(probe, "measured_throughput", lambda device: 1e11)
    return Jobs(project, monkeypatch)


def test_under_a_time_budget_later_folds_take_the_first_ones_steps(jobs):
    assert jobs.run(0, 4).steps == 5
    assert jobs.run(0, 2, restart=True).steps == 10  # On its own, it is bound by nothing.
    assert jobs.run(1, 5).steps == 10
    assert jobs.run(1, 1, "training.time=1m").steps == 20  # It has spent 50 of these seconds.
    assert jobs.run(0, 1, "training.time=1m").steps == 20


def test_jobs_that_run_at_once_on_unlike_machines_agree_early(jobs, monkeypatch):
    def start_the_other(step):
        if step == 2:
            monkeypatch.setattr(probe, "nominal_throughput", lambda device: 1e7)
            assert jobs.run(1, 2).steps == 10

    assert jobs.run(0, 1, at_step=start_the_other).steps == 10
    assert len({json.dumps(card.record["plan"]) for card in cards()}) == 1


def test_a_damaged_agreement_is_named(project, refusal):
    Path("run").mkdir()
    Path("run/shared-plan.json").write_text("{")
    assert "shared-plan.json is damaged" in refusal(FOLDS)
