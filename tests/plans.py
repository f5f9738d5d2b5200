"""Plans, states and windows for tests that need no files."""

from dataclasses import replace
from pathlib import Path

import torch

from segnet.cases.classes import Classes
from segnet.config.checking import checked
from segnet.config.draft import Draft
from segnet.devices import Device
from segnet.model.networks import build_network
from segnet.planning.planner import make_plan
from segnet.planning.summary import DataSummary, Intensities
from segnet.training.state import TrainingState
from segnet.transforms.preparation import PreparedCase, class_points, prepare
from segnet.transforms.windows import Windows
from segnet.volumes import itk
from tests.scans import SPACING, make_case

CPU = Device(torch.device("cpu"), threads=2, throughput=1.2e11)
TINY = DataSummary(
    channels={"image": 1},
    classes={"background": (0,), "1": (1,)},
    cases=3,
    spacing_mm=SPACING,
    extent_mm=(22, 21.6, 25),
    foreground_mm=(12, 11, 13),
    thinnest_mm=(7, 7, 7),
    intensities=(Intensities((0, 300), (100, 250)),),
    left_right_axis=0,
    one_sided=False,
    single_pieces=("1",),
)


def config_of(*settings):
    draft = Draft("test", Path.cwd(), {"model_dir": "run"})
    for setting in settings:
        draft.override(setting)
    return checked(draft)


def plan_of(*settings, device=CPU, first=None, **data):
    channels = sum(data.get("channels", TINY.channels).values())
    data = {"intensities": TINY.intensities * channels} | data
    return make_plan(replace(TINY, **data), device, config_of(*settings), first)


def state_of(plan, device=CPU):
    torch.manual_seed(0)
    return TrainingState(build_network(plan.model), plan, device)


def windows_of(plan, device=CPU):
    cases = []
    for seed in range(3):
        scan, drawn = make_case(seed)
        image = prepare(itk.to_image(scan, "scan"), plan.model.preparation)
        labels = itk.to_label_map(drawn, "labels")
        points = class_points(labels, Classes(plan.model.classes), image.geometry)
        cases.append(PreparedCase(f"Case{seed}", image, labels, points))
    return Windows(cases, plan.windows, plan.augmentation, plan.seed, device)
