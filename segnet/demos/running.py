"""The verb `demo`. It writes an ordinary config, and then does what a user would do."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from segnet.api import PathLike, infer, load_config, train
from segnet.config.values import parse_duration
from segnet.demos import phantom, promise12
from segnet.errors import UserError
from segnet.evaluation.findings import ranked_cases
from segnet.pipeline.evaluate import evaluate_project
from segnet.pipeline.loading import open_project
from segnet.runtime.files import make_folder, read_text, write_text
from segnet.text import did_you_mean

log = logging.getLogger(__name__)

_TIMES = {"phantom": "60s", "promise12": "5m"}
_HEADER = "# Written anew by each `net_segment demo`. To change it, make a copy.\n"


def demo(
    name: str = "phantom",
    *,
    data: PathLike | None = None,
    time: str | None = None,
    output: PathLike | None = None,
    restart: bool = False,
    overrides: Sequence[str] = (),
) -> dict[str, float]:
    """Get scans, train, segment held-out cases, and report. Returns the Dice of each of these.

    `time` is the budget of the training, such as `90s`; getting and scoring the scans are extra.
    """
    if name not in _TIMES:
        hint = did_you_mean(name.lower(), _TIMES)
        raise UserError(f"there is no demo '{name}'.{hint}", remedy="choose phantom or promise12.")
    time = time or _TIMES[name]
    try:
        parse_duration(time)
    except ValueError as error:
        raise UserError(f"--time cannot be '{time}': {error}") from None
    folder = Path(output or f"runs/demo-{name}").expanduser().absolute()
    path = folder / "config.yaml"
    if path.exists() and not read_text(path).startswith(_HEADER.strip()):
        raise UserError(f"{path} is not the demo's own", remedy="choose another folder with -o.")
    make_folder(folder)
    scans = _phantoms(folder, data) if name == "phantom" else _promise12(data)
    settings = {"model_dir": "model", "data": scans, "training": {"time": time}}
    settings |= {"evaluation": {"promise12": True}} if name == "promise12" else {}
    write_text(path, _HEADER + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    config = load_config(path, overrides)
    train(config, restart=restart)
    infer(config)
    results, _ = evaluate_project(open_project(config))
    held_out = {row.case for row in results.rows if row.subset == "held_out"}
    if name == "phantom":
        log.info("These scans are synthetic: their Dice says nothing about real ones.")
    else:
        log.info("This is not the challenge's official score. Cite %s", promise12.CITATION)
    log.info("To do the same with your own scans, start from %s", path)
    return {case: dice for case, dice in sorted(ranked_cases(results)) if case in held_out}


def _phantoms(folder: Path, data: PathLike | None) -> dict[str, Any]:
    if data is not None:
        raise UserError(
            "the phantom demo makes its own scans, and takes no --data",
            remedy="run net_segment demo promise12 --data DIR, or write a config for your scans.",
        )
    log.info("Making 24 synthetic, prostate-like scans in %s", folder)
    phantom.write_phantoms(folder / "scans", range(20))
    phantom.write_phantoms(folder / "test", range(20, 24))
    return _patterns(Path("scans")) | {"classes": {"prostate": 1}, "test": _patterns(Path("test"))}


def _promise12(data: PathLike | None) -> dict[str, Any]:
    root = Path("data/PROMISE12" if data is None else data).expanduser().absolute()
    if data is None:
        promise12.download(root)
    folders = promise12.find_folders(root)
    # The challenge compares its label maps with the scans voxel by voxel.
    scans = _patterns(folders.training) | {"classes": {"prostate": 1}, "trust_headers": False}
    if folders.test:
        scans |= {"validation": 0.1, "test": _patterns(folders.test)}
    return scans


def _patterns(folder: Path) -> dict[str, Any]:
    return {
        "images": (folder / "{case}.mhd").as_posix(),
        "labels": (folder / "{case}_segmentation.mhd").as_posix(),
    }
