"""The public functions: their signatures, and checks of their arguments. docs/python.md has more.

Each imports its pipeline only after these checks, since torch takes seconds.
"""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from segnet.config.schema import Config
from segnet.errors import UserError
from segnet.pipeline.loading import (
    open_project,
    read_config,
    settings_for_model,
    settings_for_scoring,
)
from segnet.results import Masks, Segmentation
from segnet.text import did_you_mean, join_some

if TYPE_CHECKING:
    import SimpleITK as sitk

    from segnet.inference.predictor import Ensemble
    from segnet.pipeline.card import Card

PathLike: TypeAlias = str | os.PathLike[str]
Scan: TypeAlias = "PathLike | sitk.Image"
_SUBSETS = ("test", "validation", "all")


def load_config(path: PathLike, overrides: Sequence[str] = ()) -> Config:
    """Read and check a YAML file, or a NiftyNet INI file.

    Each override is `section.key=value` or, for an INI file, NiftyNet's `--key=value`.
    """
    return read_config(Path(path).expanduser(), overrides)


def init(
    folder: PathLike,
    output: PathLike = "config.yaml",
    *,
    images: str | Sequence[str] = (),
    labels: str | Sequence[str] = (),
    series: str | None = None,
    classes: str | Sequence[str] = (),
) -> Path:
    """Look at a folder of scans and label maps, write a config for it, and return its path.

    Where several answers are possible, the error lists the `images`, `labels` or `series` that
    pick each. `classes` are the structures to keep.
    """
    root, config = _absolute(folder).resolve(), _absolute(output)
    if not root.is_dir():
        raise UserError(f"{root} is no folder", remedy="give the folder that holds the scans.")
    if config.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"-o takes a YAML file's name, and not {output}", remedy="write -o my.yaml")
    from segnet.discovery.picks import Picks
    from segnet.pipeline import write_config

    write_config.init(root, config, str(output), Picks.of(root, images, labels, series, classes))
    return config


def convert_config(config: PathLike, output: PathLike, overrides: Sequence[str] = ()) -> Path:
    """Write the same settings as YAML. It needs no data, and replaces no other file."""
    target = _absolute(output)
    if target.suffix.lower() not in (".yaml", ".yml") or target.is_dir():
        raise UserError(f"-o {output} is no YAML file", remedy="give a name such as config.yaml.")
    from segnet.pipeline import write_config

    write_config.convert(load_config(config, overrides), Path(config).name, target)
    return target


def check(
    config: Config | PathLike | None = None,
    *,
    model: PathLike | None = None,
    report: bool | PathLike = False,
    overrides: Sequence[str] = (),
) -> str:
    """Do all that `train` does before its first step, and return the plan as YAML.

    Only the cache is written, and on request a report, which holds pictures of patients: True puts
    it into the model folder. For a `model`, return its card.
    """
    if config is None and model is not None and not report:
        settings_for_model(overrides)  # A mistake in them is refused, though none matters here.
        from segnet.pipeline.models import describe

        return describe(_absolute(model))
    if config is None or model is not None:
        raise UserError(
            "check takes either a config or a model",
            remedy="run net_segment check -c CONFIG, or net_segment check --model DIR.",
        )
    if not isinstance(report, bool) and Path(report).suffix.lower() != ".html":
        raise UserError(f"the report cannot be {report}", remedy="give a name that ends in .html.")
    project = open_project(_loaded(config, overrides)).runs[0]
    from segnet.pipeline import train

    with project.in_own_terms():
        return train.check(project, report if isinstance(report, bool) else _absolute(report))


def train(
    config: Config | PathLike,
    *,
    restart: bool = False,
    add_cases: bool = False,
    overrides: Sequence[str] = (),
    started: float | None = None,
) -> Path:
    """Start or resume a run, or each fold of a cross-validation, and return the model folder.

    `restart` sets an old run aside. `add_cases` does so if the cases have changed, and starts from
    its model. A time budget counts from `started`, a reading of `time.monotonic()`, or else from
    this call.
    """
    started = time.monotonic() if started is None else started
    if restart and add_cases:
        raise UserError(
            "--restart starts from nothing, and --add-cases from the run's model",
            remedy="give one of the two.",
        )
    loaded = _loaded(config, overrides)
    from segnet.pipeline import runs

    return runs.train(loaded, restart, started, add_cases=add_cases)


def infer(
    config: Config | PathLike | None = None,
    *,
    cases: str | None = None,
    model: PathLike | Sequence[PathLike] | None = None,
    inputs: PathLike | Sequence[PathLike] = (),
    images: str | Sequence[str] = (),
    output: PathLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    keep_going: bool = False,
    overrides: Sequence[str] = (),
) -> Masks:
    """Write a mask for each case of a config, or for any scans with a model folder.

    The arguments are those of `net_segment infer`; several models make an ensemble.
    Returns the masks' paths by case. What is doubtful about a scan comes as a `ScanWarning`.
    Scans that failed raise one error at the end; with `keep_going`, they are the result's `failed`.
    """
    from segnet.io.formats import is_scan, named_format
    from segnet.pipeline.infer import infer_project, infer_scans
    from segnet.runtime.distributed import together

    with together():
        suffix = named_format(format) if format else None
        folder = None if output is None else _absolute(output)
        if folder and is_scan(folder):
            raise UserError(
                f"-o takes a folder, and {folder.name} is a file's name",
                remedy="name a folder, and choose the masks' format with --format.",
            )
        if config is not None and not model and not inputs and not images:
            project = open_project(_loaded(config, overrides))
            with project.in_own_terms():
                return infer_project(
                    project, _subset(cases), folder, suffix, overwrite, keep_going=keep_going
                )
        if config is not None or not model or folder is None or cases:
            raise UserError(
                "infer takes either a config, or a model with scans and an output folder",
                details=[
                    "net_segment infer -c CONFIG [--cases test|validation|all]",
                    "net_segment infer --model DIR SCAN... -o OUT_DIR",
                    "net_segment infer --model DIR --images PATTERN -o OUT_DIR",
                ],
                remedy="call it in one of these ways.",
            )
        scans = [Path(path).expanduser() for path in _several(inputs)]
        patterns = [images] if isinstance(images, str) else images
        settings = settings_for_model(overrides)
        return infer_scans(
            _models(model), settings, scans, patterns, folder, suffix, overwrite, keep_going
        )


def evaluate(
    config: Config | PathLike | None = None,
    *,
    cases: str | None = None,
    predictions: PathLike | None = None,
    labels: PathLike | None = None,
    images: PathLike | None = None,
    compare: PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None = None,
    name: str | None = None,
    by: str | Sequence[str] = (),
    output: PathLike | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Score a config's model or any tool's masks, and write tables, figures and report.html.

    The arguments are those of `net_segment evaluate`; `compare` may also map names to paths.
    Returns what summary.json holds. The report and the overlays hold pictures of patients.
    """
    from segnet.evaluation.names import Source
    from segnet.pipeline import evaluate

    masks, references, scans, folder = (
        None if path is None else _absolute(path) for path in (predictions, labels, images, output)
    )
    if isinstance(compare, Mapping):
        others = [Source(_absolute(path), str(own)) for own, path in compare.items()]
    else:
        others = [Source.parse(own) for own in _several(compare or ())]
    request = evaluate.Request(name, others, [by] if isinstance(by, str) else by)
    if config is not None and not references and not scans and (folder or not masks):
        project, subset = open_project(_loaded(config, overrides)), _subset(cases)
        with project.in_own_terms():
            if masks and folder:
                return evaluate.evaluate_against_project(project, subset, masks, folder, request)[1]
            return evaluate.evaluate_project(project, subset, folder, request)[1]
    if not masks or not references or not folder or cases:
        raise UserError(
            "evaluate takes either a config, or predictions with labels and an output folder",
            details=[
                "net_segment evaluate -c CONFIG [--cases test|validation|all]",
                "net_segment evaluate -c CONFIG --predictions DIR -o OUT_DIR",
                "net_segment evaluate --predictions DIR --labels PATTERN -o OUT_DIR",
            ],
            remedy="call it in one of these ways.",
        )
    settings = (
        _loaded(config, overrides)
        if isinstance(config, Config)
        else settings_for_scoring(None if config is None else Path(config).expanduser(), overrides)
    )
    return evaluate.evaluate_patterns(settings, masks, references, scans, folder, request)[1]


def export(
    model: PathLike, output: PathLike, *, overwrite: bool = False, overrides: Sequence[str] = ()
) -> Path:
    """Write a model as a .zip to hand on, or as .onnx for other runtimes, and return the path.

    Overrides of `inference` become the exported model's defaults, and those of `card` its card's.
    """
    settings, path = settings_for_model(overrides, exports=True), _absolute(output)
    if path.suffix.lower() not in (".zip", ".onnx") or path.is_dir():
        raise UserError(
            f"-o takes the name of a file that ends in .zip or .onnx, and {path} is none",
            remedy="give model.zip to hand the model on, or model.onnx for other runtimes.",
        )
    if settings.inference.checkpoint is not None or settings.inference.probabilities:
        raise UserError(
            "inference.checkpoint and inference.probabilities belong to a call of infer",
            remedy="leave them out; export takes the finished model.",
        )
    from segnet.pipeline import export

    export.export(_absolute(model), path, settings, overwrite)
    return path


class Model:
    """Made by `Model.load`."""

    def __init__(self, ensemble: "Ensemble", card: "Card") -> None:
        self._ensemble, self.card = ensemble, card

    @property
    def classes(self) -> dict[str, int]:
        """Each class's label value, by its name. The background comes first."""
        return dict(self.card.classes)

    @classmethod
    def load(cls, folder: PathLike | Sequence[PathLike], overrides: Sequence[str] = ()) -> "Model":
        """Several folders make an ensemble.

        Overrides are those of `--set`, such as `device=cpu` or `inference.mirror=true`.
        """
        from segnet.pipeline.models import card_of, open_ensemble

        settings = settings_for_model(overrides)
        if settings.inference.probabilities:
            raise UserError(
                "inference.probabilities has no effect on a Model, which writes no file",
                remedy="leave it out, and call model.segment(image, probabilities=True).",
            )
        ensemble = open_ensemble(paths := _models(folder), settings)
        return cls(ensemble, card_of(ensemble, paths))

    def predict(self, image: "Scan | Mapping[str, Scan]") -> "sitk.Image":
        """The mask of a scan, or of one scan per channel, on the scan's own grid.

        What is doubtful comes as a `ScanWarning`. Several threads may call it at once.
        """
        return self.segment(image).mask

    def segment(
        self, image: "Scan | Mapping[str, Scan]", *, probabilities: bool = False
    ) -> Segmentation:
        """As `predict`, with the mask's confidence and notes, and on request the probabilities."""
        from segnet.pipeline.predict import predict

        first = next(iter(self._ensemble.plan.channels))
        given = image if isinstance(image, Mapping) else {first: image}
        scans = {channel: _scan(own) for channel, own in given.items()}
        name = image if isinstance(image, str | os.PathLike) else "the scan"
        return predict(self._ensemble, scans, name, probabilities)


def _absolute(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def _several(paths: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _models(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    if not _several(paths):
        raise UserError("no model is named", remedy="give a model's folder, or several.")
    return [_absolute(path) for path in _several(paths)]


def _loaded(config: Config | PathLike, overrides: Sequence[str]) -> Config:
    if not isinstance(config, Config):
        return load_config(config, overrides)
    if overrides:
        raise UserError("a loaded config cannot change", remedy="pass overrides to load_config.")
    return config


def _subset(cases: str | None) -> str | None:
    if cases not in (None, *_SUBSETS):
        raise UserError(
            f"--cases is one of {join_some(_SUBSETS)}.{did_you_mean(str(cases), _SUBSETS)}"
        )
    return cases


def _scan(scan: Scan) -> "Path | sitk.Image":
    import SimpleITK as sitk

    if isinstance(scan, sitk.Image):
        return scan
    if not isinstance(scan, str | os.PathLike):
        raise UserError(
            f"a scan is a path or a SimpleITK image, and this is a {type(scan).__name__}",
            remedy="make an array an image with SimpleITK.GetImageFromArray, and set its spacing "
            "and direction.",
        )
    return Path(scan).expanduser()
