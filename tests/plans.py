"""Plans, states and patches for tests that need no files."""

from dataclasses import replace
from pathlib import Path

import torch

import segnet
from segnet.config.draft import Draft
from segnet.config.schema import Config
from segnet.config.validation import validated
from segnet.io import itk
from segnet.labels.scheme import LabelScheme
from segnet.model.networks import build_network
from segnet.pipeline.loading import open_project
from segnet.pipeline.run_setup import set_up
from segnet.planning.choices import Request
from segnet.planning.fingerprint import Fingerprint, Intensities
from segnet.planning.planner import make_plan
from segnet.runtime.devices import Device
from segnet.training.objective import Objective
from segnet.training.state import TrainingState
from segnet.training.step import TrainStep
from segnet.transforms.loader import PatchLoader
from segnet.transforms.preprocess import PreprocessedCase, class_points, preprocess
from segnet.volumes.volume import LabelMap
from tests.scans import GRID, SPACING, make_case, voxels

CPU = Device(torch.device("cpu"), threads=2, throughput=1.2e11)
META = replace(CPU, where=torch.device("meta"))
TINY = Fingerprint(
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
    return validated(draft, Config)


def plan_of(*settings, device=CPU, first=None, **data):
    channels = sum(data.get("channels", TINY.channels).values())
    data = {"intensities": TINY.intensities * channels} | data
    c = config_of(*settings)
    request = Request(c.seed, c.data, c.augmentation, c.network, c.training, c.inference)
    return make_plan(replace(TINY, **data), device, request, first)


def state_of(plan, device=CPU):
    torch.manual_seed(0)
    return TrainingState(build_network(plan.model), plan, device)


def step_of(plan, device=CPU):
    state = state_of(plan, device)
    return TrainStep(state, Objective(plan, state.network))


def setup_of(config, *settings):
    """All that `train` does before its first step, from real files."""
    project = open_project(segnet.load_config(config, settings))
    return set_up(project, CPU, restart=False, started=0.0, clock=lambda: 0.0)


def patches_of(plan, device=CPU):
    cases = []
    for seed in range(3):
        scan, drawn = make_case(seed)
        image = preprocess(itk.to_image(scan, "scan"), plan.model.preprocessing)
        labels = LabelMap(voxels(drawn).astype("u1"), GRID)
        points = class_points(labels, LabelScheme(plan.model.classes), image.geometry)
        cases.append(PreprocessedCase(f"Case{seed}", image, labels, points))
    return PatchLoader(cases, plan.patches, plan.augmentation, plan.seed, device)
