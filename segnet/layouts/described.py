"""Data sets that say what they hold in a dataset.json: the Decathlon's and nnU-Net's."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from segnet.errors import UserError
from segnet.files import read_text
from segnet.layouts.layout import Layout, Patterns, Setting
from segnet.volumes.formats import extension, is_scan, stem

_SOURCE = "From dataset.json."


def described_layout(root: Path, scans: Sequence[Path]) -> Layout | None:
    path = root / "dataset.json"
    images = [scan for scan in scans if scan.parent == root / "imagesTr" and is_scan(scan)]
    if not path.is_file() or not images:
        return None
    try:
        fields = json.loads(read_text(path))
        names = fields.get("channel_names") or fields.get("modality") or {"0": "image"}
        channels = {int(number): str(name) for number, name in names.items()}
        settings = _label_settings(fields.get("labels", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} cannot be understood: {error}",
            remedy="correct it, or move it away, and the files are paired by their names.",
        ) from error
    ending = Counter(map(extension, images)).most_common(1)[0][0]
    numbered = any(stem(image).endswith("_0000") for image in images) and not any(
        os.path.lexists(root / "labelsTr" / image.name) for image in images
    )
    files = {"image": f"{{case}}{ending}"}
    if numbered:
        unique = len(set(channels.values())) == len(channels)
        files = {
            name if unique else f"{name}_{number}": f"{{case}}_{number:04}{ending}"
            for number, name in sorted(channels.items())
        }
    folders = {scan.parent for scan in scans}

    def patterns(part: str) -> Patterns:
        labelled = part == "Tr" or root / f"labels{part}" in folders
        labels = f"labels{part}/{{case}}{ending}" if labelled else None
        return Patterns({name: f"images{part}/{file}" for name, file in files.items()}, labels)

    groups = [(patterns("Tr"), "training")]
    groups += [(patterns("Ts"), "test")] if root / "imagesTs" in folders else []
    return Layout("an nnU-Net data set" if numbered else "a Decathlon data set", groups, settings)


def _label_settings(labels: Mapping[str, Any]) -> dict[str, Setting]:
    """The Decathlon gives names by value. nnU-Net gives values by name, several for a region."""
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        uses = Counter(labels.values())
        labels = {name if uses[name] == 1 else f"{name} {v}": v for v, name in labels.items()}
    sets = {
        name: [int(value) for value in (values if isinstance(values, list) else [values])]
        for name, values in labels.items()
    }
    settings = {}
    if ignored := sets.pop("ignore", None):
        settings["ignore_label"] = Setting(ignored[0], _SOURCE)
    named = {values[0]: name for name, values in sets.items() if len(values) == 1}
    values = sorted({value for own in sets.values() for value in own} - {0})
    names = {value: named.get(value, f"label_{value}") for value in values}
    regions = {
        name: [names[value] for value in own if value]
        for name, own in sets.items()
        if name not in names.values() and any(own)
    }
    if names:
        classes = {name: value for value, name in names.items()}
        settings = {"classes": Setting(classes, _SOURCE)} | settings
    if regions:
        settings["regions"] = Setting(regions, f"{_SOURCE} They are scored, and not trained on.")
    return settings
