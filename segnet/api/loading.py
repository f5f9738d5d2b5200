"""Loading a config from either of its spellings."""

import os
from collections.abc import Sequence
from pathlib import Path

from segnet.config.checking import checked
from segnet.config.draft import Draft, read_yaml
from segnet.config.schema import Config
from segnet.errors import UserError
from segnet.niftynet.ini import is_ini
from segnet.niftynet.paths import located_config
from segnet.niftynet.translation import read_ini

PathLike = str | os.PathLike[str]


def load_config(path: PathLike, overrides: Sequence[str] = ()) -> Config:
    """Read and check a YAML file, or a NiftyNet INI file.

    Each override is `section.key=value` or, for an INI file, NiftyNet's `--key=value`.
    """
    return checked(_draft(path, overrides))


def _draft(path: PathLike, overrides: Sequence[str]) -> Draft:
    file = Path(path).expanduser()
    options = [override for override in overrides if override.startswith("--")]
    if not file.is_file() and is_ini(elsewhere := located_config(file)):
        file = elsewhere
    ini = is_ini(file)
    draft = read_ini(file, options) if ini else read_yaml(file)
    for override in overrides:
        if override not in options or not ini:
            draft.override(override)
    network = draft.tree.get("network")
    if isinstance(network, dict) and "." in str(network.get("name")) and not network.get("folder"):
        network["folder"] = file.absolute().parent
    return draft


def as_config(config: Config | PathLike, overrides: Sequence[str]) -> Config:
    if not isinstance(config, Config):
        return load_config(config, overrides)
    if overrides:
        raise UserError("a loaded config cannot change", remedy="pass overrides to load_config.")
    return config


def config_for_scoring(config: Config | PathLike | None, overrides: Sequence[str]) -> Config:
    """The settings for scoring any tool's masks, which need no file and no model_dir."""
    if isinstance(config, Config):
        return as_config(config, overrides)
    draft = Draft("--set", Path.cwd()) if config is None else _draft(config, overrides)
    for override in overrides if config is None else ():
        draft.override(override)
    draft.tree.setdefault("model_dir", Path(os.devnull))
    return checked(draft)


def config_for_model(folder: PathLike, overrides: Sequence[str]) -> Config:
    """The settings of a call that has a model folder and no config file."""
    draft = Draft("--model", Path.cwd())
    for override in overrides:
        draft.override(override)
    allowed: tuple[str, ...] = ("device", "threads", "inference", "network")
    if isinstance(data := draft.tree.get("data"), dict) and set(data) == {"series"}:
        allowed += ("data",)
    if others := [key for key in draft.tree if key not in allowed]:
        raise UserError(
            f"--set {others[0]}: with --model, the settings are device, threads, inference, "
            "network and data.series",
            remedy="leave it out; preparation and classes always come from the model.",
        )
    draft.put(("model_dir",), Path(folder), "--model")
    return checked(draft)
