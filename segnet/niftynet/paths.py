"""Relative paths as NiftyNet finds them: in the working directory, then in its home folder."""

import configparser
import os
from pathlib import Path

from segnet.files import read_text


def home() -> Path:
    settings = Path(os.environ.get("niftynet_config_home", "~/.niftynet"))  # noqa: SIM112
    file = settings.expanduser() / "config.ini"
    parser = configparser.ConfigParser()
    parser.read_string(read_text(file) if file.is_file() else "")
    return Path(parser.get("global", "home", fallback="~/niftynet")).expanduser()


def located(written: str | Path) -> Path:
    """The first place that exists, or else the one in the working directory."""
    path = Path(str(written).replace("\\", "/")).expanduser()
    if not path.exists() and (home() / path).exists():
        return home() / path
    return path.absolute()
