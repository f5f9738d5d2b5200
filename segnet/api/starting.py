"""The verb `init`."""

import logging
import shlex
from pathlib import Path

from segnet.api.loading import PathLike
from segnet.errors import UserError
from segnet.files import make_folder, write_text
from segnet.layouts.drafting import drafted
from segnet.layouts.listing import scans_in
from segnet.layouts.recognising import recognise
from segnet.volumes.reading import check_name

log = logging.getLogger(__name__)


def init(folder: PathLike, output: PathLike = "config.yaml") -> Path:
    """Look at a folder of scans and label maps, write a config for it, and return its path."""
    root, config = Path(folder).expanduser().resolve(), Path(output).expanduser().absolute()
    if not root.is_dir():
        raise UserError(f"{root} is no folder", remedy="give the folder that holds the scans.")
    if config.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"-o takes a YAML file's name, and not {output}", remedy="write -o my.yaml")
    _refuse_to_replace(config)
    scans = scans_in(root)
    for scan in scans:
        check_name(scan)
    files = drafted(root, recognise(root, scans), scans, config)
    make_folder(config.parent)
    for path in files:
        _refuse_to_replace(path)
    for path, text in files.items():
        write_text(path, text)
        log.info("Wrote %s", path)
    log.info("Next: net_segment check -c %s, and then train", shlex.quote(str(output)))
    return config


def _refuse_to_replace(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists", remedy="choose another name with -o, or remove it.")
