from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

import segnet
from segnet.evaluation.study import study_of
from segnet.report import drawing, score_plots
from segnet.report.bland_altman import bland_altman
from tests.exports import save
from tests.scans import make_case
from tests.studies import results_of, rows_of


def texts(path):
    return [own.text for own in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_each_figure_is_a_drawing_with_names_as_text_and_a_picture_for_print():
    for number in range(3):
        save(make_case(number)[0], Path(f"scans/Secret{number}.mha"))
        for shift, folder in enumerate(("labels", "masks", "others")):
            save(make_case(number + shift)[1], Path(folder, f"Secret{number}.mha"))
    segnet.evaluate(
        predictions="masks",
        labels="labels",
        images="scans",
        compare={"_<a>$x^$": "others"},
        output="o",
        overrides=["data.classes={gland: 1}", "data.colours={gland: '#ff0000'}"],
    )
    stems = ["bland_altman", "differences", "distributions", "overlays"]
    assert sorted(path.stem for path in Path("o").glob("*.svg")) == stems
    for stem in stems:
        said, picture = " ".join(texts(f"o/{stem}.svg")), PIL.Image.open(f"o/{stem}.png")
        assert "_<a>$x^$" in said and "gland" in said and "Secret" not in said
        assert picture.mode == "RGB" and picture.info["dpi"][0] > 299
        assert picture.width / picture.info["dpi"][0] == pytest.approx(180 / 25.4, abs=0.01)
    assert (np.asarray(picture)[300:] == (255, 0, 0)).all(axis=-1).any()


def test_a_bland_altman_plot_has_each_case_and_its_three_lines():
    study = study_of(results_of(rows_of(label_ml=[10, 20, 30], predicted_ml=[12, 24, 36])))
    with drawing.styled():
        ((axes,),) = (figure.axes for figure in bland_altman(study))
    assert axes.collections[0].get_offsets().tolist() == [[11, 2], [22, 4], [33, 6]]
    assert [line.get_ydata()[0] for line in axes.lines] == pytest.approx([0, 4, 0.08, 7.92])


def test_many_classes_go_on_over_pages_that_fit_a_journal():
    names = [f"class {number}" for number in range(25)]
    study = study_of(results_of([row for name in names for row in rows_of(name, dice=[0.5])]))
    with drawing.styled():
        pages = list(score_plots.distributions(study, by_subgroup=False))
    assert [label.get_text() for page in pages for label in page.axes[0].get_yticklabels()] == names
    assert len(pages) == 2 and all(page.get_figheight() * 25.4 <= 225 for page in pages)
