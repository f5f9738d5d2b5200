"""A colour is the same class in every file."""

import csv
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.io.reading import read_image, read_label_map

BLACK, RED, GREEN, WHITE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 255)


def drawing(*colours, ground=BLACK):
    """A stripe of rows for each colour."""
    array = np.full((24, 20, 3), ground, np.uint8)
    for number, colour in enumerate(colours):
        array[2 + 6 * number : 6 + 6 * number, 3:12] = colour
    return array


def saved(name, array, palette=None):
    """With no palette given, Pillow numbers the colours as it likes."""
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    if palette is None:
        picture = PIL.Image.fromarray(array).convert("P", palette=PIL.Image.Palette.ADAPTIVE)
    else:
        indices = (array[:, :, None] == palette).all(axis=-1).argmax(axis=-1)
        picture = PIL.Image.fromarray(indices.astype(np.uint8))
        picture.putpalette(np.ravel(palette).tolist())
    picture.save(path)
    return Case(path.stem, {"image": path}, path)


def stripes(cases, **data):
    """The classes, and each case's values: of the ground, and of the first two stripes."""
    reading = ReadOptions.of(Data(**data)).with_structures_of(cases)
    found = [read_labels(case, None, reading).array[0, [0, 3, 9], 5].tolist() for case in cases]
    return dict(reading.scheme.values), found


@pytest.fixture(params=["png", "tif"])
def adaptive(request):
    kinds = [(RED, GREEN), (RED,), (GREEN,), (), (WHITE,)]
    return [saved(f"{n}.{request.param}", drawing(*own)) for n, own in enumerate(kinds)]


def test_palettes_that_differ_are_read_by_colour(adaptive):
    classes, found = stripes(adaptive)
    assert classes == {"background": (0,), "#00ff00": (1,), "#ff0000": (2,), "#ffffff": (3,)}
    assert found == [[0, 2, 1], [0, 2, 0], [0, 1, 0], [0, 0, 0], [0, 3, 0]]


def test_one_index_with_two_colours_is_two_classes():
    cases = [saved(f"{own}.png", drawing(own), [BLACK, own]) for own in (RED, GREEN)]
    assert stripes(cases)[1] == [[0, 2, 0], [0, 1, 0]]


def test_the_ground_is_the_background_whatever_its_index():
    cases = [saved(f"{n}.png", drawing(RED), [RED, BLACK]) for n in range(2)]
    assert stripes(cases)[1] == [[0, 1, 0]] * 2
    cases = [saved(f"{own}.png", drawing(own, ground=WHITE), [own, WHITE]) for own in (RED, GREEN)]
    classes, found = stripes(cases)
    assert classes["#ffffff"] == (0,) and found == [[0, 2, 0], [0, 1, 0]]


@pytest.mark.parametrize("spare", [[], [(1, 2, 3)]])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_palettes_that_agree_keep_their_indices(spare, suffix):
    palette = [BLACK, WHITE, RED, GREEN]
    one = saved(f"a.{suffix}", drawing(GREEN, RED), palette)
    other = saved(f"b.{suffix}", drawing(RED), palette + spare)
    assert stripes([one, other]) == ({"background": (0,)}, [[0, 3, 2], [0, 2, 0]])
    # A later file, such as a test case or another program's mask, is brought to these indices.
    reading = ReadOptions.of(Data()).with_structures_of([one, other])
    later = read_labels(saved("c.png", drawing(RED, GREEN)), None, reading)
    assert later.array[0, [0, 3, 9], 5].tolist() == [0, 2, 3]


def test_classes_by_index_need_their_colours_where_palettes_differ(adaptive):
    classes = {"vein": 5, "artery": 300}
    with pytest.raises(UserError, match=r"(?s)colours are their classes.*data\.classes"):
        stripes(adaptive, classes=classes)
    aliases = {"vein": ["#00FF00"], "artery": ["#ff0000"]}
    assert stripes(adaptive[:2], classes=classes, aliases=aliases)[1] == [[0, 300, 5], [0, 300, 0]]
    with pytest.raises(UserError, match="#ffffff is in no class"):
        stripes(adaptive, classes=classes, aliases=aliases)


def test_a_structures_own_file_is_what_is_not_black():
    file = saved("a.png", drawing(RED), [RED, BLACK]).label
    case = Case("a", {"image": file}, structures={"vein": file})
    assert stripes([case])[1] == [[0, 1, 0]]


def test_a_picture_that_was_saved_with_no_palette_gives_its_indices():
    indices = np.arange(12, dtype=np.uint8).reshape(3, 4) % 2
    PIL.Image.frombytes("P", (4, 3), indices.tobytes()).save("a.png", bits=8)
    np.testing.assert_array_equal(read_label_map(Path("a.png")).array[0], indices)
    np.testing.assert_array_equal(read_image(Path("a.png")).array[0, 0], indices)


def test_a_model_remembers_the_colours_and_its_masks_are_scored_by_them():
    for number in range(5):
        array = drawing(RED, GREEN)
        saved(f"labels/c{number}.png", array, np.roll([BLACK, RED, GREEN], number, axis=0))
        noise = np.random.default_rng(number).integers(50, size=array.shape[:2])
        Path("images").mkdir(exist_ok=True)
        grey = array @ (0.7, 0.3, 0) + noise
        PIL.Image.fromarray(grey.astype(np.uint8)).save(f"images/c{number}.png")
    segnet.init(".", output="config.yaml")
    config = segnet.load_config("config.yaml", ["training.steps=2", "threads=1", "device=cpu"])
    segnet.train(config)
    card = json.loads((config.model_dir / "model.json").read_text())
    assert card["model"]["classes"] == {"background": [0], "green": [1], "red": [2]}
    (mask,) = segnet.infer(config).values()
    assert set(np.unique(PIL.Image.open(mask))) <= {0, 1, 2}
    Path("masks").mkdir()
    for number in range(5):
        PIL.Image.fromarray((array @ (2, 1, 0) // 255).astype("u1")).save(f"masks/c{number}.png")
    segnet.evaluate(predictions="masks", labels="labels", output="scores")
    with Path("scores/cases.csv").open(encoding="utf-8-sig") as table:
        assert [float(row["dice"]) for row in csv.DictReader(table)] == [1] * 10


def test_one_palette_keeps_two_indices_of_one_colour_apart():
    cases = []
    for index in (1, 2):
        picture = PIL.Image.fromarray((drawing(RED)[..., 0] // 255) * np.uint8(index))
        picture.putpalette([*BLACK, *RED, *RED])
        picture.save(path := Path(f"{index}.png"))
        cases.append(Case(path.stem, {"image": path}, path))
    assert stripes(cases)[1] == [[0, 1, 0], [0, 2, 0]]
