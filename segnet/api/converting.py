"""The verb `convert-config`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from segnet.api.loading import PathLike, load_config
from segnet.config.writing import config_as_yaml
from segnet.errors import UserError
from segnet.files import make_folder, read_text, write_text

log = logging.getLogger(__name__)


def convert_config(config: PathLike, output: PathLike, overrides: Sequence[str] = ()) -> Path:
    """Write the same settings as YAML. It needs no data, and replaces no other file."""
    target = Path(output).expanduser().absolute()
    if target.suffix.lower() not in (".yaml", ".yml") or target.is_dir():
        raise UserError(f"-o {output} is no YAML file", remedy="give a name such as config.yaml.")
    settings = config_as_yaml(load_config(config, overrides), target.parent)
    text = (
        f"# Converted from {Path(config).name}. Keys with their defaults are left out.\n{settings}"
    )
    if target.exists() and read_text(target) != text:
        raise UserError(f"{target} exists", remedy="remove it, or choose another name with -o.")
    make_folder(target.parent)
    write_text(target, text)
    log.info("Wrote %s", target)
    return target
