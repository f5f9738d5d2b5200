"""Loading a config from either of its spellings, and the project that it stands for."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from segnet.config.draft import Draft, read_yaml
from segnet.config.schema import Config, Settings
from segnet.config.validation import validated
from segnet.errors import UserError
from segnet.niftynet.ini import is_ini
from segnet.niftynet.paths import located_config
from segnet.niftynet.translation import read_ini
from segnet.stored.reviewed import DEFAULT_NAME

if TYPE_CHECKING:
    from segnet.project import Project


def read_config(path: Path, overrides: Sequence[str]) -> Config:
    return validated(_draft(path, overrides), Config)


def open_project(config: Config) -> "Project":
    """The one place that chooses NiftyNet's conventions over segnet's own."""
    from segnet.niftynet.project import NiftyNetProject  # These need torch, and a config does not.
    from segnet.project import Project

    return (NiftyNetProject if config.niftynet else Project).open(config)


def settings_for_scoring(path: Path | None, overrides: Sequence[str]) -> Settings:
    """For scoring any tool's masks, which needs no config file and no model_dir."""
    return validated(_draft(path, overrides) if path else _of_call("--set", overrides), Settings)


def settings_for_model(overrides: Sequence[str], exports: bool = False) -> Settings:
    """Of a call that has a model and no config file."""
    draft = _of_call("--model", overrides)
    allowed: tuple[str, ...] = ("device", "threads", "inference", "network")
    if isinstance(data := draft.tree.get("data"), dict) and set(data) <= {
        "series",
        "allow_unusual",
        "colours",
        "codes",
    }:
        allowed += ("data",)
    if exports:
        allowed += ("card",)
    if others := [key for key in draft.tree if key not in allowed]:
        raise UserError(
            f"--set {others[0]}: with --model, the settings are device, threads, inference, "
            "network, data.series, data.allow_unusual, data.colours and data.codes; in export also "
            "card",
            remedy="leave it out; preprocessing and classes always come from the model.",
        )
    return validated(draft, Settings)


def _of_call(source: str, overrides: Sequence[str]) -> Draft:
    draft = Draft(source, Path.cwd())
    _apply(overrides, draft)
    return draft


def _apply(overrides: Sequence[str], draft: Draft) -> None:
    for override in overrides:
        if override.startswith("--"):
            raise UserError(
                f"unknown option {override.partition('=')[0].strip()}",
                remedy="see --help. Set a key with --set section.key=value; NiftyNet's "
                "--key value goes with INI files only.",
            )
        draft.override(override)


def _draft(file: Path, overrides: Sequence[str]) -> Draft:
    if not file.is_file() and is_ini(elsewhere := located_config(file)):
        file = elsewhere
    if is_ini(file):
        draft = read_ini(file, [own for own in overrides if own.startswith("--")])
        _apply([own for own in overrides if not own.startswith("--")], draft)
    else:
        draft = read_yaml(file)
        _apply(overrides, draft)
        data, beside = draft.tree.get("data"), draft.folder / DEFAULT_NAME
        if isinstance(data, dict) and data.get("reviewed") is None and beside.is_dir():
            data["reviewed"] = beside
    network = draft.tree.get("network")
    if isinstance(network, dict) and "." in str(network.get("name")) and not network.get("folder"):
        network["folder"] = file.absolute().parent
    return draft
