import json
from pathlib import Path

import pytest

import segnet
from segnet import UserError
from segnet.stored.format import upgrade
from segnet.stored.run import ModelCard
from segnet.training.checkpoint import newest_checkpoint
from segnet.training.run_dir import RunDir

RUN = Path(__file__).parents[1] / "fixtures/format-1/run"
TRAILS = [
    lambda kind, fields, n=n: fields | {"trail": [*fields["trail"], (kind, n, fields["format"])]}
    for n in (1, 2)
]


@pytest.mark.parametrize(
    ("found", "trail"),
    [(1, [("model", 1, 1), ("model", 2, 2)]), (2, [("model", 2, 2)]), (3, [])],
)
def test_each_later_migration_runs_once_and_in_order(found, trail):
    fields = upgrade("model", {"format": found, "trail": []}, Path("model.json"), TRAILS)
    assert fields == {"format": 3, "trail": trail}


def test_a_newer_format_is_refused():
    with pytest.raises(UserError, match=r"(?s)has format 4.*up to 3.*newer segnet"):
        upgrade("model", {"format": 4}, Path("model.json"), TRAILS)


@pytest.mark.parametrize("found", [0, "1", None])
def test_a_format_that_never_was_is_damage(found):
    Path("model.json").write_text(json.dumps(old_card() | {"format": found}))
    with pytest.raises(UserError, match="is damaged"):
        segnet.check(model=".")


def old_card():
    return json.loads((RUN / "model.json").read_text("utf-8"))


def opened(fields):
    return ModelCard.model_validate(upgrade("model", fields, RUN))


@pytest.mark.parametrize("as_zip", [False, True])
def test_what_the_first_planner_turned_on_is_now_judged_by_evidence(as_zip):
    fields = old_card()
    if as_zip:
        del fields["record"]["plan"]
    model = opened(fields).model
    assert model.inference.largest_component is model.inference.fill_holes is None
    assert model.single_pieces == model.solid == ("Drüse",)


def test_so_it_is_in_a_checkpoint():
    plan = newest_checkpoint(RunDir(RUN)).run.plan
    assert plan.model == opened(old_card()).model
    assert not any(made.key.startswith("inference.") for made in plan.decisions)


def test_what_a_user_asked_of_the_first_release_stays():
    fields = old_card()
    plan = fields["record"]["plan"]
    plan["decisions"] = [d for d in plan["decisions"] if d["key"] != "inference.largest_component"]
    fields["model"]["inference"]["fill_holes"] = False  # Set when the run was resumed.
    options = opened(fields).model.inference
    assert (options.largest_component, options.fill_holes) == (True, False)


def test_an_old_fine_tuned_model_does_not_claim_all_scans_as_its_own():
    fields = old_card()
    fields["record"]["plan"]["decisions"][0]["reason"] = "as in the first model"
    assert (opened(old_card()).training_scans, opened(fields).training_scans) == (2, None)


@pytest.mark.parametrize(("lows", "modality"), [([-90, -60], "mr"), ([-1000, -980], "ct")])
def test_an_old_model_knows_its_kind_of_scan(lows, modality):
    fields = old_card()
    fields["model"]["seen"]["lows"] = [lows]
    assert opened(fields).model.training_ranges.modalities == (modality,)
