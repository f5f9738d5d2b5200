import json
import os
import shutil
from pathlib import Path

import jinja2
import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from tests.exports import save, write_segmentation
from tests.hooked import HOOKED
from tests.scans import dice, edit_voxels, make_case, on_grid, voxels, write_cases
from tests.tables import table

CALL = (
    "evaluate",
    "--predictions",
    "masks",
    "--labels",
    "scans/{case}_segmentation.mhd",
    "-o",
    "out",
)


@pytest.fixture
def masks():
    """Another tool's masks for four cases: each is the labels of the next."""
    write_cases(Path("scans"), count=4)
    return [save(make_case(n + 1)[1], Path(f"masks/Case0{n}.nii.gz")) for n in range(4)]


@pytest.fixture
def refused(cli):
    def run(*words):
        result = cli(*words)
        assert result.exit_code == 2 and "Next:" in result.stderr, result.output
        return result.stderr

    return run


@pytest.fixture
def copied(trained, tmp_path):
    shutil.copytree(trained.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "config.yaml"


def test_any_tools_masks_get_tables_and_a_report_in_any_axis_order(cli, masks):
    expected = [dice(make_case(n + 1)[1], make_case(n)[1]) for n in range(4)]
    save(sitk.DICOMOrient(sitk.ReadImage(masks[1]), "SAR"), masks[1])
    result = cli(*CALL)
    assert (result.exit_code, result.stderr) == (0, "")
    assert f"Dice {np.mean(expected):.3f}  HD95" in result.stdout
    assert "4 cases of 4 patients; an interval needs 10 patients" in result.stdout
    assert "report.html holds pictures of patients" in result.stdout
    assert Path("out/cases.csv").read_text().startswith("case,class,dice,")
    rows = table("out/cases.csv")
    assert [float(row["dice"]) for row in rows] == pytest.approx(expected)
    assert {(row["class"], row["status"], row["set"]) for row in rows} == {("1", "ok", "unknown")}
    summary = json.loads(Path("out/summary.json").read_text())["sets"]["unknown"]
    assert (
        summary["mean_dice"]
        == summary["classes"]["1"]["dice"]["mean"]
        == pytest.approx(np.mean(expected))
    )
    assert float(table("out/summary.csv")[0]["median"]) == pytest.approx(np.median(expected))
    before = [file.read_bytes() for file in sorted(Path("out").glob("[!.]*"))]
    assert len(before) == 8 and cli(*CALL).exit_code == 0
    assert [file.read_bytes() for file in sorted(Path("out").glob("[!.]*"))] == before


def test_every_case_has_a_row_for_every_class_and_absences_get_attention(cli, masks):
    edit_voxels("scans/Case00_segmentation.mhd", np.s_[0, :2, :2], 2)
    edit_voxels(masks[3], np.s_[0, :2, :2], 255)
    result = cli(*CALL, "--set", "data.regions={all: [1, 2]}", "--set", "evaluation.lesions=true")
    rows = {(row["case"], row["class"]): row for row in table("out/cases.csv")}
    assert len(rows) == 4 * 4
    assert [rows["Case00", "2"][c] for c in ("status", "dice", "lesions_missed")] == [
        "missed",
        "0",
        "1",
    ]
    assert rows["Case03", "255"]["status"] == "false_alarm"
    assert set(rows["Case01", "2"].values()) == {"Case01", "2", "", "both_empty", "unknown"}
    assert rows["Case01", "all"]["dice"] == rows["Case01", "1"]["dice"]
    assert "class 2 is never predicted" in result.stderr
    assert "class 255 is predicted, and is in no label map" in result.stderr
    assert "class 2 is never predicted" in Path("out/report.html").read_text()


def test_missing_misplaced_and_doubled_predictions_are_all_named(refused, masks):
    masks[0].unlink()
    save(make_case(1)[1][::2, ::2, :], masks[1])
    save(on_grid(voxels(masks[2]), origin=(0, 0, 0)), masks[2])
    save(make_case(1)[1], Path("masks/Case03.mha"))
    message = refused(*CALL)
    assert "Case00  has no file for 'prediction'" in message
    assert "Case01  the prediction is on another grid" in message
    assert "Case02  the prediction is on another grid" in message
    assert "Case03  two files fit" in message
    assert not Path("out/cases.csv").exists()


def test_files_are_never_scored_against_themselves(refused, cli, masks):
    Path("linked").symlink_to("masks")
    for labels in ("masks/{case}.nii.gz", "linked/{case}.nii.gz", "masks"):
        assert "both the prediction and the label map" in refused(
            *CALL[:3], "--labels", labels, "-o", "o"
        )
    shutil.copytree("masks", "copies")
    assert "Are they copies?" in cli(*CALL[:3], "--labels", "copies", "-o", "o").stderr


@pytest.mark.parametrize(
    "name", ["cases.csv", "summary.csv", "summary.json", "comparison.csv", "report.html"]
)
def test_a_file_that_is_the_users_or_was_edited_is_not_replaced(refused, cli, masks, name):
    path = Path("out", name)
    path.parent.mkdir()
    path.write_text("case,image,label\n")
    assert f"{name} is not segnet's" in refused(*CALL)
    path.unlink()
    assert cli(*CALL, "--compare", "masks").exit_code == 0
    path.write_text(edited := path.read_text().replace("0", "1", 1))
    assert f"{name} was changed after" in refused(*CALL)
    assert path.read_text() == edited


def test_a_failed_report_leaves_the_old_tables_with_the_old_page(cli, masks, monkeypatch):
    cli(*CALL)
    before = {file: file.read_bytes() for file in Path("out").iterdir()}
    edit_voxels(masks[0], np.s_[:5], 0)
    monkeypatch.setattr(jinja2.Template, "render", None)
    assert cli(*CALL).exit_code == 1
    assert before == {file: file.read_bytes() for file in Path("out").iterdir()}


def test_two_sets_of_masks_get_their_paired_difference(cli, masks):
    for number in range(4):
        save(make_case(number)[1], Path(f"better/Case0{number}.mha"))
    result = cli(*CALL, "--compare", "better")
    expected = np.mean([float(row["dice"]) for row in table("out/cases.csv")]) - 1
    difference = table("out/comparison.csv")[0]
    assert float(difference["mean"]) == pytest.approx(expected)
    assert (difference["patients"], difference["ci_low"]) == ("4", "")
    assert f"1.000  {expected:+.3f}  P 0.12\n" in result.stdout  # 2 of 16 ways to give 4 signs.
    assert "Paired differences" in Path("out/report.html").read_text()
    assert cli(*CALL).exit_code == 0 and not Path("out/comparison.csv").exists()


def test_names_that_are_formulas_stay_text(masks):
    for old, new in (("Case00", "=cmd()"), ("Case01", "-1+2")):
        save(make_case(0)[1], Path(f"labels/{new}.mha"))
        Path(f"masks/{old}.nii.gz").rename(f"masks/{new}.nii.gz")
    segnet.evaluate(
        predictions="masks", labels="labels", output="o", overrides=["data.classes={'@a': 1}"]
    )
    assert [(r["case"], r["class"]) for r in table("o/cases.csv")] == [
        ("'-1+2", "'@a"),
        ("'=cmd()", "'@a"),
    ]


def test_slicers_cropped_labels_do_not_hide_a_false_alarm_outside_their_box(masks):
    labels = make_case(0)[1]
    write_segmentation(Path("gt/Case00.seg.nrrd"), [labels[2:20, 2:17, 1:]], {"gland": (0, 1)})
    edit_voxels(masks[0], np.s_[0], 1)
    found = segnet.evaluate(predictions="masks", labels="gt/{case}.seg.nrrd", output="o")
    assert found["sets"]["unknown"]["classes"]["gland"]["dice"]["mean"] == dice(masks[0], labels)
    save(sitk.ReadImage(masks[0])[::2, ::2, :], masks[0])
    with pytest.raises(segnet.UserError, match="on another grid"):
        segnet.evaluate(predictions="masks", labels="gt/{case}.seg.nrrd", output="o")


def test_a_config_segments_what_is_missing_and_scores_it(cli, refused, copied):
    (case,) = json.loads(Path("run/split.json").read_text())["validation"]
    assert "there is no column" in refused("evaluate", "-c", copied, "--by", "centre")
    assert not Path("run/predictions").exists()
    assert "Segmenting the validation cases (1)" in cli("evaluate", "-c", copied).stdout
    result = cli("evaluation", "-c", copied)
    assert "Segmenting" not in result.stdout
    assert (result.exit_code, result.stderr) == (0, "") and "1 held-out case" in result.stdout
    (row,) = table("run/evaluation/validation/cases.csv")
    expected = dice(f"run/predictions/validation/{case}.mhd", f"scans/{case}_segmentation.mhd")
    assert (row["class"], row["set"], float(row["dice"])) == (
        "850",
        "held_out",
        pytest.approx(expected),
    )


def test_segmenting_what_is_missing_leaves_a_corrected_mask_alone(copied):
    first, second, *_ = segnet.infer(copied, cases="all").values()
    edit_voxels(first, ..., 0)
    second.unlink()
    segnet.evaluate(copied, cases="all")
    assert second.exists() and not voxels(first).any()


def test_no_mask_of_an_older_model_or_of_a_checkpoint_is_scored_as_current(cli, refused, project):
    call = ("-c", project, "--set", HOOKED)
    at_4, longer = "--set=inference.checkpoint=4", "--set=training.steps=6"
    assert [cli(verb, *call).exit_code for verb in ("train", "infer", "evaluate")] == [0, 0, 0]
    cli("train", *call, longer)
    assert "from an older model" in refused("evaluate", *call)
    as_they_are = ("--predictions", "run/predictions/validation", "-o", "o")
    assert cli("evaluate", *call, *as_they_are).exit_code == 0
    assert cli("infer", *call, at_4).exit_code == 0
    assert "inference.checkpoint" in refused("evaluate", *call)
    assert cli("evaluate", *call, at_4).exit_code == 0
    assert [cli(verb, *call).exit_code for verb in ("infer", "evaluate")] == [0, 0]
    Path("run/predictions/validation/.segnet-masks.jsonl").unlink()
    assert "nothing shows that the mask is from the present" in refused("evaluate", *call)


def test_no_mask_of_an_older_scan_is_scored(cli, refused, copied):
    ((case, mask),) = segnet.infer(copied).items()
    edit_voxels(mask, (0, 0, 0), 850)  # A correction does not make it the new scan's.
    save(make_case(50)[0], Path(f"scans/{case}.mhd"))
    as_they_are = ("--predictions", mask.parent, "-o", "o")
    for more in ((), as_they_are):
        assert f"{case}  its scan is not the one" in refused("evaluate", "-c", copied, *more)
    segnet.infer(copied, overwrite=True)
    assert cli("evaluate", "-c", copied).exit_code == 0


def test_of_masks_in_two_formats_the_one_saved_last_is_scored(copied):
    (first,), (second,) = (segnet.infer(copied, format=f).values() for f in ("nii", "nrrd"))
    edit_voxels(first, ..., 0)
    for age, mask in enumerate((first, second), start=1):
        os.utime(mask, (age, age))
    assert segnet.evaluate(copied)["sets"]["held_out"]["mean_dice"] > 0
    first.touch()
    assert segnet.evaluate(copied)["sets"]["unknown"]["mean_dice"] == 0


def test_labels_on_a_finer_grid_are_scored_on_it(copied):
    (mask,) = segnet.infer(copied).values()
    labels = Path(f"scans/{mask.stem}_segmentation.mhd")
    save(sitk.Expand(sitk.ReadImage(mask), (2, 2, 1), sitk.sitkNearestNeighbor), labels)
    drawn = np.argwhere(voxels(labels))
    edit_voxels(labels, tuple(drawn[0] - (0, 0, 1)), 850)  # Half a voxel of the scan.
    expected = 2 * len(drawn) / (2 * len(drawn) + 1)
    found = segnet.evaluate(copied)["sets"]["held_out"]["classes"]["850"]
    assert found["dice"]["mean"] == pytest.approx(expected)
    assert found["hd_mm"]["mean"] == pytest.approx(0.5)


def test_training_cases_are_known_by_content_and_kept_apart(cli, copied):
    name = json.loads(Path("run/split.json").read_text())["training"][0]
    for seed, own in ((99, name), (int(name[4:]), "new")):  # A training case's name; its voxels.
        for volume, end in zip(make_case(seed, 850), ("", "_gt"), strict=True):
            save(volume, Path(f"test/{own}{end}.mha"))
    test = "--set=data.test={images: 'test/{case}.mha', labels: 'test/{case}_gt.mha'}"
    cli("infer", "-c", copied, test)
    assert "trained on 1 case here" in cli("evaluate", "-c", copied, test).stderr
    segnet.evaluate(predictions="run/predictions/test", labels="test/{case}_gt.mha", output="o")
    for folder in ("run/evaluation/test", "o"):
        assert {r["case"]: r["set"] for r in table(f"{folder}/cases.csv")} == {
            name: "held_out",
            "new": "training",
        }
        assert [r["set"] for r in table(f"{folder}/summary.csv") if r["metric"] == "dice"] == [
            "held_out",
            "training",
        ]


def box(path, spacing=(0.5, 0.5, 3.0), shift=0, value=1, slices=4):
    """Of 2 x 3 voxels in each slice."""
    array = np.zeros((slices, 6, 8), np.uint8)
    array[:, 1:3, 1 + shift : 4 + shift] = value
    image = sitk.GetImageFromArray(array[0] if path.endswith(".png") else array)
    image.SetSpacing(spacing[: image.GetDimension()])
    save(image, Path(path))


BOXES = ("evaluate", "--predictions", "p", "--labels", "l", "-o", "out")


@pytest.mark.parametrize(
    ("prediction", "slices", "options", "side_mm"),
    [
        ("p/a.png", 1, [], 0.5),
        ("p/a.mha", 4, ["--set=data.trust_headers=false"], 0.5),
        ("p/a.mha", 4, ["--set=data.trust_headers=false", "--images=scans"], 2),
    ],
)
def test_a_prediction_that_lost_its_header_does_not_set_the_millimetres(
    cli, prediction, slices, options, side_mm
):
    box(prediction, (1, 1, 1), shift=1, slices=slices)
    box("l/a.mha", slices=slices)
    box("scans/a.mha", (2, 2, 3))
    assert cli(*BOXES, *options).exit_code == 0
    (row,) = table("out/cases.csv")
    assert float(row["hd_mm"]) == side_mm
    assert float(row["label_ml"]) == pytest.approx(6 * slices * side_mm**2 * 3 / 1000)


@pytest.mark.parametrize("prediction", ["p/a.png", "p/a.mha"])
def test_where_no_file_gives_a_size_the_scores_are_in_voxels(cli, prediction):
    box(prediction, (1, 1, 1), shift=1, slices=1)
    box("l/a.png", (1, 1), slices=1)
    result = cli(*BOXES, "--set=evaluation.promise12=true")
    (row,) = table("out/cases.csv")
    assert [row[name] for name in ("hd_voxels", "label_voxels", "predicted_voxels")] == [
        "1",
        "6",
        "6",
    ]
    empty = [name for name in row if name.endswith(("_mm", "_ml", "surface_dice", "_score"))]
    assert [row[name] for name in empty] == [""] * 7
    summary = json.loads(Path("out/summary.json").read_text())["sets"]["unknown"]["classes"]["1"]
    assert not summary.keys() & set(empty)
    assert "HD95 voxels 1.0" in result.stdout and " mm" not in result.stdout
    page = Path("out/report.html").read_text()
    assert "HD95, voxels" in page and ", mm<" not in page and ", ml<" not in page


def test_cases_with_and_without_a_size_are_never_pooled(cli):
    for path, spacing in (("a.mha", (0.5, 0.5, 3)), ("b.png", (1, 1))):
        box(f"p/{path}", spacing, shift=2, slices=1)
        box(f"l/{path}", spacing, slices=1)
    assert "no known size: b" in cli(*BOXES).stderr
    means = {row["metric"]: (row["cases"], row["mean"]) for row in table("out/summary.csv")}
    assert (means["hd_mm"], means["hd_voxels"]) == (("1", "1"), ("1", "2"))


def test_scans_whose_names_share_a_patient_count_as_one(cli):
    for name in (f"patient{n:03}_frame{frame:02}" for n in range(6) for frame in (1, 12)):
        box(f"p/{name}.mha", shift=1)
        box(f"l/{name}.mha")
    assert "12 cases of 6 patients; an interval needs 10" in cli(*BOXES).stdout
    assert "12 patients, with 95% intervals" in cli(*BOXES, "--set=data.patient=(.*)").stdout


def test_masks_that_are_all_empty_are_counted(cli):
    box("p/a.mha", value=0)
    box("l/a.mha", value=0)
    assert "every prediction is empty" in cli(*BOXES).stderr
    assert [(r["dice"], r["status"]) for r in table("out/cases.csv")] == [("", "both_empty")]


def test_a_structures_own_file_is_no_prediction(cli, refused):
    box("p/a.mha", shift=1)
    box("l/a/liver.mha")
    box("l/a/spleen.mha", shift=4)
    call = ("evaluate", "--labels", "l/{case}/{class}.mha", "-o", "out", "--predictions")
    assert "both the prediction and the label map" in refused(*call, "l/{case}/liver.mha")
    assert "both the prediction and the label map" in refused(*call, "l")
    assert "has no prediction" in refused(*call, "p/{case}/{class}.mha")
    assert "liver (1), spleen (2)" in cli(*call, "p").stdout


def test_settings_that_cannot_be_scored_are_refused(refused):
    box("p/a.mha", value=3)
    box("l/a.mha")
    assert "p/a.mha" in refused(*BOXES, "--set=data.classes={liver: 1}")
    assert "holds the background" in refused(*BOXES, "--set=data.regions={all: [0, 1]}")
    assert "background's value" in refused(*BOXES, "--set=data.ignore_label=0")
    assert "cannot be used" not in refused(*BOXES, "--set=data.regions={all: [liver]}")


def test_a_carriage_return_in_a_name_starts_no_row(cli):
    box("p/a\r=b.mha", shift=1)
    box("l/a\r=b.mha")
    assert cli(*BOXES).exit_code == 0
    assert len(table("out/cases.csv")) == 1


def test_masks_from_elsewhere_are_marked_where_the_configs_model_trained_on_the_scan(copied):
    for number in range(5):
        save(make_case(number + 1, 850)[1], Path(f"masks/Case0{number}.mha"))
    split = json.loads(Path("run/split.json").read_text())
    expected = dict.fromkeys(split["training"], "training") | {split["validation"][0]: "unknown"}
    patterns = {"labels": "scans/{case}_segmentation.mhd", "images": "scans/{case}.mhd"}
    for how in ({"cases": "all"}, patterns):
        segnet.evaluate(copied, predictions="masks", output="o", **how)
        assert {row["case"]: row["set"] for row in table("o/cases.csv")} == expected


def test_a_config_of_classes_alone_serves_and_its_exclusions_are_said(cli, masks):
    masks[0].unlink()
    Path("c.yaml").write_text("data: {classes: {gland: 1}, exclude: Case00}")
    result = cli(*CALL, "-c", "c.yaml")
    assert (result.exit_code, result.stderr) == (0, "Warning: data.exclude leaves out Case00\n")
    assert [row["class"] for row in table("out/cases.csv")] == ["gland"] * 3
