"""From an INI file to a draft of native settings.

NiftyNet's defaults are written out, so that the planner adds nothing to such a run.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from segnet.config.draft import Draft
from segnet.config.validation import NEAREST_NEIGHBOUR
from segnet.niftynet import metrics
from segnet.niftynet import values as v
from segnet.niftynet.ini import IniFile
from segnet.niftynet.inputs import translate_inputs
from segnet.niftynet.learning import translate_network, translate_training
from segnet.niftynet.paths import located
from segnet.niftynet.translator import Translator

_SAMPLERS = ("uniform", "weighted", "balanced", "resize")
_SUBSETS = ("training", "validation", "inference", "all")


def read_ini(path: Path, options: Sequence[str]) -> Draft:
    """`options` are NiftyNet's own overrides, each as `--key=value`."""
    ini = IniFile(path, options)
    network = Translator(ini, Draft(str(path), Path.cwd()), "NETWORK")
    segmentation = network.of("SEGMENTATION")
    sampling = network.get("window_sampling", v.one_of(_SAMPLERS), "uniform")
    network.put("training.sampling", sampling, "window_sampling")
    _system(network.of("SYSTEM"))
    translate_inputs(segmentation, sampling)
    segmentation.copy("data.num_classes", "num_classes", v.integer)
    segmentation.copy("niftynet.label_normalisation", "label_normalisation", v.boolean, False)
    name = translate_network(network)
    _padding(network, name)
    _normalisation(network)
    if "TRAINING" in ini.sections:
        translate_training(network.of("TRAINING"), name)
    else:
        network.put("niftynet.trains", False)
    _inference(network.of("INFERENCE"), sampling)
    _evaluation(network.of("EVALUATION"))
    ini.finish()
    return network.draft


def _system(work: Translator) -> None:
    model_dir = located(work.get("model_dir", str, "") or work.ini.path.absolute().parent / "model")
    work.put("model_dir", model_dir.parent if model_dir.is_file() else model_dir, "model_dir")
    gpus = work.get("num_gpus", v.integer, 1)
    work.put("device", "auto" if gpus > 0 else "cpu", "num_gpus")
    work.put("niftynet.num_gpus", max(gpus, 1), "num_gpus")
    cards = work.get("cuda_devices", lambda text: text.strip("\"'").replace(" ", ""), "")
    work.put("niftynet.cuda_devices", cards if re.search(r"\d", cards) else None, "cuda_devices")
    work.copy("niftynet.dataset_split_file", "dataset_split_file", v.path)


def _padding(work: Translator, network: str) -> None:
    for native, key in (
        ("up_to_voxels", "volume_padding_to_size"),
        ("voxels", "volume_padding_size"),
    ):
        if any(sides := work.get(key, v.triple, [0])):
            work.put(f"data.padding.{native}", [max(side, 0) for side in sides], key)
            work.copy("data.padding.mode", "volume_padding_mode", str, "minimum")
            return
    if network in ("niftynet_unet_2d", "niftynet_deepmedic"):  # The planner would pad for these.
        work.put("data.padding", {})


def _normalisation(work: Translator) -> None:
    native = "data.normalisation"
    whitens = work.get("whitening", v.boolean, False)
    work.put(f"{native}.whiten", whitens, "whitening")
    work.copy("niftynet.histogram_ref_file", "histogram_ref_file", v.path)
    standardises = work.get("normalisation", v.boolean, False)
    if standardises and not work.get("histogram_ref_file", bool, True):
        work.note("normalisation", "has no effect, since histogram_ref_file is empty")
        standardises = False
    if standardises:
        landmarks = work.get("norm_type", str, "percentile")
        work.put(f"{native}.histogram.landmarks", landmarks, "norm_type")
        work.put(f"{native}.histogram.cutoff", _cutoff(work, landmarks), "cutoff")
    if (whitens or standardises) and work.get("normalise_foreground_only", v.boolean, False):
        work.copy(f"{native}.foreground", "foreground_type", str, "otsu_plus")
        ways = v.one_of({"and": "and", "or": "or", "multi": "separate"})
        work.copy(f"{native}.combine_foregrounds", "multimod_foreground_type", ways, "and")


def _cutoff(work: Translator, landmarks: str) -> list[float]:
    """NiftyNet widens it for mapping only, which gives a reference that is not monotonic."""
    usual = [0.01, 0.99]
    given = work.get("cutoff", lambda text: sorted(v.numbers(text) or usual), usual)
    low, high = (0.24, 0.76) if landmarks == "quartile" else (0.09, 0.91)
    widened = [min(given[0], low), max(given[-1], high)] if len(given) == 2 else given
    if widened != given:
        work.note("cutoff", f"is widened to {tuple(widened)}, to lie outside the other landmarks")
    return widened


def _inference(work: Translator, sampling: str) -> None:
    work.put("inference.largest_component", False)
    work.put("inference.fill_holes", False)
    work.put("data.modality", "mr")
    work.of("SEGMENTATION").copy("inference.probabilities", "output_prob", v.boolean, False)
    if sampling != "resize":
        work.copy("inference.window_voxels", "spatial_window_size", v.window_voxels)
    step = work.get("inference_iter", v.integer, -1)
    work.put("inference.checkpoint", "newest" if step < 0 else step, "inference_iter")
    work.copy("niftynet.save_seg_dir", "save_seg_dir", v.path)
    work.copy("niftynet.output_postfix", "output_postfix", str)
    if (subset := work.get("dataset_to_infer", str.lower, "")) in _SUBSETS:
        work.put("niftynet.dataset_to_infer", subset, "dataset_to_infer")
    elif subset:
        work.warn("dataset_to_infer", f"is ignored, as it is none of {', '.join(_SUBSETS)}")
    if work.get("output_interp_order", v.integer, 0):
        if work.of("SEGMENTATION").get("output_prob", v.boolean, False):
            work.ini.replaced("output_interp_order", "linear interpolation")
        else:
            work.warn("output_interp_order", f"is {NEAREST_NEIGHBOUR}")


def _evaluation(work: Translator) -> None:
    def names(text: str) -> object:
        if metrics.WITHOUT_OUTPUT in v.words(text):
            work.note("evaluations", f"gives no column for {metrics.WITHOUT_OUTPUT}")
        return metrics.columns(v.words(text)) if text else None

    def background(text: str) -> bool:
        if "cc" in v.words(text):
            raise ValueError("segnet does not score connected components (cc); use foreground")
        return "label" in [v.one_of(("foreground", "label"))(unit) for unit in v.words(text)]

    work.copy("niftynet.evaluations", "evaluations", names)
    work.copy("niftynet.save_csv_dir", "save_csv_dir", v.path)
    work.of("SEGMENTATION").copy("niftynet.scores_background", "evaluation_units", background)
