"""Masks as people save them: in JPEG, in colour, on a transparent ground, and turned by EXIF."""

import csv
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import yaml

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.data.load import read_case
from segnet.io.formats import default_mask_extension
from segnet.io.reading import read_image, read_label_map
from segnet.io.writing import write_mask
from tests.scans import voxels

BLACK, RED, BLUE, WHITE = (0, 0, 0), (255, 0, 0), (0, 0, 255), (255, 255, 255)
Y, X = np.indices((48, 48))
DRAWN = np.select([(Y - 13) ** 2 + (X - 19) ** 2 < 90, (Y > 30) & (Y < 40) & (X > 27)], [1, 2])
INSIDE = DRAWN > 0
GREY = (40 + 80 * DRAWN + np.random.default_rng(0).integers(30, size=DRAWN.shape)).astype("u1")


def saved(name, array, turn=None, **options):
    """The array is what is stored."""
    picture = PIL.Image.fromarray(np.asarray(array, np.uint8))
    if turn:
        options["exif"] = tags = PIL.Image.Exif()
        tags[274] = turn
    Path(name).parent.mkdir(exist_ok=True)
    picture.save(name, **options)
    return Path(name)


def shown(path):
    return np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(path)))


def painted(*colours):
    return np.array(colours)[DRAWN]


def read(files, **data):
    cases = [Case(str(file), {"image": file}, file) for file in files]
    reading = ReadOptions.of(Data(**data)).with_structures_of(cases)
    return reading.scheme.values, [read_labels(case, None, reading).array[0] for case in cases]


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize("colour", [255, WHITE, RED])
def test_a_jpeg_mask_of_two_levels_is_thresholded(colour, quality, caplog):
    caplog.set_level("INFO")
    path = saved("a.jpg", np.multiply.outer(INSIDE, colour), quality=quality)
    assert len(np.unique(shown(path))) > 5
    classes, (found,) = read([path])
    assert ((found > 0) != INSIDE).sum() <= 2 and len(np.unique(found)) == 2
    assert ("#ff0000" in classes) == (colour == RED) and "JPEG masks" in caplog.text


@pytest.mark.parametrize(
    "array",
    [GREY, INSIDE, painted(0, 128, 255), painted(0, 200, 255), painted(BLACK, RED, BLUE)],
    ids=["scan", "ones", "three", "near", "colours"],
)
def test_a_jpeg_with_other_levels_is_no_mask(array):
    with pytest.raises(UserError, match=r"a\.jpg is an image, or a mask whose classes"):
        read_label_map(saved("a.jpg", array, quality=95))


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "gif"])
def test_a_colour_is_one_class_in_all_files(suffix):
    kinds = [(RED, BLUE), (BLUE, BLUE), (WHITE, BLACK), (BLACK, BLACK)]
    files = [saved(f"{n}.{suffix}", painted(BLACK, *own)) for n, own in enumerate(kinds)]
    classes = {"artery": "#FF0000", "vein": [7, "#0000ff"], "disc": "#ffffff"}
    values, found = read(files, classes=classes)
    assert values == {"background": (0,), "artery": (1,), "vein": (7,), "disc": (2,)}
    for array, expected in zip(found, [(1, 7), (7, 7), (2, 0), (0, 0)], strict=True):
        np.testing.assert_array_equal(array, painted(0, *expected))
    with pytest.raises(UserError, match="#0000ff is in no class"):
        read(files, classes={"artery": "#ff0000"})
    with pytest.raises(UserError, match=r"data\.classes"):
        read(files, classes={"artery": 1})


def test_a_grey_file_has_the_class_of_its_grey():
    files = [saved("a.png", 255 * INSIDE)]
    found = read(files, classes={"artery": "#ff0000", "disc": "#ffffff"})[1]
    np.testing.assert_array_equal(found[0], 2 * INSIDE)


def test_smoothed_colours_are_no_classes():
    picture = PIL.Image.fromarray(painted(BLACK, RED, RED).astype("u1"))
    picture.resize((67, 67), PIL.Image.Resampling.BILINEAR).save("a.png")
    with pytest.raises(UserError, match="blurred"):
        read([Path("a.png")])


def test_a_colour_with_no_quotes_is_named_as_the_mistake():
    Path("c.yaml").write_text("model_dir: run\ndata:\n  classes:\n    vessel: #ff0000\n")
    with pytest.raises(UserError, match="colour in quotes"):
        segnet.load_config("c.yaml")


@pytest.mark.parametrize(
    ("ground", "drawn"),
    [
        ((*WHITE, 0), (*RED, 128)),
        ((*RED, 0), (*RED, 255)),
        ((*BLACK, 0), (*BLACK, 255)),
        ((*WHITE, 0), (*BLACK, 255)),
        ((*BLACK, 255), (*WHITE, 0)),
        ((*BLACK, 0), (*WHITE, 0)),
        ((*BLACK, 64), (*WHITE, 255)),
        ((*BLACK, 255), (*WHITE, 64)),
        ((255, 0), (255, 255)),
    ],
)
def test_what_is_drawn_on_a_transparent_ground_is_the_structure(ground, drawn):
    found = read([saved("a.png", painted(ground, drawn, drawn))])[1][0]
    np.testing.assert_array_equal(found > 0, INSIDE)


@pytest.mark.parametrize("turn", range(9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_picture_is_read_as_shown_and_its_mask_is_stored_like_it(suffix, turn):
    scan = saved(f"a.{suffix}", GREY[:, :40], turn)
    upright = shown(saved("twin.png", GREY[:, :40], turn))
    np.testing.assert_allclose(read_image(scan).array[0, 0], upright, atol=40)
    labels = read_label_map(saved("b.png", DRAWN[:, :40], turn))
    write_mask(labels, mask := Path("mask" + default_mask_extension(scan)), scan=scan)
    assert mask.suffix == (".tif" if suffix == "tif" else ".png")
    assert PIL.Image.open(mask).getexif().get(274, 1) == (turn or 1)
    if suffix != "tif":
        np.testing.assert_array_equal(PIL.Image.open(mask), DRAWN[:, :40])


@pytest.mark.parametrize("width", [40, 48])
@pytest.mark.parametrize("turn", [2, 3, 6, 8])
def test_a_mask_lies_on_its_picture_whichever_has_the_tag(turn, width):
    grey, drawn = GREY[:, :width], DRAWN[:, :width]
    tagged, tagged_mask = saved("a.jpg", grey, turn), saved("a.png", drawn, turn)
    upright = shown(tagged_mask)
    for scan, mask, expected in (
        (tagged, tagged_mask, upright),
        (tagged, saved("stored.png", drawn), upright),
        (tagged, saved("shown.png", upright), upright),
        (saved("stripped.jpg", grey), tagged_mask, drawn),
        (saved("upright.jpg", shown(tagged)), tagged_mask, upright),
    ):
        labels = read_case(Case("a", {"image": scan}, mask), ReadOptions.of(Data()))[1]
        np.testing.assert_array_equal(labels.array[0], expected)


def test_where_the_picture_cannot_tell_the_config_must():
    noise = np.random.default_rng(0).integers(256, size=DRAWN.shape)
    case = Case("a", {"image": saved("a.jpg", noise, 3)}, saved("a.png", DRAWN))
    with pytest.raises(UserError, match=r"data\.exif"):
        read_case(case, ReadOptions.of(Data()))
    for choice, expected in (("shown", DRAWN), ("stored", DRAWN[::-1, ::-1])):
        labels = read_case(case, ReadOptions.of(Data(exif=choice)))[1]
        np.testing.assert_array_equal(labels.array[0], expected)


@pytest.mark.parametrize(("usual", "other"), [(1, 3), (3, 1)])
def test_a_grey_picture_is_the_same_with_one_channel_and_with_three(usual, other):
    def picture(name, channels, shift=0):
        return saved(name, np.dstack([np.roll(GREY, shift, 0)] * channels).squeeze())

    for number in range(3):
        picture(f"images/c{number}.png", usual if number else other, number)
        saved(f"masks/c{number}.png", np.roll(INSIDE, number, 0).astype("u1"))
    settings = ["training.steps=1", "threads=1", "device=cpu", "data.validation=0"]
    model = segnet.Model.load(segnet.train(segnet.init("."), overrides=settings), ["device=cpu"])
    masks = [voxels(model.predict(picture(f"new{n}.png", n))) for n in (usual, other)]
    assert np.array_equal(*masks)
    if usual == 1:
        with pytest.raises(UserError, match="has 3 channels; the model takes 1"):
            model.predict(saved("colour.png", painted(WHITE, RED, BLUE)))


def test_turned_photographs_with_colour_masks_go_from_init_to_scores_in_the_same_colours():
    for number in range(5):
        saved(f"images/c{number}.jpg", np.roll(np.dstack([GREY] * 3), number, 0), 6)
        saved(f"masks/c{number}.png", np.roll(painted(WHITE, RED, BLUE), number, 0))
    segnet.init(".", output="config.yaml")
    classes = yaml.safe_load(Path("config.yaml").read_text())["data"]["classes"]
    assert classes == {"background": "#ffffff", "blue": "#0000ff", "red": "#ff0000"}
    config = segnet.load_config("config.yaml", ["training.steps=2", "threads=1", "device=cpu"])
    segnet.train(config)
    scan = Path("images/c0.jpg")
    (mask,) = segnet.infer(config).values()
    picture = PIL.Image.open(mask)
    assert mask.suffix == ".png" and picture.getexif()[274] == 6
    assert picture.getpalette()[:9] == [*WHITE, *BLUE, *RED]
    picture.paste(PIL.Image.fromarray(painted(0, 2, 1).astype("u1")).im, (0, 0, 48, 48))
    Path("perfect").mkdir()
    picture.save(f"perfect/{scan.stem}.png")
    for number in range(1, 5):
        Path(f"masks/c{number}.png").unlink()
    segnet.evaluate(predictions="perfect", labels="masks", output="scores")
    with Path("scores/cases.csv").open(encoding="utf-8-sig") as table:
        assert [float(row["dice"]) for row in csv.DictReader(table)] == [1, 1]
