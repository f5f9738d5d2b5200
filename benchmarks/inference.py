"""Inference on the CPU: seconds a case, file to mask beside MONAI, and two large scans.

It needs Linux, for the peak of a process's memory.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import SimpleITK as sitk
import torch

import segnet
from benchmarks import arguments, generated, runs
from benchmarks.generated import Anatomy, Organ
from benchmarks.measuring import in_new_process, memory_bytes, seconds_of
from benchmarks.tasks import Cases, dice
from segnet.inference.sliding_window import batch_size
from segnet.inference.windows import overlap_of
from segnet.model.model_dir import ModelDir, SavedModel
from segnet.model.networks import build_network
from segnet.runtime.devices import choose_device
from segnet.stored.plan import InferencePlan
from segnet.text import format_shape
from segnet.volumes.geometry import as_triple

SMOKE = {"steps": 2, "ct_steps": 2, "rounds": 1, "size": [40, 36, 20], "patch": [32, 32, 16]}
_PARTS = ("time", "monai", "ct", "memory")
# The MONAI pipeline has no post-processing, so segnet does none beside it.
_RAW = ["device=cpu", "inference.largest_component=false", "inference.fill_holes=false"]
_LARGE_SPACING, _LARGE_CLASSES = (0.8, 0.8, 1.5), 30
# About as large as a gallbladder and the adrenal glands, and as far apart.
_SMALL_ORGANS = (
    Organ((-0.3, -0.2, 0), (0.07, 0.08, 0.12), (-20,)),
    Organ((-0.15, 0.15, 0.1), (0.03, 0.06, 0.07), (120,)),
    Organ((0.15, 0.15, 0.1), (0.03, 0.06, 0.07), (200,)),
)
_CT = Anatomy((512, 512, 300), _LARGE_SPACING, _SMALL_ORGANS, tissue=(40,), air=-1000)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cases(parser, ["promise12", "hippocampus", "heart"])  # MONAI's side is for MR.
    parser.add_argument("--model", type=Path, help="a model of these cases; else one is trained")
    parser.add_argument("--steps", type=int, default=100, help="enough for masks to compare")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="beside MONAI; the median counts")
    parser.add_argument("--cpu-time", action="store_true", help="beside MONAI, on a busy machine")
    large = parser.add_argument_group("for the large scans")
    large.add_argument("--ct-steps", type=int, default=600, help="enough to learn the background")
    large.add_argument("--size", type=int, nargs=3, default=_CT.size, metavar="N")
    large.add_argument("--patch", type=int, nargs=3, default=[128, 128, 32], metavar="N")


def run(options: argparse.Namespace, scratch: Path) -> None:
    cases = arguments.cases_of(options, scratch)
    with runs.errors_only():  # Only times count, so it is no matter that these scans trained.
        model = options.model or segnet.train(
            runs.write_config(
                scratch / "run", cases, device="cpu", training={"steps": options.steps}
            )
        )
        plan = ModelDir(model).card().model
        print(f"Device: {choose_device('cpu')}")
        print(f"Patches of {format_shape(plan.window_voxels)}, overlap {plan.inference.overlap}")
        if "time" in options.only:
            _time_a_case(model, [cases.scan(name) for name in cases.names])
        if "monai" in options.only:
            clock = time.process_time if options.cpu_time else time.perf_counter
            _beside_monai(model, cases, scratch, options.rounds, clock)
        if "ct" in options.only:
            _time_a_ct(scratch / "ct", options.size, options.ct_steps)
    if "memory" in options.only:
        _write_large(model, scratch, options.size, options.patch)
        seconds, _, peak = in_new_process(_segment, scratch / "large", scratch / "large.nii")
        print(
            f"{format_shape(options.size)} voxels, {_LARGE_CLASSES} classes, patches of "
            f"{format_shape(options.patch)}: peak {peak / 1e9:.2f} GB, {seconds:.0f} s"
        )


def _time_a_case(model: Path, scans: Sequence[Path]) -> None:
    loaded = segnet.Model.load(model, ["device=cpu"])
    loaded.predict(scans[0])
    times = [seconds_of(partial(loaded.predict, scan)) for scan in scans]
    print(f"{len(scans)} cases once loaded: mean {fmean(times):.2f} s, longest {max(times):.2f} s")


def _beside_monai(
    model: Path, cases: Cases, folder: Path, rounds: int, clock: Callable[[], float]
) -> None:
    """From .nii.gz to .nii.gz, since MONAI reads no MetaImage by itself. Each loads its model."""
    files = []
    for name in cases.names[::3]:
        files.append(folder / f"{name}.nii.gz")
        sitk.WriteImage(sitk.ReadImage(cases.scan(name)), files[-1])
    ours, theirs = folder / "segnet", folder / "monai"
    by_segnet = partial(segnet.infer, model=model, output=ours, overwrite=True, overrides=_RAW)

    def both(inputs: list[Path]) -> tuple[float, float]:
        own = seconds_of(lambda: by_segnet(inputs=inputs), clock)
        peer = seconds_of(lambda: _by_monai(model, inputs, theirs), clock)
        return own / len(inputs), peer / len(inputs)

    both(files[:1])  # Imports count for neither.
    own, peer = map(median, zip(*(both(files) for _ in range(rounds)), strict=True))
    print(f"File to mask, {len(files)} cases: segnet {own:.2f} s a case, MONAI {peer:.2f} s")
    pairs = (dice(ours / file.name, theirs / file.name, cases.task.values) for file in files)
    scores = [score for pair in pairs for score in pair.values()]
    agreement = f"median Dice between their masks {median(scores):.3f}" if scores else "no mask"
    print(f"  {peer / own:.2f} times as fast; {agreement}")
    for tool, masks in (("segnet", ours), ("MONAI", theirs)):
        found = (cases.dice(name, masks / f"{name}.nii.gz") for name in cases.names[::3])
        print(f"  {tool}'s mean Dice: {fmean(fmean(own.values()) for own in found):.3f}")


def _by_monai(model: Path, scans: Sequence[Path], output: Path) -> None:
    from monai import transforms as t  # Not at the top, or the large scan's peak would count it.
    from monai.inferers import sliding_window_inference

    saved = ModelDir(model).load()
    plan, how = saved.card.model, saved.card.model.preprocessing
    network = build_network(plan).eval()
    network.load_state_dict(saved.weights)
    batch = batch_size(math.prod(plan.window_voxels), len(plan.classes), choose_device("cpu"))
    steps = [
        t.LoadImaged("image", ensure_channel_first=True),
        t.Orientationd("image", how.orientation, labels=None),
        t.Spacingd("image", how.spacing_mm, mode="bilinear", dtype=np.float32),
    ]
    if percentiles := how.normalisation.clip_percentiles:
        steps.append(t.ClipIntensityPercentilesd("image", *percentiles))
    before = t.Compose([*steps, t.NormalizeIntensityd("image")])
    saving = {"output_postfix": "", "separate_folder": False, "print_log": False}
    after = t.Compose(
        [
            t.Activationsd("mask", softmax=True),
            t.Invertd("mask", before, "image", nearest_interp=False),
            t.AsDiscreted("mask", argmax=True),
            t.SaveImaged("mask", output_dir=output, output_dtype=np.uint8, **saving),
        ]
    )
    for scan in scans:
        case = before({"image": scan})
        with torch.inference_mode():  # MONAI's arrays are x, y, z, and the network's z, y, x.
            image = case["image"].as_tensor().transpose(1, 3).contiguous()[None]
            logits = sliding_window_inference(
                image, plan.window_voxels[::-1], batch, network, overlap_of(plan), "gaussian"
            )
        case["mask"] = case["image"].clone()
        case["mask"].data = logits[0].transpose(1, 3).clone()
        after(case)


def _time_a_ct(folder: Path, size: Sequence[int], steps: int) -> None:
    """From .nii.gz to .nii.gz, with the planner's choices. Two cases train; one is timed."""
    x, y, z = (np.multiply(_CT.spacing_mm, _CT.size) / size).tolist()
    anatomy = replace(_CT, size=as_triple(size), spacing_mm=(x, y, z))
    cases = generated.write_cases(anatomy, 3, folder)
    name, scan = cases.names[0], folder / "ct.nii.gz"
    sitk.WriteImage(sitk.Cast(sitk.ReadImage(cases.scan(name)), sitk.sitkInt16), scan)
    data = {"validation": [name], "classes": {f"organ{n}": n for n in cases.task.values}}
    settings = {"device": "cpu", "training": {"steps": steps}}
    model = segnet.train(runs.write_config(folder / "run", cases, data, **settings))
    plan = ModelDir(model).card().model
    seconds, cpu_seconds, peak = in_new_process(_segment, model, scan)
    spacing = format_shape(plan.preprocessing.spacing_mm or ())
    print(
        f"A CT of {format_shape(size)} voxels, at {spacing} mm "
        f"with patches of {format_shape(plan.window_voxels)}: {seconds:.1f} s, "
        f"{cpu_seconds:.1f} CPU-seconds, peak {peak / 1e9:.2f} GB, "
        f"Dice {fmean(cases.dice(name, folder / 'masks' / scan.name).values()):.3f}"
    )


def _write_large(model: Path, folder: Path, size: Sequence[int], patch: Sequence[int]) -> None:
    """The model's U-Net with random weights for more classes, and a noisy scan at its spacing.

    The scan lies in another orientation than the model's. The sliding windows do not overlap, which
    saves time and no memory.
    """
    card = ModelDir(model).card()
    changes = {
        "classes": {str(value): (value,) for value in range(_LARGE_CLASSES)},
        "preprocessing": card.model.preprocessing.model_copy(update={"spacing_mm": _LARGE_SPACING}),
        "window_voxels": tuple(patch),
        "inference": InferencePlan(overlap=0, largest_component=True, fill_holes=True),
        "training_ranges": None,
    }
    plan = card.model.model_copy(update=changes)
    torch.manual_seed(0)
    weights = build_network(plan).state_dict()
    ModelDir(folder / "large").save(SavedModel.of(card.model_copy(update={"model": plan}), weights))
    scan = sitk.GetImageFromArray(np.random.default_rng(0).integers(-200, 400, size[::-1], "i2"))
    scan.SetSpacing(_LARGE_SPACING)
    scan.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
    sitk.WriteImage(scan, folder / "large.nii")


def _segment(model: Path, scan: Path) -> tuple[float, float, int]:
    """Its seconds and CPU-seconds, and the peak of the process with all that it has imported."""
    masks, began = scan.with_name("masks"), time.process_time()
    with runs.errors_only():
        seconds = seconds_of(
            lambda: segnet.infer(model=model, inputs=scan, output=masks, overrides=["device=cpu"])
        )
    return seconds, time.process_time() - began, memory_bytes("VmHWM")
