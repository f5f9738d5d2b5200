"""From an INI file to a draft of native settings.

NiftyNet's defaults are written out, so that the planner adds nothing to such a run.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from segnet.config.checking import warn_about_interpolation
from segnet.config.draft import Draft
from segnet.config.values import AXES
from segnet.errors import did_you_mean
from segnet.niftynet import values as v
from segnet.niftynet.ini import IniFile
from segnet.niftynet.keys import SECTIONS
from segnet.niftynet.paths import located

log = logging.getLogger(__name__)

_NETWORKS = {"dense_vnet": "niftynet_dense_vnet"}
_LOSSES = {"Dice": "niftynet_dice"}
_OPTIMISERS = {"adam": "adam", "nesterov": "sgd"}
_SAMPLERS = {name: name for name in ("uniform", "balanced", "resize")}


def read_ini(path: Path, options: Sequence[str]) -> Draft:
    """`options` are NiftyNet's own overrides, each as `--key=value`."""
    ini = IniFile(path, options)
    work = _Translation(ini, Draft(str(path), Path.cwd()))
    images, labels = _inputs(work, "image"), _inputs(work, "label")
    if not images:
        ini.refuse("SEGMENTATION", "image", "no input section is named", "name the scans' section.")
    _system(work)
    _grid(work, images, labels)
    _network(work, labels)
    _normalisation(work)
    _training(work)
    _augmentation(work)
    ini.finish()
    _interpolation(ini, images, labels)
    return work.draft


class _Translation:
    def __init__(self, ini: IniFile, draft: Draft) -> None:
        self.ini, self.draft = ini, draft

    def put(self, native: str, value: object, section: str, key: str) -> None:
        self.draft.put(tuple(native.split(".")), value, f"{self.ini.origin(section, key)} ({key})")

    def copy(
        self, native: str, section: str, key: str, parse: Callable[[str], object], default: object
    ) -> None:
        self.put(native, self.ini.get(section, key, parse, default), section, key)


def _one_of(table: Mapping[str, str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in table:
            raise ValueError(f"segnet supports {', '.join(table)}.{did_you_mean(text, table)}")
        return table[text]

    return parse


def _inputs(work: _Translation, role: str) -> list[str]:
    ini, found = work.ini, []
    names: list[str] = ini.get("SEGMENTATION", role, v.words, [])
    for name in names:
        if name in ini.sections and name not in SECTIONS:
            found.append(name)
        elif role == "image" or "TRAINING" in ini.sections:  # Inference reads no labels.
            hint = did_you_mean(name, ini.sections)
            ini.refuse("SEGMENTATION", role, f"there is no section [{name}].{hint}", "add it.")
    for name in found:
        native = f"niftynet.{role}s.{name}"
        folders = [part.strip() for part in ini.get(name, "path_to_search", str, "").split(",")]
        if not any(folders):
            ini.refuse(name, "path_to_search", "no folder is given", "name the scans' folder.")
        paths = [str(located(folder)) for folder in folders if folder]
        work.put(f"{native}.path_to_search", paths, name, "path_to_search")
        for key in ("filename_contains", "filename_not_contains"):
            work.copy(f"{native}.{key}", name, key, v.words, [])
        work.copy(f"{native}.filename_removefromid", name, "filename_removefromid", v.regex, "")
    return found


def _system(work: _Translation) -> None:
    ini = work.ini
    beside = ini.path.absolute().parent / "model"
    work.copy("model_dir", "SYSTEM", "model_dir", lambda text: located(text or beside), beside)
    gpus = ini.get("SYSTEM", "num_gpus", v.integer, 1)
    if gpus > 1:
        work.put("niftynet.num_gpus", gpus, "SYSTEM", "num_gpus")
    work.put("device", "auto" if gpus else "cpu", "SYSTEM", "num_gpus")
    for section, key in (
        ("SYSTEM", "dataset_split_file"),
        ("NETWORK", "histogram_ref_file"),
        ("INFERENCE", "save_seg_dir"),
        ("INFERENCE", "output_postfix"),
    ):
        work.copy(f"niftynet.{key}", section, key, str, None)
    work.put("inference.largest_component", False, "INFERENCE", "")


def _grid(work: _Translation, images: Sequence[str], labels: Sequence[str]) -> None:
    ini = work.ini
    if not images:
        return
    keys: dict[str, tuple[str, Callable[[str], object], object]] = {
        "axcodes": ("data.orientation", lambda text: "".join(v.words(text)) or "file", "file"),
        "pixdim": ("data.spacing_mm", lambda text: v.numbers(text) or "file", "file"),
        "spatial_window_size": ("training.window_voxels", v.window, None),
    }
    for key, (native, parse, default) in keys.items():
        value = ini.get(images[-1], key, parse, default)
        work.put(native, value, images[-1], key)
        for other in (*images[:-1], *labels):
            if ini.get(other, key, parse, value) != value:
                ini.refuse(
                    other, key, f"it differs from [{images[-1]}]", "give all the same value."
                )


def _network(work: _Translation, labels: Sequence[str]) -> None:
    ini = work.ini
    if "name" not in ini.sections.get("NETWORK", {}):
        ini.refuse("NETWORK", "name", "it is missing", "name a network, such as dense_vnet.")
    named = _one_of(_NETWORKS)
    work.copy("network.name", "NETWORK", "name", lambda t: t if "." in t else named(t), None)
    work.copy("training.batch_size", "NETWORK", "batch_size", v.integer, 2)
    sampling = ini.get("NETWORK", "window_sampling", _one_of(_SAMPLERS), "uniform")
    work.put("training.sampling", sampling, "NETWORK", "window_sampling")
    if sampling == "balanced" and ini.get("SEGMENTATION", "sampler", v.words, labels) != labels:
        ini.refuse("SEGMENTATION", "sampler", "segnet balances windows by the label map only")
    classes = ini.get("SEGMENTATION", "num_classes", v.integer, None)
    work.put("data.num_classes", classes, "SEGMENTATION", "num_classes")
    renumbered = ini.get("SEGMENTATION", "label_normalisation", v.boolean, False)
    if classes and classes > 1 and not renumbered:
        values = {str(value): value for value in range(1, classes)}
        work.put("data.classes", values, "SEGMENTATION", "num_classes")


def _normalisation(work: _Translation) -> None:
    ini, native = work.ini, "data.normalisation"
    work.copy(f"{native}.whiten", "NETWORK", "whitening", v.boolean, False)
    has_file = ini.get("NETWORK", "histogram_ref_file", bool, True)
    if ini.get("NETWORK", "normalisation", v.boolean, False) and has_file:
        work.copy(f"{native}.histogram.landmarks", "NETWORK", "norm_type", str, "percentile")
        work.copy(f"{native}.histogram.cutoff", "NETWORK", "cutoff", v.numbers, [0.01, 0.99])
    if ini.get("NETWORK", "normalise_foreground_only", v.boolean, False):
        work.copy(f"{native}.foreground", "NETWORK", "foreground_type", str, "otsu_plus")
        work.copy(
            f"{native}.combine_foregrounds", "NETWORK", "multimod_foreground_type", str, "and"
        )


def _training(work: _Translation) -> None:
    ini, section = work.ini, "TRAINING"
    work.copy("training.optimizer.name", section, "optimiser", _one_of(_OPTIMISERS), "adam")
    work.copy("training.optimizer.learning_rate", section, "lr", v.number, 0.01)
    work.put("training.schedule", "constant", section, "lr")
    work.copy("training.loss", section, "loss_type", _one_of(_LOSSES), "niftynet_dice")
    work.copy("training.steps", section, "max_iter", v.integer, 10000)
    work.copy("training.save_every", section, "save_every_n", lambda t: max(v.integer(t), 0), 500)
    kept = max(ini.get(section, "max_checkpoints", v.integer, 100), 2)
    work.put("training.keep_checkpoints", kept, section, "max_checkpoints")
    work.copy("data.validation", section, "exclude_fraction_for_validation", v.number, 0)
    start = ini.get(section, "starting_iter", v.integer, 0)
    if start > 0:
        why = "segnet resumes from the newest checkpoint only"
        ini.refuse(section, "starting_iter", why, "set it to -1.")
    work.put("niftynet.must_resume", start < 0, section, "starting_iter")


def _augmentation(work: _Translation) -> None:
    def factors(text: str) -> object:
        return [1 + percent / 100 for percent in v.numbers(text)] or {}

    def axes(text: str) -> object:
        if max(v.integers(text), default=0) > 2:
            raise ValueError("expected axes from 0 to 2, or -1 for none")
        return [AXES[number] for number in v.integers(text) if number >= 0]

    native, section = "augmentation", "TRAINING"
    work.copy(f"{native}.rotation", section, "rotation_angle", lambda t: v.numbers(t) or {}, {})
    work.copy(f"{native}.scaling", section, "scaling_percentage", factors, {})
    work.copy(f"{native}.scale_axes_together", section, "isotropic_scaling", v.boolean, False)
    work.copy(f"{native}.flip", section, "random_flipping_axes", axes, [])
    for key, value in {
        "probability": 1,
        "intensity_scale": [1, 1],
        "intensity_shift": [0, 0],
    }.items():
        work.put(f"{native}.{key}", value, section, "")


def _interpolation(ini: IniFile, images: Sequence[str], labels: Sequence[str]) -> None:
    """Says where the file's orders are not followed. No setting comes from them."""
    for section, key in [
        *((s, "interp_order") for s in labels),
        ("INFERENCE", "output_interp_order"),
    ]:
        if (order := ini.sections.get(section, {}).get(key, "0")) != "0":
            warn_about_interpolation(ini.origin(section, key), key, order)
    for section in images:
        if (order := ini.sections[section].get("interp_order", "1")) != "1":
            log.info("[%s] is interpolated linearly, in place of order %s", section, order)
