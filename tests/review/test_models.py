"""Predictions and training, in their real processes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import segnet
from tests.exports import save
from tests.review.served import Refused, saved, served, write_config
from tests.scans import make_case, voxels

pytestmark = pytest.mark.slow
ENDED = ("finished", "failed", "stopped")


@pytest.fixture
def with_model(trained):
    """A finished model, and scans with no labels."""
    for name in ("scans", "run"):
        shutil.copytree(trained.parent / name, name, ignore=shutil.ignore_patterns("*_segm*"))
    return write_config("scans/{case}.mhd")


def ending_of(client):
    return client.wait_until(lambda overview: overview["training"]["stage"] in ENDED)["training"]


def test_a_prediction_becomes_a_label_only_where_accepted_and_evaluate_says_so(with_model, caplog):
    with served() as client:
        client.paint("Case00", 5, (8, 10), (9, 12), value=None)
        rows = client.wait_until(lambda overview: not overview["left_to_predict"])["cases"]
        assert [row["state"] for row in rows] == ["partial", *["predicted"] * 4]
        assert all(0 < row["confidence"] <= 1 for row in rows)
        client.post("open", case="Case00")
        assert np.unique(saved("Case00"), return_counts=True)[1][0] == 6
        slices = (client.get("masks", case="Case00", axis=0, index=n) for n in range(10))
        assert any(any(own["doubt"][::2]) for own in slices)
        with pytest.raises(Refused, match="newer prediction than the one that you saw"):
            client.edit("Case00", "accept", slice=None, prediction=None)
        assert client.accept("Case00")["from_prediction"]
        client.paint("Case01", 5, (8, 10), (9, 12), value=850)
    masks = segnet.infer(with_model, cases="all")
    expected = np.flip(voxels(masks["Case00"]), 0)
    assert expected[5, 8:10, 9:12].all()
    expected[5, 8:10, 9:12] = 0
    np.testing.assert_array_equal(saved("Case00"), expected)
    summary = segnet.evaluate(with_model, cases="all")
    assert summary["method"]["labels_began_as_predictions"] == ["Case00"]
    assert "scores of 1 case rest on masks that began as predictions" in caplog.text
    assert "began as predictions" in Path("run/evaluation/all/report.html").read_text()


def test_only_a_finished_training_replaces_the_model(with_model):
    card = Path("run/model.json").read_text()
    with served(with_model, "training.steps=4") as client:
        for index, plane in enumerate(voxels(make_case(0)[1])[::-1]):
            for row in np.flatnonzero(plane.any(axis=1)).tolist():
                first, *_, last = [*np.flatnonzero(plane[row]).tolist()] * 2
                client.paint("Case00", index, (row, row + 1), (first, last + 1), value=850)
        client.accept("Case00", 5)
        client.post("train", seconds=600)
        with pytest.raises(Refused, match="training already"):
            client.post("train", seconds=600)
        client.post("stop")
        assert ending_of(client)["stage"] == "stopped"

        save(make_case(1, value=9)[1], Path("reviewed/Case01.mha"))
        client.post("train", seconds=600)
        error = ending_of(client)["error"]
        assert (
            "Case01" in error
            and "value 9" in error
            and "Next:" in error
            and "Traceback" not in error
        )
        assert Path("run/model.json").read_text() == card

        Path("reviewed/Case01.mha").unlink()
        client.post("train", seconds=600)
        assert ending_of(client)["stage"] == "finished"
    assert Path("run/old-runs/1/model.json").read_text() == card
    assert json.loads(Path("run/model.json").read_text())["training_scans"] == 1
    assert "Starting from a model of 60 steps" in Path("run/train.log").read_text()
    assert segnet.infer(with_model, cases="all")
