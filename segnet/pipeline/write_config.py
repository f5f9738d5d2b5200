"""`init` and `convert-config`. Neither replaces a file."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from segnet.config.dump import config_as_yaml
from segnet.config.schema import Config
from segnet.errors import UserError
from segnet.runtime.files import make_folder, read_text, write_text

if TYPE_CHECKING:
    from segnet.discovery.picks import Picks

log = logging.getLogger(__name__)


def init(root: Path, config: Path, as_typed: str, picks: "Picks") -> None:
    # Here, since reading scans needs torch, and converting a config does not.
    from segnet.discovery.config_text import config_files
    from segnet.discovery.recognise import recognise
    from segnet.discovery.scans import Contents
    from segnet.io.reading import check_name

    _refuse_to_replace(config)
    contents = Contents.of(root)
    scans = [*contents.scan_paths, *contents.objects]
    for scan in scans:
        check_name(scan)
    layout = recognise(root, contents, picks)
    files = config_files(root, layout, scans, config, picks)
    make_folder(config.parent)
    for path in files:
        _refuse_to_replace(path)
    for path, text in files.items():
        write_text(path, text)
        log.info("Wrote %s", path)
    step = "check -c %s, and then train" if layout.has_labels else "review -c %s, to draw and train"
    log.info(f"Next: net_segment {step}", shlex.quote(as_typed))


def convert(config: Config, source_name: str, target: Path) -> None:
    header = f"# Converted from {source_name}. Keys with their defaults are left out.\n"
    text = header + config_as_yaml(config, target.parent)
    if target.exists() and read_text(target) != text:
        _refuse_to_replace(target)
    make_folder(target.parent)
    write_text(target, text)
    log.info("Wrote %s", target)


def _refuse_to_replace(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists", remedy="choose another name with -o, or remove it.")
