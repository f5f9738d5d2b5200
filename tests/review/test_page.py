"""The review page, in a real browser. Where a voxel lies on the screen is read from screenshots."""

import io
import re
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from playwright.sync_api import expect
from scipy import ndimage
from scipy.spatial.transform import Rotation

import segnet
from tests.exports import save
from tests.review.served import NOT_DRAWN, saved, served, write_config, write_unlabelled
from tests.scans import TILT, assert_same_grid, dice, make_case, on_grid, voxels

pytestmark = pytest.mark.slow
expect.set_options(timeout=300_000)  # Only so that a hang fails the test; nothing is timed.
LIVER = "  classes: {liver: 1}\n"


@pytest.fixture
def tabs(browser):
    """An error in a script, a dialog, or a request to another host fails the test."""
    context, complaints = browser.new_context(viewport={"width": 1200, "height": 700}), []
    context.set_default_timeout(300_000)
    context.on("weberror", lambda error: complaints.append(error.error))
    context.on("console", lambda m: "Failed to load" in m.text or complaints.append(m.text))
    context.on("dialog", lambda d: d.accept() if d.type == "beforeunload" else complaints.append(d))
    context.on("request", lambda r: "//127.0.0.1:" in r.url or complaints.append(r.url))

    def new_tab(address):
        page = context.new_page()
        page.goto(address)
        return ready(page)

    yield new_tab
    context.close()
    assert not complaints


@pytest.fixture
def reviewing(tabs):
    @contextmanager
    def opened():
        with served() as client:
            yield (page := tabs(client.address))
            page.close()

    return opened


def drawn(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def ready(page):
    drawn(page)
    expect(page.locator("#curtain")).to_be_hidden()
    return page


def is_saved(page):
    drawn(page)
    expect(page.locator("#saving")).to_have_text("Saved")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    drawn(page)


def open_case(page, name):
    page.locator("button.case", has_text=name).click()
    expect(page.locator("#case-name")).to_have_text(name)
    ready(page)


def go_to(page, number):
    """By way of the first slice on the screen, which is the file's first or its last."""
    heading = page.locator(".large .heading")
    page.locator(".large .strip").click(position={"x": 7, "y": 1})
    drawn(page)
    expect(page.locator(".large .picture")).to_have_attribute("aria-busy", "false")
    now = int(re.search(r"(\d+) /", heading.text_content())[1])
    press(page, *["ArrowDown"] * abs(number - now))
    expect(heading).to_contain_text(f" {number} /")


def screen(page):
    """The large plane's pixels, and where they start."""
    page.mouse.move(0, 0)
    drawn(page)
    box = page.locator(".large .picture").bounding_box()
    picture = PIL.Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB")
    return np.asarray(picture).astype(int), np.array([box["x"], box["y"]])


def spot(page, least, most):
    """The middle of the largest patch of such greys, and its width and height."""
    pixels, corner = screen(page)
    grey = (np.ptp(pixels, axis=2) < 3) & (pixels[..., 0] >= least) & (pixels[..., 0] <= most)
    numbers = ndimage.label(ndimage.binary_opening(grey, np.ones((3, 3))))[0]
    places = np.argwhere(numbers == np.bincount(numbers[numbers > 0]).argmax())[:, ::-1]
    return corner + places.mean(axis=0) + 0.5, np.ptp(places, axis=0) + 1


def coloured(page):
    """How many pixels have the hue of the first class."""
    red, green, blue = np.moveaxis(screen(page)[0][30:-30, 30:-30], 2, 0)
    return int(((blue - red > 20) & (green - red > 1.9 * (blue - green))).sum())


def middle(page, right=0, down=0):
    box = page.locator(".large .picture").bounding_box()
    return box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down


def drag(page, *points, button="left"):
    page.mouse.move(*points[0])
    page.mouse.down(button=button)
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up(button=button)
    drawn(page)


def _directions(*degrees, order=(0, 1, 2), signs=(1, 1, 1)):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return tuple((turn[:, order] * signs).ravel().tolist())


@pytest.mark.parametrize(
    ("direction", "spacing", "first"),
    [
        (TILT, (1, 1.2, 2.5), "Axial"),
        (_directions(0, 0, 0, signs=(-1, -1, 1)), (0.8, 0.8, 6), "Axial"),
        (_directions(14, -9, 20, order=(1, 2, 0), signs=(1, -1, -1)), (1, 1.5, 4), "Sagittal"),
    ],
    ids=["oblique", "flipped and thick", "sagittal and mirrored"],
)
def test_a_stroke_lands_on_the_voxel_under_the_pointer(reviewing, direction, spacing, first):
    marker, size = (4, 12, 2), (22, 18, 10)
    scan = on_grid(np.full(size[::-1], 100, np.int16), spacing, direction=direction)
    scan[marker] = 255
    save(scan, Path("scans/a.nii.gz"))
    write_config("scans/{case}.nii.gz", LIVER)
    axes = np.reshape(direction, (3, 3))
    index_along = np.abs(axes).argmax(axis=1)  # For the patient's x, y and z.
    offsets = (np.add(marker, 0.5) - np.divide(size, 2)) * spacing
    to_lps = offsets[index_along] * np.sign(axes[range(3), index_along])
    extents = np.multiply(size, spacing)[index_along]
    planes = {
        "Axial": (2, 0, 1, "APRL"),
        "Coronal": (1, 0, 2, "SIRL"),
        "Sagittal": (0, 1, 2, "SIAP"),
    }
    with reviewing() as page:
        expect(page.locator(".large .heading")).to_contain_text(first)
        for field, value in (("width", "255"), ("level", "127.5")):
            page.fill(f"#window-{field}", value)
            press(page, "Tab", "Escape")
        page.locator("#brush-size").fill("0")
        page.locator("#brush-size").blur()
        for turn in range(3):
            across, right, down, marks = planes[
                page.locator(".large .heading").inner_text().split()[0]
            ]
            assert "".join(page.locator(".large .mark").all_text_contents()) == marks
            go_to(page, marker[index_along[across]] + 1)
            (centre, sides), (place, _) = spot(page, 95, 255), spot(page, 190, 255)
            scale = sides / extents[[right, down]]
            assert scale[0] == pytest.approx(scale[1], rel=0.02)
            expected = to_lps[[right, down]] * (1, 1 if down == 1 else -1) * scale
            np.testing.assert_allclose(place - centre, expected, atol=3)
            if turn:  # Also when zoomed and moved.
                page.mouse.move(*place)
                press(page, "+", "+")
                drag(page, middle(page), middle(page, 12, -9), button="middle")
                place = spot(page, 190, 255)[0]
            page.mouse.click(*place)
            is_saved(page)
            mask = sitk.ReadImage("reviewed/a.seg.nrrd")
            assert_same_grid(mask, scan)
            assert np.argwhere(voxels(mask) != NOT_DRAWN).tolist() == [list(marker[::-1])]
            press(page, "Control+z", "l")
            is_saved(page)


def test_a_picture_has_one_plane_and_its_strokes_train(reviewing):
    pixels = np.random.default_rng(0).integers(20, 60, (40, 64, 1), np.uint8).repeat(3, axis=2)
    pixels[30:, :, 0] = 120
    pixels[9, 50] = 255
    Path("scans").mkdir()
    PIL.Image.fromarray(pixels).save("scans/a.png")
    write_config("scans/{case}.png", f"{LIVER}  validation: 0\n")
    with reviewing() as page:
        assert (
            page.locator(".plane:visible").count() == 1 and not page.locator(".mark:visible").all()
        )
        assert page.locator("#channel option").count() == 4
        press(page, *"[" * 12)
        page.mouse.click(*spot(page, 170, 255)[0])
        is_saved(page)
        assert np.argwhere(saved("a") != NOT_DRAWN).tolist() == [[0, 9, 50]]
        press(page, "Enter")
        page.get_by_role("button", name="Accept", exact=True).click()
        expect(page.locator("#tally")).to_have_text("1 of 1 accepted")
        is_saved(page)
    assert "plan" in segnet.check("config.yaml")


def test_accepting_asks_before_a_class_that_is_not_drawn_becomes_absent(reviewing):
    with served(write_unlabelled(1)) as client:
        client.post("add-class", name="liver")
        client.paint("Case00", 2, (3, 6), (4, 9))
        client.accept("Case00")
        client.post("add-class", name="<b>vein")
    with reviewing() as page:
        expect(page.locator(".large .picture")).to_have_attribute("aria-busy", "false")
        press(page, "Enter")
        expect(page.locator("#confirm")).to_be_visible()
        expect(page.locator("#confirm")).to_contain_text("Not drawn in this case: <b>vein.")
        expect(page.locator("#confirm-background")).to_be_hidden()


def test_the_tools_draw_what_they_show(reviewing):
    write_unlabelled(1, LIVER)
    with reviewing() as page:
        square = [middle(page, x, y) for x, y in ((-90, -90), (90, -90), (90, 90), (-90, 90))]
        for number in (3, 7):
            go_to(page, number)
            press(page, "o")
            drag(page, *square)
        press(page, "f")
        is_saved(page)
        planes = (saved("Case00") == 1)[::-1].sum(axis=(1, 2))
        assert planes[2] > 20 and planes.tolist() == [0, 0, *[planes[2]] * 5, 0, 0, 0]

        filled = coloured(page)
        press(page, "m")
        assert 0 < coloured(page) < filled / 4
        press(page, "h")
        assert not coloured(page)
        press(page, "h", "x", "d")
        page.mouse.click(*middle(page))
        is_saved(page)
        assert not (saved("Case00") == 1).any()
        press(page, "b")
        page.mouse.click(*middle(page))  # A ball of 6.7 mm, in slices of 2.5 mm.
        is_saved(page)
        assert np.flatnonzero((saved("Case00") == 1)[::-1].any(axis=(1, 2))).tolist() == [5, 6, 7]
        press(page, "e", "]", "]")
        page.mouse.click(*middle(page))
        is_saved(page)
        assert not (saved("Case00") == 1).any()

        press(page, "Enter")  # With no prediction, it asks first.
        page.get_by_role("button", name="Go on drawing").click()
        press(page, "Shift+V")
        page.get_by_role("button", name="Bring back").last.click()
        expect(page.locator("#case-state")).to_have_text("No mask")
        press(page, "?")
        expect(page.locator("#help")).to_contain_text("Fill between drawn slices")


def test_no_stroke_is_lost_to_a_second_tab_a_reload_or_a_dead_server(tabs):
    write_unlabelled(1, LIVER)

    def painted():
        return ndimage.label(saved("Case00") == 1)[1]

    with served() as client:
        one, other = tabs(client.address), tabs(client.address)
        for page, right in ((one, -190), (other, 190)):
            press(page, *"[" * 6)
            page.mouse.click(*middle(page, right, -120))
            is_saved(page)
        assert painted() == 2
        other.close()

        held = []  # The brush does not wait for these.
        one.route("**/api/edit", lambda route: held.append(route))
        before = coloured(one)
        one.mouse.click(*middle(one, -190, 120))
        assert coloured(one) > before and painted() == 2
        expect(one.locator("#saving")).to_have_text("Saving…")
        one.goto("about:blank")
        one.unroute_all(behavior="ignoreErrors")
        one.goto(client.address)
        is_saved(ready(one))
        assert painted() == 3
    one.mouse.click(*middle(one, 190, 120))
    expect(one.locator("#alarm")).to_contain_text(re.compile("Cannot save.*1 edit not saved yet"))
    with served(port=urlsplit(client.address).port) as again:
        expect(one.locator("#alarm")).to_contain_text("started anew")
        is_saved(tabs(again.address))
        assert painted() == 4


def test_thousands_of_cases_are_listed_as_text_and_contrast_is_kept(reviewing):
    scan = voxels(make_case(0)[0]) - 150
    scan[:, :4] = -1000
    save(on_grid(scan), first := Path("scans/<img src=x onerror=alert(1)>.mha"))
    Path("scans/broken.mha").write_text("cut")
    for number in range(4998):
        Path(f"scans/ct{number}.mha").hardlink_to(first)
    write_config("scans/{case}.mha", "  classes: {'<b>liver': 1}\n  modality: ct\n")
    with reviewing() as page:
        expect(page.locator("#tally")).to_have_text("0 of 5,000 accepted")
        expect(page.locator("#case-name")).to_have_text(first.stem)
        expect(page.locator("#classes .name").first).to_have_text("<b>liver")
        assert page.locator("button.case").count() < 40 and page.locator("img").count() == 1
        page.select_option("#preset", "Lung")
        press(page, "n")
        expect(page.locator("#curtain")).to_contain_text("broken cannot be opened")
        press(page, "/", *"t499")
        names = ["ct499", *(f"ct499{digit}" for digit in range(8))]
        expect(page.locator("button.case .name")).to_have_text(names)
        press(page, "Enter")
        ready(page).reload()
        expect(ready(page).locator("#case-name")).to_have_text("ct499")
        assert page.input_value("#window-width") == "1500"
        drag(page, middle(page), middle(page, -60, 0), button="right")
        assert float(page.input_value("#window-width")) < 1500


def test_the_whole_loop_from_no_labels(cli, tabs, caplog):
    for number in range(4):
        save(make_case(number)[0], Path(f"scans/Case{number:02}.mha"))
    assert "net_segment review" in cli("init", "scans").stdout

    def train(page):
        page.fill("#minutes", "10")
        page.click("#train")
        expect(page.locator("#running")).to_be_visible()

    with served("config.yaml", "device=cpu", "threads=1", "training.steps=60") as client:
        page = tabs(client.address)
        expect(page.locator("#guide")).to_contain_text("naming the structures")
        press(page, *"gland", "Enter")
        page.click("#train")
        expect(page.locator("#training-error")).to_contain_text("No class is drawn yet")
        for name in ("Case00", "Case01"):
            open_case(page, name)
            press(page, "o")
            centre, sides = spot(page, 130, 255)
            angles = np.linspace(0, 2 * np.pi, 10)
            drag(page, *(centre + sides / 2 * (np.cos(a), np.sin(a)) for a in angles))
            press(page, "a")
        train(page)

        open_case(page, "Case02")  # Drawing goes on meanwhile.
        press(page, "b", "0")
        drag(page, middle(page, -200, -150), middle(page, 200, -150))
        is_saved(page)
        stroke = saved("Case02")
        expect(page.locator("#guide")).to_contain_text("Pale masks are the model's")
        expect(page.locator("#outcome")).to_have_text("Finished.")
        np.testing.assert_array_equal(saved("Case02"), stroke)

        page.select_option("#order", "doubt")
        drawn(page)
        figures = [float(text[-4:]) for text in page.locator(".confidence").all_text_contents()]
        assert len(figures) == 4 and figures == sorted(figures)
        page.select_option("#order", "name")
        press(page, "Enter")
        expect(page.locator("#case-name")).to_have_text("Case03")
        is_saved(ready(page))
        assert not saved("Case02")[stroke == 0].any() and NOT_DRAWN not in saved("Case02")
        assert dice(on_grid(np.flip(saved("Case02"), 0)), make_case(2)[1]) > 0.5

        page.mouse.click(*middle(page, -200, -150))
        train(page)
        page.get_by_role("button", name="Show the new prediction").click()
        expect(page.locator("#model")).to_contain_text("Last trained on 4 scans")
        expect(page.locator("#newer")).to_be_hidden()
        page.close()
    assert Path("runs/scans/old-runs/1/model.json").exists()
    segnet.infer("config.yaml")
    segnet.evaluate("config.yaml")
    assert re.search("began as predictions.*: Case02\n", caplog.text)
