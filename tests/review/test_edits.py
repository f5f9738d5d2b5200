"""What each edit leaves in `data.reviewed`, and what `train` makes of that."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from tests.data.projects import data_of
from tests.exports import save
from tests.review.served import NOT_DRAWN, Refused, saved, served, write_unlabelled
from tests.scans import assert_same_grid, make_case, on_grid, voxels

CASE = "Case00"


@pytest.fixture
def client():
    with served(write_unlabelled(2)) as client:
        client.post("add-class", name="liver")
        client.post("add-class", name="tumour")
        yield client


def trained_on(*settings):
    dataset = data_of("config.yaml", "data.validation=0", *settings).dataset
    return dataset, {case.name: case for case in dataset.cases}


def test_only_what_was_painted_or_accepted_is_a_label(client):
    client.paint(CASE, 2, (3, 6), (4, 9))
    client.paint(CASE, 2, (10, 11), (0, 22), value=None)
    client.paint(CASE, 5, (1, 3), (1, 3), value=2)
    client.accept(CASE, 5)
    expected = np.full((10, 18, 22), NOT_DRAWN)
    expected[2, 3:6, 4:9], expected[2, 10], expected[5], expected[5, 1:3, 1:3] = 1, 0, 0, 2
    np.testing.assert_array_equal(saved(CASE), expected)
    assert_same_grid(sitk.ReadImage(f"reviewed/{CASE}.seg.nrrd"), make_case(0)[0])
    assert client.states() == {CASE: "partial", "Case01": "none"}

    dataset, cases = trained_on()
    assert dataset.scheme.foreground_names == ["liver", "tumour"] and list(cases) == [CASE]
    assert cases[CASE].is_sparse and cases[CASE].stats.counts[NOT_DRAWN] == (expected > 2).sum()
    assert len(trained_on("data.unlabelled=use")[0].unlabelled) == 1

    client.accept(CASE)
    np.testing.assert_array_equal(saved(CASE), expected % NOT_DRAWN)
    assert client.states()[CASE] == "accepted"
    client.edit(CASE, "clear", slice=[0, 5])
    assert (saved(CASE)[5] == NOT_DRAWN).all() and client.states()[CASE] == "partial"


def test_undo_and_redo_go_all_the_way_and_an_edit_sent_twice_counts_once(client):
    client.paint(CASE, 2, (3, 6), (4, 9))
    first = saved(CASE)
    client.accept(CASE)
    for _ in range(2):
        client.edit(CASE, "undo", id="same")
    np.testing.assert_array_equal(saved(CASE), first)
    assert not client.edit(CASE, "undo")["can_undo"]
    assert client.states()[CASE] == "none" and not list(Path("reviewed").glob("*.nrrd"))
    with pytest.raises(Refused, match="nothing to undo"):
        client.edit(CASE, "undo")
    client.edit(CASE, "redo")
    client.edit(CASE, "redo")
    assert client.states()[CASE] == "accepted" and saved(CASE).sum() == 15


def test_a_click_removes_one_piece_in_its_slice_or_in_all(client):
    for index in (2, 3, 4):
        client.paint(CASE, index, (3, 6), (4, 9))
        client.paint(CASE, index, (10, 12), (4, 9))
    click = {"voxel": [3, 4, 5], "value": None, "prediction": None}
    client.edit(CASE, "piece", axis=0, **click)
    assert saved(CASE)[2:5, 4, 5].tolist() == [1, 0, 1]
    client.edit(CASE, "undo")
    client.edit(CASE, "piece", axis=None, **click)
    assert not saved(CASE)[2:5, 3:6, 4:9].any() and (saved(CASE) == 1).sum() == 30
    with pytest.raises(Refused, match="no mask at that place"):
        client.edit(CASE, "piece", axis=None, **click)


def test_filling_between_slices_follows_a_shape_that_moves(client):
    between = {"axis": 0, "index": 3, "value": 1, "mode": "replace"}
    client.paint(CASE, 1, (2, 6), (2, 6))
    with pytest.raises(Refused, match="no gap"):
        client.edit(CASE, "between", **between)
    client.paint(CASE, 5, (2, 6), (14, 18))
    client.paint(CASE, 8, (2, 6), (14, 18))
    client.paint(CASE, 3, (2, 3), (8, 9), value=2)
    client.edit(CASE, "between", **between)
    expected = np.full((10, 18, 22), NOT_DRAWN)
    for index, first in ((1, 2), (2, 5), (3, 8), (4, 11), (5, 14), (8, 14)):
        expected[index, 2:6, first : first + 4] = 1
    expected[3, 2, 8] = 2
    np.testing.assert_array_equal(saved(CASE), expected)


def test_classes_that_overlap_are_saved_and_learnt_whole():
    with served(write_unlabelled(1, "  classes: {liver: 1, tumour: 5}\n")) as client:
        for index in (2, 3, 4):
            client.paint(CASE, index, (2, 12), (2, 12))
            client.paint(CASE, index, (6, 14), (6, 14), value=5, mode="add")
        client.paint(CASE, 2, (6, 7), (6, 8), value=1, mode="remove")
    with served("config.yaml", "data.priority=[tumour]") as client:  # It must erase no stroke.
        assert client.accept(CASE)["has_overlaps"]
    dataset, cases = trained_on()
    assert (cases[CASE].stats.counts[1], cases[CASE].stats.counts[5]) == (298, 192)
    assert len(dataset.scheme.layers) == 2


def test_a_class_may_be_renamed_added_or_removed_after_masks_were_saved(client):
    client.paint(CASE, 2, (3, 6), (4, 9))
    client.accept(CASE)
    client.post("change-class", value=1, name="肝 <b>", colour="#102030")
    client.post("remove-class", value=2)
    client.post("add-class", name="vein")
    client.paint("Case01", 2, (3, 6), (4, 9), value=3)
    client.accept("Case01")
    dataset, cases = trained_on()
    assert dataset.scheme.values == {"background": (0,), "肝 <b>": (1,), "vein": (3,)}
    assert cases[CASE].stats.counts[1] == 15
    assert (cases[CASE].not_drawn, cases["Case01"].not_drawn) == ({"vein"}, set())
    assert client.get("status", case=CASE)["not_drawn"] == [3]
    with pytest.raises(Refused, match="vein is drawn in Case01"):
        client.post("remove-class", value=3)
    for name in ("", "Vein", "liver", "ignore", "Background", "7", "a\\b"):
        with pytest.raises(Refused, match="409"):
            client.post("add-class", name=name)


@pytest.mark.parametrize("classes", ["", "  classes: {gland: 1}\n"])
def test_original_labels_are_mended_in_a_copy_and_can_be_brought_back(project, classes):
    project.write_text(project.read_text() + classes)
    before = {file: file.read_bytes() for file in Path("scans").iterdir()}
    original = np.flip(voxels(make_case(0)[1]), 0)
    with served(project) as client:
        assert set(client.states().values()) == {"labelled"}
        with pytest.raises(Refused, match="come from the config or from its labels"):
            client.post("add-class", name="more")
        client.paint(CASE, 0, (0, 1), (0, 3))
        assert client.states()[CASE] == "edited" and (saved(CASE) != original).sum() == 3
        client.edit("Case01", "clear", slice=[0, 9])
        _, cases = trained_on()
        assert len(cases) == 5 and cases[CASE].stats.counts[1] == original.sum() + 3
        assert cases["Case01"].stats.counts[0] + cases["Case01"].stats.counts[1] == 9 * 18 * 22

        client.edit(CASE, "restore", version=None)
        assert (
            client.states()[CASE] == "labelled" and not Path(f"reviewed/{CASE}.seg.nrrd").exists()
        )
    with served(project) as client:
        newest = client.get("versions", case=CASE)["versions"][0]["name"]
        client.edit(CASE, "restore", version=newest)
        assert (saved(CASE) != original).sum() == 3
        with pytest.raises(Refused, match="version is gone"):
            client.edit(CASE, "restore", version="../../../scans")
    assert before == {file: file.read_bytes() for file in Path("scans").iterdir()}


def test_a_mask_from_another_program_is_taken_up_and_kept_as_a_version():
    drawn = voxels(make_case(3)[1]).astype(np.uint8)
    save(on_grid(drawn), Path(f"reviewed/{CASE}.mhd"))
    with served(write_unlabelled(1, "  classes: {liver: 1}\n")) as client:
        client.paint(CASE, 0, (0, 1), (0, 3))
        assert saved(CASE).sum() == drawn.sum() + 3
        assert [file.name for file in Path("reviewed").glob("Case*")] == [f"{CASE}.seg.nrrd"]
        assert len(list(Path("reviewed/history").rglob(f"{CASE}.*"))) == 2

        sitk.WriteImage(on_grid(drawn * 0), f"reviewed/{CASE}.seg.nrrd")  # While it is open.
        client.paint(CASE, 1, (0, 1), (0, 2))
        assert saved(CASE).sum() == 2


def test_an_edit_that_cannot_be_written_is_refused_and_changes_nothing(client):
    Path("reviewed/records").write_text("in the way")
    with pytest.raises(Refused, match="503"):
        client.paint(CASE, 2, (3, 6), (4, 9), id="again")
    assert not client.get("status", case=CASE)["can_undo"]
    Path("reviewed/records").unlink()
    client.paint(CASE, 2, (3, 6), (4, 9), id="again")
    assert (saved(CASE) == 1).sum() == 15


def test_edits_outlive_a_mask_that_cannot_be_written(caplog):
    with served(write_unlabelled(1, "  classes: {liver: 1}\n")) as client:
        client.paint(CASE, 2, (3, 6), (4, 9))
        Path("reviewed/history").write_text("in the way")
        client.paint(CASE, 3, (3, 6), (4, 9))
        client.paint(CASE, 3, (0, 1), (0, 9), value=None)
        assert CASE in client.get("overview")["saving_problem"]
    with Path(f"reviewed/records/{CASE}.journal").open("a") as journal:
        journal.write('\n{"box": [[0, ')
    with pytest.raises(segnet.UserError):
        trained_on()
    assert "latest edits of Case00 are not in their masks yet" in caplog.text
    Path("reviewed/history").unlink()
    with served():
        assert (saved(CASE) == 1).sum() == 30 and (saved(CASE) == 0).sum() == 9
    assert not list(Path("reviewed").rglob("*.journal"))


def test_training_is_refused_in_words_until_there_is_something_to_learn(client):
    with pytest.raises(Refused, match="no class is drawn yet"):
        client.post("train", seconds=5)
    client.paint(CASE, 2, (3, 6), (4, 9))
    with pytest.raises(Refused, match="no background is drawn yet"):
        client.post("train", seconds=5)


def test_init_takes_no_reviewed_mask_for_a_scan(client):
    client.paint(CASE, 2, (3, 6), (4, 9))
    data = segnet.load_config(segnet.init(".", "again.yaml")).data
    assert data.labels is None and data.reviewed.name == "again-reviewed"


def test_what_is_not_drawn_is_not_scored_however_the_masks_are_named(client):
    client.paint("Case01", 5, (8, 10), (9, 12))
    client.accept("Case01")
    client.post("add-class", name="vein")
    client.paint(CASE, 5, (8, 10), (9, 12))
    client.paint(CASE, 5, (8, 10), (12, 15), value=None)
    array = np.ones_like(saved(CASE), np.uint8)
    array[0] = 3
    for name in (CASE, "Case01"):
        save(on_grid(array), Path(f"p/{name}.mha"))
    call = {"predictions": "p", "output": "out"}
    for labels in ({"config": "config.yaml"}, {"labels": "reviewed"}):
        found = segnet.evaluate(**call, **labels)["sets"]["unknown"]["classes"]
        assert list(found) == ["liver", "tumour", "vein"]
        assert found["liver"]["dice"]["max"] == pytest.approx(2 * 6 / (6 + 12))
        assert "not_drawn" in Path("out/cases.csv").read_text().splitlines()[-1]
    shutil.copytree("reviewed", "copy", ignore=shutil.ignore_patterns(".*"))
    with pytest.raises(segnet.UserError, match=r"'ignore', and there is no data\.ignore_label"):
        segnet.evaluate(**call, labels="copy", overrides=["data.classes={liver: 1, vein: 3}"])
