"""Structures that were not drawn are neither taught, punished nor scored."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import segnet
from segnet.model.losses import loss_function
from segnet.planning.fingerprint import fingerprint_of
from segnet.registry import LOSSES
from segnet.training.validation import patch_dice
from tests.data.projects import data_of, refusal_of
from tests.losses import scheme_of
from tests.plans import CPU, META, patches_of, plan_of, setup_of, step_of
from tests.scans import SIZE, SPACING, edit_voxels, on_grid
from tests.tables import table

WHOLE = np.zeros(SIZE[::-1], np.uint8)
WHOLE[3:7, 5:12, 2:7], WHOLE[3:7, 5:12, 8:13], WHOLE[3:7, 5:12, 14:20] = 1, 2, 3
NOT_DRAWN = "data.missing_structures=not_drawn"


def draw(*classes):
    """For each case, the values that its label map holds."""
    for number, own in enumerate(classes):
        labels = on_grid(WHOLE * np.isin(WHOLE, own))
        sitk.WriteImage(labels, f"scans/Case0{number}_segmentation.mhd")


@pytest.mark.parametrize("name", LOSSES)
def test_no_loss_tells_a_class_that_was_not_drawn_from_the_background(name):
    torch.manual_seed(0)
    loss, logits = loss_function(name, scheme_of(3)), torch.randn(2, 3, 2, 3, 4, requires_grad=True)
    target, drawn = torch.randint(2, (2, 2, 3, 4)), torch.tensor([[True, True, False]] * 2)
    found = loss(logits, target, None, drawn)
    assert found.item() == pytest.approx(loss(logits[:, [2, 1, 0]], target, None, drawn).item())
    (gradient,) = torch.autograd.grad(found, logits)
    assert gradient.isfinite().all() and gradient[:, 1].any()
    everything = loss(logits, target, None, torch.ones_like(drawn))
    assert everything.item() == pytest.approx(loss(logits, target).item())


def test_the_marginal_is_taken_patch_by_patch():
    logits = torch.tensor([0.2, 0.3, 0.5]).log().view(1, 3, 1, 1, 1).expand(2, -1, -1, -1, -1)
    drawn = torch.tensor([[True, True, False], [True, False, True]])
    loss = loss_function("cross_entropy", scheme_of(3))
    found = loss(logits, torch.zeros(2, 1, 1, 1, dtype=torch.long), None, drawn)
    assert found.item() == pytest.approx(-(np.log(0.7) + np.log(0.5)) / 2)


def test_the_step_waits_for_nothing_and_validation_leaves_the_class_out():
    plan = plan_of(classes={"background": (0,), "1": (1,), "2": (2,)})

    def patches(device, *not_drawn):
        loader = patches_of(plan, device)
        return replace(loader, cases=[replace(c, not_drawn=not_drawn) for c in loader.cases])

    assert step_of(plan, META).compute_gradients(patches(META, 2).draw(0)).is_meta
    assert patches(CPU).draw(0).drawn is None

    model = step_of(plan).model
    model.network.register_forward_hook(lambda *_: torch.eye(3)[2].view(1, 3, 1, 1, 1) + zeros)
    zeros = torch.zeros(plan.patches.batch_size, 3, *plan.patches.voxels[::-1])
    empty = patches(CPU, 2)
    for case in empty.cases:
        case.labels.array[:] = 0
    assert patch_dice(model, empty, 1) is None
    assert patch_dice(model, patches(CPU), 1) == 0


def test_each_scan_may_have_one_of_three_structures(project, caplog):
    draw([1], [2], [3], [1], [2])
    for seed in range(4):  # No draw holds out the only case with class 3.
        data = data_of(project, NOT_DRAWN, f"seed={seed}")
        assert "Case02" in data.split.training
    assert "swapped" not in caplog.text and "trains as background" not in caplog.text
    box = fingerprint_of(data.dataset, data.split.training).foreground_mm
    assert box == pytest.approx(np.multiply((18, 7, 4), SPACING))
    loader = setup_of(project, NOT_DRAWN, "data.validation=0").loader
    assert [case.not_drawn for case in loader.cases][:3] == [(2, 3), (1, 3), (1, 2)]
    for case, drawn in zip(loader.cases_of(1), loader.draw(1).drawn, strict=True):
        assert tuple(np.flatnonzero(~drawn)) == case.not_drawn
    said = refusal_of(project, NOT_DRAWN, "data.validation=[Case02]")
    assert "class 3 is drawn in no training case" in said
    loss = ("training.loss=tversky", "training.softmax=false")
    assert "without a softmax" in refusal_of(project, NOT_DRAWN, *loss)


def test_mistakes_are_named(project):
    draw([1, 2], [1], [1, 2], [1, 2], [1, 2])
    for given, words in {
        "{Case1: [2]}": "no case 'Case1'. Did you mean 'Case01'?",
        "{Case01: [kidny]}": "no class 'kidny'. Did you mean 'kidney'?",
        "{Case00: kidney}": "Case00  class kidney is listed as not drawn, but its labels hold it",
        "{Case01: background}": "cannot apply to the background",
        "[Case01]": "expected cases with their classes",
    }.items():
        settings = ("data.classes={liver: 1, kidney: 2}", f"data.not_drawn={given}")
        assert words in refusal_of(project, *settings)


def test_a_list_has_a_column_for_them(project):
    draw([1, 2, 3], [1], [2], [1, 2], [3])
    cells = ["", '"2, 3"', "1;3", "3.0", "\"['1', '2']\""]
    rows = [
        f"{n},scans/Case0{n}.mhd,scans/Case0{n}_segmentation.mhd,{c}" for n, c in enumerate(cells)
    ]
    Path("list.csv").write_text("\n".join(["case,image,label,Not drawn", *rows]))
    Path("list.yaml").write_text("model_dir: run\ndata: {cases: list.csv}")
    cases = data_of("list.yaml").dataset.cases
    assert ["".join(sorted(case.not_drawn)) for case in cases] == ["", "23", "13", "3", "12"]


def test_a_run_goes_on_only_with_the_same_structures_drawn(project):
    draw([1, 2], [1], [1, 2], [1, 2], [1])
    settings = ["training.steps=1", "data.not_drawn={Case01: [2], Case04: [2]}"]
    segnet.train(segnet.load_config(project, settings))
    assert setup_of(project, "training.steps=1", NOT_DRAWN).is_finished  # It says the same.
    with pytest.raises(segnet.UserError, match="changed: Case04"):
        setup_of(project, "data.not_drawn={Case01: [2]}")


def test_scores_leave_them_out(project, cli):
    draw([1, 2], [1], [1, 2], [1, 2], [1, 2])
    Path("masks").mkdir()
    for number in range(5):
        sitk.WriteImage(on_grid(WHOLE * (WHOLE < 3)), f"masks/Case0{number}.mha")
    edit_voxels("masks/Case00.mha", np.s_[3], 0)
    labels = "scans/{case}_segmentation.mhd"
    settings = ("--set=data.not_drawn={Case01: [2]}", "--set=data.regions={both: [1, 2]}")
    result = cli("evaluate", "--predictions", "masks", "--labels", labels, "-o", "out", *settings)
    assert "Not drawn in 1 case, and not scored there" in result.stdout, result.output
    rows = [(r["dice"], r["status"]) for r in table("out/cases.csv") if r["case"] == "Case01"]
    assert [status for _, status in rows] == ["ok", "not_drawn", "not_drawn"] and not rows[1][0]
    (dice,) = (r for r in table("out/summary.csv") if (r["class"], r["metric"]) == ("2", "dice"))
    assert (dice["cases"], dice["not_drawn"], dice["false_alarm"]) == ("4", "1", "0")
    assert float(dice["mean"]) == pytest.approx((3 + 6 / 7) / 4, abs=1e-4)
    assert "Cases not drawn" in Path("out/report.html").read_text()
