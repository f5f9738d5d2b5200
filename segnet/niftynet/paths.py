"""Relative paths as NiftyNet finds them: in the working directory, then in its home folder."""

import configparser
import os
from pathlib import Path

from segnet.errors import UserError
from segnet.runtime.files import read_text


def home() -> Path:
    settings = Path(os.environ.get("niftynet_config_home", "~/.niftynet"))  # noqa: SIM112
    file = settings.expanduser() / "config.ini"
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(file) if file.is_file() else "")
    except configparser.Error as error:
        raise UserError(f"{file} is not valid INI", remedy="correct or remove it.") from error
    return Path(parser.get("global", "home", fallback="~/niftynet")).expanduser()


def located(written: str | Path, *between: Path) -> Path:
    """The first place that exists, or else the one in the working directory."""
    path = Path(os.path.expanduser(str(written).replace("\\", "/")))  # noqa: PTH111  Never raises.
    if not os.path.exists(path):  # noqa: PTH110  Nor does this.
        path = next((f / path for f in (*between, home()) if os.path.exists(f / path)), path)  # noqa: PTH110
    return path.resolve() if ".." in path.parts else path.absolute()


def located_config(path: Path) -> Path:
    """The name of an example stands for its config."""
    example = home() / "examples" / path.name / f"{path.name}_config.ini"
    return next((place for place in (located(path), example) if place.is_file()), path)


def folder_of_module(dotted_class: str) -> Path | None:
    """The one of NiftyNet's two folders for users' code that holds the class, if either does."""
    top = dotted_class.partition(".")[0]
    folders = (home(), home() / "extensions")
    return next((f for f in folders if (f / top).is_dir() or (f / f"{top}.py").is_file()), None)
