"""Convert NiftyNet configs, and run each action that they have the sections for.

Each config gets a scratch folder with generated scans that fit it, two steps, and small patches.
"""

import argparse
import configparser
import contextlib
import math
import os
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

import segnet
from benchmarks import runs
from segnet.config.schema import Config, NiftyNet, Search
from segnet.errors import UserError
from segnet.model.networks import fitted_patch, output_margin
from segnet.niftynet.paths import located

SMOKE = {"width": 0.1}
_SUBJECTS = [f"s{number}" for number in range(1, 6)]
_SIDE = 32  # Of the patches, unless the network needs more.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("configs", nargs="*", type=Path, default=[runs.EXAMPLE_INI])
    parser.add_argument("--width", type=float, default=1, help="a factor on the networks' widths")


def run(options: argparse.Namespace, scratch: Path) -> None:
    failed = []
    for number, source in enumerate([path.resolve() for path in options.configs]):
        started, home = time.monotonic(), scratch / str(number)
        os.environ.update(HOME=str(home), niftynet_config_home=str(home))
        folder = home.joinpath(*"abcde")  # Configs reach upwards with ../
        folder.mkdir(parents=True)
        ini = folder / source.name
        ini.write_bytes(source.read_bytes())
        try:
            with contextlib.chdir(folder), runs.errors_only():
                _refuse_paths_outside(segnet.load_config(ini), home)
                outcome = ", ".join(_run_actions(ini, options.width))
        except (UserError, ValueError) as error:
            outcome = f"FAILED: {error}"
            failed.append(source.name)
        print(f"{source.name}: {outcome} ({time.monotonic() - started:.0f} s)", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def _own_settings(config: Config) -> NiftyNet:
    if config.niftynet is None:
        raise ValueError("this is no NiftyNet config")
    return config.niftynet


def _refuse_paths_outside(config: Config, home: Path) -> None:
    """Generated scans must never land among real ones."""
    own = _own_settings(config)
    searches = (own.images | own.labels | own.weights | own.samplers | own.inferred).values()
    paths = [path for s in searches for path in (*s.path_to_search, s.csv_file) if path]
    inside = (own.save_seg_dir, own.save_csv_dir, own.dataset_split_file, own.histogram_ref_file)
    paths += [config.model_dir / Path(name).expanduser() for name in (".", *inside)]
    if outside := [path for path in paths if not path.resolve().is_relative_to(home)]:
        raise ValueError(f"{outside[0]} lies outside the scratch folder; make that path relative")


def _run_actions(ini: Path, width: float) -> list[str]:
    parser = configparser.ConfigParser()
    parser.read(ini)
    config = segnet.load_config(ini)
    if segnet.load_config(segnet.convert_config(ini, "converted/new.yaml")) != config:
        raise ValueError("the converted config has other settings")
    own, done = _own_settings(config), ["convert-config"]
    trainer = ini if "TRAINING" in parser else _with_training(ini, parser)
    training = segnet.load_config(trainer)
    _write_scans(training)
    if own.images:
        cache = f"cache_dir={ini.parent / 'cache'}"
        segnet.train(trainer, overrides=[cache, *_smaller(training, width)])
        if trainer == ini:
            done.append("train")
        if "INFERENCE" in parser:
            segnet.infer(ini, overrides=["--inference_iter=2", "inference.overlap=0"])
            done.append("inference")
    if "EVALUATION" in parser:
        segnet.evaluate(ini, overrides=["--inference_iter=2"])
        if not (located(config.model_dir / own.save_csv_dir) / "eval_label.csv").exists():
            raise ValueError("evaluation wrote no table")
        done.append("evaluation")
    return done


def _with_training(ini: Path, parser: configparser.ConfigParser) -> Path:
    """A config for inference alone needs a model, and so a twin that trains one."""
    parser["TRAINING"] = {}
    if "label" not in parser["SEGMENTATION"]:
        parser["SEGMENTATION"]["label"] = "labels"
        parser["labels"] = {"path_to_search": "labels"}
    twin = ini.with_name("twin.ini")
    with twin.open("w") as file:
        parser.write(file)
    return twin


def _smaller(config: Config, width: float) -> list[str]:
    name, given = config.network.name, config.training.window_voxels or (_SIDE,) * 3
    patch = fitted_patch(name, {}, [min(side or _SIDE, _SIDE) for side in given])
    output = math.prod(max(side - 2 * output_margin(name), 1) for side in patch)
    batch = 1 if output > _SIDE**3 else min(config.training.batch_size or 2, 2)
    return [
        "--max_iter=2",
        "--starting_iter=0",
        f"--batch_size={batch}",
        f"training.window_voxels={list(patch)}",
        f"network.args.width={width}",
    ]


def _write_scans(config: Config) -> None:
    own = _own_settings(config)
    label_maps = own.labels if own.images else own.labels | own.inferred
    for name, search in (own.weights | own.samplers | own.images | label_maps).items():
        _write_section(config, name, search, name in label_maps)


def _write_section(config: Config, name: str, search: Search, is_labels: bool) -> None:
    is_2d = 1 in (config.training.window_voxels or ()) and config.data.spacing_mm == "file"
    folders, rows = search.path_to_search or [Path.cwd() / name], []
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    for number, subject in enumerate(_SUBJECTS):
        path = folders[number % len(folders)] / _file_name(subject, search, is_2d)
        scan, labels = _volumes(config, is_2d, number)
        array = labels if is_labels else scan
        image = sitk.GetImageFromArray(array[0] if is_2d else array)
        image.SetSpacing((1, 1) if is_2d else (1.0, 0.9, 1.3))
        sitk.WriteImage(image, path)
        rows.append(f"{subject},{path}\n")
    if search.csv_file and not search.path_to_search:
        search.csv_file.parent.mkdir(parents=True, exist_ok=True)
        search.csv_file.write_text("".join(rows))


def _file_name(subject: str, search: Search, is_2d: bool) -> str:
    words = [word for word in search.filename_contains if word not in search.filename_removefromid]
    for word, suffix in (("mhd", ".mhd"), ("nii", ".nii.gz")):
        if word in words:
            return subject + "".join(other for other in words if other != word) + suffix
    suffix = ".png" if is_2d else ".nii.gz"
    return subject + search.filename_removefromid + "".join(words) + suffix


def _volumes(config: Config, is_2d: bool, seed: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """A scan and its label map, in which each class is some blocks of its own brightness."""
    classes = config.data.num_classes or 2
    grid, depth, margin = ((1, 12, 15), 1, 0) if is_2d else ((5, 6, 6), 4, 2)
    blocks = np.arange(180).reshape(grid) * classes // 180
    labels = np.kron(blocks, np.ones((depth, 4, 4), int))
    labels = np.pad(labels, [(margin, margin), (3, 3), (2, 2)])
    scan = np.random.default_rng(seed).normal(40 + 180 * labels / classes, 5).clip(1, 255)
    if _own_settings(config).label_normalisation:  # Then the values may have gaps.
        labels = np.where(labels, labels + 3, 0)
    return scan.astype(np.uint8), labels.astype(np.uint8)
