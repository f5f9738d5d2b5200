"""`evaluate` with --compare and --by, and the texts for a paper."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import segnet
from tests.charts import leave_out_curves, leave_out_figures
from tests.exports import save
from tests.hooked import HOOKED, write_model
from tests.scans import dice, edit_voxels, make_case, voxels, write_project
from tests.tables import table

CALL = ("evaluate", "--predictions", "ours", "--labels", "labels", "-o", "out")
LISTED = "--set=data.cases=list.csv"
ODD = r"<b>*a_b_*|[x](y) `c` $1 & 50% #2 ~{^} \input"


def write_masks(count, folders=("labels", "ours", "theirs")):
    for number in range(count):
        for shift, folder in enumerate(folders):
            save(make_case(number + 50 * shift)[1], Path(folder, f"c{number:02}.mha"))


def dice_of(folder, count):
    return np.array([dice(f"{folder}/c{n:02}.mha", f"labels/c{n:02}.mha") for n in range(count)])


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    """The config of a cross-validation in `run`. `other` has another, with three folds."""
    config = write_project(tmp_path_factory.mktemp("folds"), 2, "  validation: {folds: 2}\n")
    other = [f"model_dir={config.parent / 'other'}", "data.validation={folds: 3}"]
    with pytest.MonkeyPatch.context() as patch:
        leave_out_curves(patch)
        leave_out_figures(patch)
        segnet.train(config, overrides=[HOOKED])
        segnet.train(config, overrides=[HOOKED, *other, "augmentation.flip=[y]"])
    return config


@pytest.fixture
def config(folds, tmp_path):
    shutil.copytree(folds.parent, tmp_path, dirs_exist_ok=True)
    return ("evaluate", "-c", "config.yaml", "--set", HOOKED, "-o", "out")


def test_several_sets_are_compared_by_patient_and_by_subgroup(cli):
    write_masks(24, ("labels", "ours", "theirs", "lr=0.1"))
    rows = (f"c{n:02};p{n // 2};{'ED' if n % 2 else 'ES'};{'AB'[n > 19]};x" for n in range(24))
    Path("list.csv").write_text("\n".join(["Case;PatientID;Phase;centre;Dice", *rows]))
    compare = ("--compare", "U-Net=theirs", "--compare", "lr=0.1", "--name", "New")
    result = cli(*CALL, LISTED, *compare, "--by", "phase", "--by", "centre")
    assert result.exit_code == 0, result.output
    small = "too small for an interval, which needs 10 patients: centre B (2 patients)."
    assert small in result.stderr and small in Path("out/report.html").read_text()
    assert [Path("out", own).read_text().count(small) for own in ("table.md", "table.tex")] == [
        3,
        3,
    ]
    row = table("out/cases.csv")[3]
    assert [row[c] for c in ("patient", "fold", "Phase", "list_Dice")] == ["p1", "", "ED", "x"]
    ours, *others = (dice_of(folder, 24) for folder in ("ours", "theirs", "lr=0.1"))
    found = [float(row["dice"]) for row in table("out/compared_cases.csv")]
    assert found == pytest.approx(np.concatenate(others))
    rows = [row for row in table("out/comparison.csv") if row["metric"] == "dice"]
    assert [(row["masks"], row["tests"]) for row in rows] == [("U-Net", "2"), ("lr=0.1", "2")]
    p = [stats.wilcoxon((ours - own).reshape(12, 2).mean(axis=1)).pvalue for own in others]
    assert [float(row["p"]) for row in rows] == pytest.approx(p)
    assert min(float(row["p_holm"]) for row in rows) == pytest.approx(min(2 * min(p), 1))
    parts = {(r["masks"], r["subgroup"]): r for r in table("out/subgroups.csv")[::-1]}
    assert float(parts["U-Net", "ED"]["mean"]) == pytest.approx(others[0][1::2].mean())
    assert parts["New", "A"]["ci_low"] and not parts["New", "B"]["ci_low"]
    first = next(r for r in table("out/subgroups_comparison.csv") if r["subgroup"] == "ES")
    assert float(first["p"]) == pytest.approx(stats.wilcoxon((ours - others[0])[::2]).pvalue)
    summary = json.loads(Path("out/summary.json").read_text())
    own = summary["sets"]["unknown"]["classes"]["1"]
    assert own["difference"]["dice"]["mean"] == pytest.approx((ours - others[0]).mean())
    theirs = summary["subgroups"]["Phase"]["ES"]["compared"]["lr=0.1"]["sets"]["unknown"]
    assert theirs["mean_dice"] == pytest.approx(others[1][::2].mean())
    volumes = [float(r["predicted_ml"]) - float(r["label_ml"]) for r in table("out/cases.csv")]
    assert float(table("out/agreement.csv")[0]["bias"]) == pytest.approx(np.mean(volumes))
    assert "| n | New | U-Net | lr=0.1 |" in Path("out/table.md").read_text()
    assert "24 cases of 12 patients" in Path("out/methods.md").read_text()


def test_columns_come_from_names_and_blank_cells_make_a_subgroup(cli):
    write_masks(4)
    rules = "--set=evaluation.columns={site: {Oslo: '0[01]$', All: '[12]$'}}"
    assert "site is empty in 1 case" in cli(*CALL, rules, "--by", "site").stderr
    assert [row["site"] for row in table("out/cases.csv")] == ["Oslo", "Oslo", "All", ""]
    assert {row["subgroup"] for row in table("out/subgroups.csv")} == {"Oslo", "All", "(blank)"}
    assert "| site All | 1 (1) |" in Path("out/table.md").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([LISTED, "--by", "center"], "there is no column 'center'. Did you mean 'centre'?"),
        (["--by", "fold"], "the column fold is empty"),
        (["--set=evaluation.columns={Dice: {a: b}}"], "has a column 'Dice' already"),
        (["--compare", "strangers"], "it holds x.mha"),
        (["--compare", "some"], "c01  has no prediction in"),
        (["--compare", "small"], "c00  the prediction is on another grid"),
        (["--compare", "labels"], "both the prediction and the label map"),
        (["--compare", "list.csv"], "is no model, no folder of masks, and no pattern"),
        (["--compare", "a=theirs", "--compare", "A=ours"], "two sets of masks are named"),
        (["--compare", "=theirs"], "has an empty name"),
        (["--compare", "model"], "the model model needs the scans"),
        (["--compare", "model", "--set=data.classes={a: 2}"], "has other classes"),
    ],
)
def test_a_mistake_is_named(cli, more, message):
    write_masks(2)
    Path("list.csv").write_text("case,centre\nc00,a\nc01,b\n")
    for name in ("strangers/x", "some/c00"):
        save(make_case(0)[1], Path(f"{name}.mha"))
    for name in ("small/c00", "small/c01"):
        save(make_case(0)[1][::2, ::2, :], Path(f"{name}.mha"))
    write_model("model")
    result = cli(*CALL, *more)
    assert (result.exit_code, "Next:" in result.stderr) == (2, True), result.output
    assert message in result.stderr and not Path("out/cases.csv").exists()


def test_a_column_of_measurements_makes_no_subgroups(cli):
    write_masks(21, ("labels", "ours"))
    assert "has 21 values, and at most 20" in cli(*CALL, "--by", "patient").stderr


def test_folders_of_one_name_are_told_apart():
    write_masks(1, ("labels", "a/masks", "b/masks", "unet/predictions/test"))
    compare = ["b/masks/{case}.mha", Path("unet/predictions/test"), "a/masks"]
    found = segnet.evaluate(predictions="a/masks", labels="labels", compare=compare, output="o")
    assert [found["masks"], *found["compared"]] == ["a/masks", "b/masks", "unet", "a/masks 2"]


def write_oddly_named():
    write_masks(3)
    Path("list.csv").write_text('case,=site\nc00,[1]\nc01,"*a\nb"\nc02,--\n')
    settings = [f"data.classes={{'{ODD}': 1}}", "data.cases=list.csv"]
    places = {"predictions": "ours", "labels": "labels", "output": "out"}
    segnet.evaluate(**places, compare={f"{ODD}!": "theirs"}, by="=site", overrides=settings)


def test_names_stay_text_in_markdown_latex_and_csv():
    write_oddly_named()
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for name in ("table.md", "methods.md"):
        parts = [c for t in parser.parse(Path("out", name).read_text()) for c in t.children or ()]
        assert {part.type for part in parts} <= {"text", "strong_open", "strong_close"}
        assert all(any(own in part.content for part in parts) for own in (ODD, "[1]", "*a b"))
    latex = Path("out/table.tex").read_text()
    assert r"\$1 \& 50\% \#2 \textasciitilde{}\{\textasciicircum{}\} \textbackslash{}input" in latex
    assert r"\input" not in latex and "{[}1{]}" in latex and "-{}-" in latex
    assert "'=site" in table("out/cases.csv")[0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_tables_compile():
    write_oddly_named()
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(start + r"\input{out/table.tex}\end{document}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, input=b""
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode()


def test_a_model_segments_each_case_with_the_fold_that_held_it_out(cli, config):
    assert "Segmenting" not in cli(*config, "--compare", "other").stdout
    expected = table("out/compared_cases.csv")
    assert {row["set"] for row in expected} == {"held_out"}
    methods = Path("out/methods.md").read_text()
    for said in ("2-fold", "3-fold", "flipped at random along y", "2 to 3 patients", "torch 2"):
        assert said in methods
    segnet.export("other", "packed.zip", overrides=[HOOKED])
    edit_voxels("other/predictions/validation/Case00.mhd", ..., 0)
    before = sorted(Path("other").rglob("*"))
    for model, count in (("other", "1 case"), ("packed.zip", "5 cases")):
        assert f"Segmenting {count} with a" in cli(*config, "--compare", f"a={model}").stdout
        assert table("out/compared_cases.csv") == [row | {"masks": "a"} for row in expected]
    assert sorted(Path("other").rglob("*")) == before
    assert voxels("out/compared/a/Case00.mhd").any()


def test_cases_that_trained_a_compared_model_are_kept_apart(cli, config):
    split = json.loads(Path("other/fold_0/split.json").read_text())
    result = cli(*config, "--compare", "../x=other/fold_0")
    assert f"the model ../x learnt from {len(split['training'])} cases" in result.stderr
    assert [own.parent for own in Path("out/compared").iterdir()] == [Path("out/compared")]
    assert {row["set"] for row in table("out/cases.csv")} == {"held_out"}
    counts = {r["set"]: int(r["cases"]) for r in table("out/comparison.csv")}
    assert counts == {"held_out": len(split["validation"]), "training": len(split["training"])}
    both = f"--set=data.patient={split['validation'][0][:4]}"  # All are one patient.
    assert cli(*config, "--compare", "other/fold_0", both).exit_code == 0
    assert {row["set"] for row in table("out/compared_cases.csv")} == {"training"}


def test_the_methods_tell_how_the_masks_were_made_whatever_the_config_says_now(cli, config):
    changed = ["inference.largest_component=true", "inference.overlap=0.25"]
    segnet.infer("config.yaml", overrides=[HOOKED, *changed])
    assert cli(*config, "--set=training.loss=tversky").exit_code == 0
    methods = Path("out/methods.md").read_text()
    assert "Only the largest connected component" in methods and "overlapped by 25%" in methods
    assert "cross-entropy" in methods and "tversky" not in methods and "Case0" not in methods
