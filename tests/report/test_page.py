"""The report, in a real browser."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import segnet
from segnet.config.schema import Evaluation
from segnet.evaluation.metrics import METRICS, Scores
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.study import study_of
from segnet.labels.scheme import LabelScheme
from segnet.report.page import Scored, ShownCase, report_text
from segnet.report.run_summary import RunSummary
from segnet.report.viewer import planes_of
from segnet.volumes.geometry import Geometry
from segnet.volumes.volume import Image, LabelMap
from tests.exports import save
from tests.hooked import HOOKED
from tests.scans import make_case, on_grid, voxels

NAMES = ["<script>", "=cmd()", "Case2", "Case10", 'a"b & <img src=x>']
DRAWN, PREDICTED = (86, 180, 233), (240, 164, 0)
FIRST_CLASS, SECOND_CLASS = (86, 180, 233), (230, 159, 0)


@pytest.fixture
def opened(browser):
    """Any error in the console, dialog, or request but for the page itself fails the test."""
    page, complaints = browser.new_page(offline=True, viewport={"width": 1200, "height": 2400}), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)
    page.on("request", lambda r: r.is_navigation_request() or complaints.append(r.url))

    def open_page(path):
        page.goto(Path(path).absolute().as_uri())
        return page

    yield open_page
    page.close()
    assert not complaints


@pytest.fixture
def page(opened):
    for number, name in enumerate(NAMES):
        scan, labels = make_case(number)
        mask = voxels(make_case(number + 1)[1])
        mask[:, :, :9] *= 2
        for folder, volume in (("scans", scan), ("labels", labels), ("masks", on_grid(mask))):
            save(volume if number or folder == "scans" else labels, Path(folder, f"{name}.mha"))
    classes = ["data.classes={'<b>$1$': 1, 肝: 2}"]
    segnet.evaluate(
        predictions="masks", labels="labels", images="scans", output="o", overrides=classes
    )
    return opened("o/report.html")


def column(page, number):
    return page.locator(f"#cases td:nth-child({number})").all_text_contents()


def pixels(locator):
    return np.asarray(PIL.Image.open(io.BytesIO(locator.screenshot())).convert("RGB")).astype(int)


def places(picture, colour):
    """Rows and columns, as shares of the picture."""
    return np.argwhere(np.abs(picture - colour).sum(axis=-1) < 20) / picture.shape[:2]


@pytest.mark.slow
def test_names_stay_text_and_the_table_sorts(page):
    assert set(column(page, 1)) == set(NAMES) and set(column(page, 2)) == {"<b>$1$", "肝"}
    assert page.locator("script").count() == 1 and page.locator("img:not(.chart img)").count() == 0
    assert page.locator("#distributions").evaluate("picture => picture.naturalWidth") > 0
    for descending in (False, True):
        page.get_by_role("button", name="HD95").click()
        *filled, blank = column(page, 4)
        assert blank == "" and filled == sorted(filled, key=float, reverse=descending)
    page.get_by_role("button", name="Case").click()
    assert column(page, 1).index("Case2") < column(page, 1).index("Case10")


@pytest.mark.slow
def test_the_slider_and_the_switches_change_the_picture(page):
    headings = page.locator(".case h3").all_text_contents()
    assert [text.partition(":")[0] for text in headings] == ["Worst", "Median", "Best"]
    assert headings[2].startswith("Best: <script>")
    plane = page.locator(".plane").first
    before, number = (
        pixels(plane.locator(".frame")),
        int(plane.locator("output").inner_text().split()[1]),
    )
    assert len(places(before, FIRST_CLASS)) and len(places(before, SECOND_CLASS))
    plane.locator("input").press("ArrowRight")
    assert plane.locator("output").inner_text() == f"slice {number + 1} of 10"
    assert (pixels(plane.locator(".frame")) != before).mean() > 0.3
    page.get_by_label("Class").select_option(label="肝")  # It is only predicted.
    shown = pixels(plane.locator(".frame"))
    assert not len(places(shown, DRAWN)) and len(places(shown, PREDICTED))
    page.get_by_label("Prediction").uncheck()
    assert not len(places(pixels(plane.locator(".frame")), PREDICTED))


@pytest.mark.slow
def test_each_compared_set_has_its_column_and_an_outline_that_can_be_hidden(opened):
    for number in range(3):
        for shift, folder in enumerate(("labels", "masks", "a", "b")):
            save(make_case(number + shift)[1], Path(folder, f"{number}.mha"))
    compare = {"<i>U-Net</i>": "a", "atlas": "b"}
    segnet.evaluate(predictions="masks", labels="labels", compare=compare, output="o")
    page = opened("o/report.html")
    assert page.locator(".paper").first.locator("th").all_text_contents()[-2:] == list(compare)
    frame, green = page.locator(".frame").first, (0, 214, 155)
    assert len(places(pixels(frame), green))
    page.get_by_label("<i>U-Net</i>", exact=True).uncheck()
    assert not len(places(pixels(frame), green)) and len(places(pixels(frame), PREDICTED))


@pytest.mark.slow
@pytest.mark.parametrize("code", ["LPS", "SAR"])
def test_sides_aspect_and_outlines_are_true_however_the_scan_is_stored(opened, code):
    """A cube of 24 mm lies in the patient's left, front, upper corner, and is bright."""
    cube = np.zeros((10, 20, 40), np.uint8)
    cube[4:, :12, 16:] = 1
    for folder, array in (("scans", 200 * cube), ("labels", cube), ("masks", 0 * cube)):
        volume = on_grid(array, (1, 2, 4), direction=np.eye(3).ravel())
        save(sitk.DICOMOrient(volume, code), Path(folder, "a.mha"))
    segnet.evaluate(predictions="masks", labels="labels", images="scans", output="o")
    frames = opened("o/report.html").locator(".frame").all()
    corners = {"RLAP": (0, 0.4), "RLSI": (0, 0.4), "APSI": (0, 0)}  # The cube's top and left.
    for frame, (sides, corner) in zip(frames, corners.items(), strict=True):
        letters = (
            frame.locator(f".{side}").inner_text() for side in ("left", "right", "top", "bottom")
        )
        assert "".join(letters) == sides
        picture = pixels(frame)
        outline = places(picture, DRAWN)
        assert outline.min(axis=0) == pytest.approx(corner, abs=0.02)
        assert np.ptp(outline, axis=0) == pytest.approx((0.6, 0.6), abs=0.02)
        rows, columns = (picture.shape[:2] * (np.add(corner, 0.3))).astype(int)
        assert picture[rows, columns].min() > 240 and picture[-9, 9].max() < 15


@pytest.mark.slow
def test_check_and_train_show_data_plan_and_check_its_patches_and_train_its_curves(
    opened, cli, project
):
    assert cli("check", "-c", project, "--report").exit_code == 0
    assert cli("check", "-c", project, "--report", "own.html").exit_code == 0
    assert Path("own.html").read_bytes() == Path("run/report.html").read_bytes()
    for trained in (False, True):
        page = opened("run/report.html")
        text = page.locator("body").inner_text()
        assert (
            "22 x 18 x 10" in text and "# it needs the fewest steps" in text and "torch 2" in text
        )
        assert page.locator(".samples path.drawn").count() == (0 if trained else 8)
        assert page.locator("#curves").count() == trained
        cli("train", "-c", project)
    cli("infer", "-c", project)
    cli("evaluate", "-c", project)
    assert opened("run/evaluation/validation/report.html").locator("#curves, #cases").count() == 2


def test_pictures_of_patients_are_only_in_reports_that_were_asked_for_and_announced(cli, project):
    def with_pictures():
        files = (file for file in Path("run").rglob("*") if file.is_file())
        return [file.as_posix() for file in files if b"data:image/jpeg" in file.read_bytes()]

    call = ("-c", project, "--set", HOOKED)
    assert "report.html holds pictures of patients" in cli("check", *call, "--report").stdout
    assert with_pictures() == ["run/report.html"]
    assert [cli(verb, *call).exit_code for verb in ("train", "infer")] == [0, 0]
    assert with_pictures() == []
    assert "report.html holds pictures of patients" in cli("evaluate", *call).stdout
    assert with_pictures() == ["run/evaluation/validation/report.html"]


def test_no_report_replaces_a_users_page(cli, project):
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    call = ("-c", project, "--set", HOOKED)
    for place in ((), ("run/report.html",)):
        assert "report.html is not segnet's" in cli("check", *call, "--report", *place).stderr
    assert "The new one is report.2.html" in cli("train", *call).stderr
    assert Path("run/report.html").read_text() == "mine"
    assert "Training of" in Path("run/report.2.html").read_text()


def test_without_images_the_masks_show_alone_and_a_picture_has_one_plane():
    grid = Geometry((30, 20, 1), (1, 2, 1), planar=True)
    mask = LabelMap(np.pad(np.ones((1, 10, 20), np.uint8), [(0, 0), (5, 5), (5, 5)]), grid)
    (plane,) = planes_of(None, [mask], mask, LabelScheme({"background": (0,), "a": (1,)}))
    assert (plane.sides, plane.size_mm) == ("", (30, 36))
    assert [outline.kind for outline in plane.slices[0].outlines] == ["drawn", "predicted"]


def test_a_thousand_cases_of_many_ragged_classes_stay_under_10_mb():
    random, grid = np.random.default_rng(0), Geometry((120, 120, 60), (1, 1, 2))
    classes = LabelScheme({str(value): (value,) for value in range(16)})
    labels = LabelMap(
        np.kron(random.integers(16, size=(20, 40, 40)), np.ones((3, 3, 3), int)), grid
    )
    planes = planes_of(
        Image(random.random((1, *grid.shape), np.float32), grid), [labels], labels, classes
    )
    rows = [
        Row(
            f"A long name of case {n}",
            name,
            Scores("ok", dict.fromkeys(METRICS, random.random())),
            "held_out",
            str(n),
        )
        for n in range(1000)
        for name in classes.foreground_names
    ]
    results = Results(rows, classes, Evaluation(), 0)
    shown = [ShownCase(rank, "a", {"b": 0.5}, planes) for rank in ("Worst", "Median", "Best")]
    page = report_text("", [], Scored(study_of(results), shown))
    assert len(page.encode()) < 10_000_000 and "the 5,000 best rows" in page


def test_tensorboard_gets_the_curves_once_and_its_absence_the_install_command(
    project, refusal, monkeypatch
):
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "tensorboard", None)
        assert 'pip install ".[tensorboard]"' in refusal("training.tensorboard=true")
    for steps in (20, 25):
        segnet.train(
            project, overrides=[HOOKED, "training.tensorboard=true", f"training.steps={steps}"]
        )
    losses = re.findall(r"^(\d+),[\d.]+,([\d.]+)", Path("run/metrics.csv").read_text(), re.M)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [(str(event.step), f"{event.value:.5f}") for event in events] == losses
    assert len(losses) == 2


def test_what_all_folds_note_is_said_once():
    notes = [
        RunSummary(title=f"fold_{n}", attention=["odd", *more], data="", plan="", versions={})
        for n, more in enumerate([[], ["2 steps skipped"]])
    ]
    assert re.findall("<li>(.*?)</li>", report_text("", notes)) == [
        "odd",
        "fold_1: 2 steps skipped",
    ]
