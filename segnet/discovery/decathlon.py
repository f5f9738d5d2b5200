"""Data sets that say what they hold in a dataset.json: the Decathlon's and nnU-Net's."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from segnet.discovery.layout import Layout, Patterns, Setting
from segnet.errors import UserError
from segnet.io.formats import extension, is_scan, stem
from segnet.runtime.files import read_text

_FILE = "dataset.json"
_SOURCE = "From dataset.json."


def decathlon_layout(root: Path, scans: Sequence[Path]) -> Layout | None:
    """The data set may also lie further down, as it does in nnUNet_raw or a fresh download."""
    homes = {
        scan.parent.parent for scan in scans if scan.parent.name == "imagesTr" and is_scan(scan)
    }
    homes = {home for home in homes if home.is_relative_to(root) and (home / _FILE).is_file()}
    if len(homes) > 1 and root not in homes:
        raise UserError(
            f"{root} is ambiguous: it holds {len(homes)} data sets",
            details=sorted(str(home.relative_to(root)) for home in homes),
            remedy="run init on the folder of one of them.",
        )
    return (
        _read_dataset_json(root, root if root in homes else homes.pop(), scans) if homes else None
    )


def _read_dataset_json(root: Path, home: Path, scans: Sequence[Path]) -> Layout:
    path = home / _FILE
    images = [scan for scan in scans if scan.parent == home / "imagesTr" and is_scan(scan)]
    try:
        fields = json.loads(read_text(path))
        names = fields.get("channel_names") or fields.get("modality") or {}
        channels = {
            int(number): str(name or "").strip() or "image" for number, name in names.items()
        }
        settings = _label_settings(fields.get("labels", {}))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} cannot be understood: {error}",
            remedy="correct it, or move it away, and the files are paired by their names.",
        ) from error
    ending = Counter(map(extension, images)).most_common(1)[0][0]
    numbered = any(stem(image).endswith("_0000") for image in images) and not any(
        os.path.lexists(home / "labelsTr" / image.name) for image in images
    )
    files = {"image": f"{{case}}{ending}"}
    if numbered:
        numbers = {int(found[1]) for i in images if (found := re.search(r"_(\d{4})$", stem(i)))}
        channels = channels or dict.fromkeys(numbers, "image")
        unique = len(set(channels.values())) == len(channels)
        files = {
            name if unique else f"{name}_{number}": f"{{case}}_{number:04}{ending}"
            for number, name in sorted(channels.items())
        }
    folders, start = {scan.parent for scan in scans}, home.relative_to(root)

    def patterns(part: str) -> Patterns:
        labelled = part == "Tr" or home / f"labels{part}" in folders
        scanned, drawn = ((start / f"{kind}{part}").as_posix() for kind in ("images", "labels"))
        labels = f"{drawn}/{{case}}{ending}" if labelled else None
        return Patterns({name: f"{scanned}/{file}" for name, file in files.items()}, labels)

    groups = [(patterns("Tr"), "training")]
    groups += [(patterns("Ts"), "test")] if home / "imagesTs" in folders else []
    kind = "an nnU-Net data set" if numbered else "a Decathlon data set"
    learnt = Setting("regions", "As nnU-Net does. With classes, the regions are only scored.")
    training = {"targets": learnt} if "regions" in settings else {}
    return Layout(kind, groups, settings, training=training)


def _whole_number(value: object) -> int:
    if not re.fullmatch(r"-?\d+(\.0)?", text := str(value).strip()):
        raise ValueError(f"{json.dumps(value)}, under labels, is no whole number")
    return int(text.removesuffix(".0"))


def _label_settings(labels: Mapping[str, Any]) -> dict[str, Setting]:
    """The Decathlon gives names by value. nnU-Net gives values by name, several for a region."""
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        uses = Counter(labels.values())
        labels = {name if uses[name] == 1 else f"{name} {v}": v for v, name in labels.items()}
    sets = {
        name: [_whole_number(value) for value in (values if isinstance(values, list) else [values])]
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
        settings["regions"] = Setting(regions, _SOURCE)
    return settings
