"""From a layout to the text of its config, and of a list of cases where patterns cannot tell."""

import csv
import io
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.config.values import as_yaml
from segnet.data.case import TEST_PREFIX, Case
from segnet.data.grids import channel_order
from segnet.data.patterns import find_cases
from segnet.discovery.layout import Layout, Patterns, Setting, absolute_patterns
from segnet.discovery.settings import settings_for
from segnet.text import join_some, plural

log = logging.getLogger(__name__)

_HEADER = """\
# Written by net_segment init. Paths start at this file's folder; docs/config.md lists all keys.
"""
_FOOTER = """\
  # validation: 0.2  # The share of the patients that is held out, or a list of cases.
# training:
#   time: 10m  # segnet plans the best model that it can train in this time.
"""


def config_files(
    root: Path, layout: Layout, scans: Sequence[Path], config: Path
) -> dict[Path, str]:
    """The files to write. It says what was paired and what is left over."""
    log.info("%s holds %s.", root, layout.kind)
    layout = _with_finest_first(root, layout)
    groups = [_cases(root, patterns, subset) for patterns, subset in layout.groups]
    files, table = {}, config.with_name(f"{config.stem}-cases.csv")
    if [subset for _, subset in layout.groups] in (["training"], ["training", "test"]):
        settings = _pattern_settings(layout, _relative_if_near(config.parent, root))
        prefix = TEST_PREFIX
    else:
        groups, prefix = _with_unique_names(groups), ""
        settings = {"cases": Setting(table.name, "The cases lie in several places.")}
        files[table] = _table(root, layout, groups, config.parent)
    cases = [case for group in groups for case in group]
    pool = [case for case in cases if case.subset != "test" and not case.problem]
    settings |= settings_for([case for case in pool if case.label_files]) | layout.settings
    if broken := [prefix + c.name if c.subset == "test" else c.name for c in cases if c.problem]:
        settings["exclude"] = Setting(broken, "Each of these lacks an image.")
    if bare := [case.name for case in pool if not case.label_files]:
        settings["unlabelled"] = Setting("skip", f"No label map: {plural(len(bare), 'scan')}.")
    _log_leftovers(root, scans, cases)
    name = as_yaml(f"runs/{root.name or 'model'}")
    lines = "".join(_lines(key, setting, "  ") for key, setting in settings.items())
    return files | {config: f"{_HEADER}model_dir: {name}\ndata:\n{lines}{_FOOTER}"}


def _with_finest_first(root: Path, layout: Layout) -> Layout:
    """Masks lie on the first channel's grid, so it should be the one that the labels lie on."""
    first = layout.groups[0][0]
    if len(first.images) < 2:
        return layout
    order = channel_order(find_cases(*absolute_patterns(first, root))) or first.images
    groups = [
        (replace(own, images={name: own.images[name] for name in order}), subset)
        for own, subset in layout.groups
    ]
    return replace(layout, groups=groups)


def _cases(root: Path, patterns: Patterns, subset: str) -> list[Case]:
    """Found as `train` will find them."""
    cases = [
        replace(case, subset=subset) for case in find_cases(*absolute_patterns(patterns, root))
    ]
    whole = [case for case in cases if not case.problem and (case.label_files or subset == "test")]
    log.info("Paired for %s: %s", subset, plural(len(whole), "case"))
    for name, pattern in (*patterns.images.items(), ("labels", patterns.labels or "none")):
        log.info("  %s: %s", name, pattern)
    log.info("  cases: %s", join_some(case.name for case in whole))
    return cases


def _log_leftovers(root: Path, scans: Sequence[Path], cases: Sequence[Case]) -> None:
    used = {file for case in cases for file in case.files}
    bare = [c.name for c in cases if not c.label_files and not c.problem and c.subset != "test"]
    leftovers: dict[str, Sequence[object]] = {
        "with no label map, and skipped": bare,
        "with an image missing, and excluded": [case.name for case in cases if case.problem],
        "in no case": [s.relative_to(root) for s in scans if used.isdisjoint([s, *s.parents])],
    }
    for why, left in leftovers.items():
        if left:
            log.info("Left over, %s (%d): %s", why, len(left), join_some(left, 30))
    if not any(leftovers.values()):
        log.info("Nothing is left over.")


def _relative_if_near(folder: Path, path: Path) -> Path:
    """Relative if the two are near, so that they can be moved together."""
    for up, above in enumerate([folder.resolve(), folder.resolve().parent]):
        if path.is_relative_to(above) and above != above.parent:
            return Path(*[os.pardir] * up, path.relative_to(above))
    return path


def _pattern_settings(layout: Layout, root: Path) -> dict[str, Setting]:
    def keys(patterns: Patterns) -> dict[str, Setting]:
        images, labels = absolute_patterns(patterns, root)
        spelt = {name: Setting(path.as_posix()) for name, path in images.items()}
        found = {"images": spelt["image"] if list(spelt) == ["image"] else Setting(spelt)}
        return found | ({"labels": Setting(labels.as_posix())} if labels else {})

    (training, _), *test = layout.groups
    held_out = {"test": Setting(keys(test[0][0]), "These never train.")} if test else {}
    return keys(training) | held_out


def _with_unique_names(groups: Sequence[list[Case]]) -> list[list[Case]]:
    uses = Counter(case.name for group in groups for case in group)
    return [
        [replace(c, name=f"{c.subset}{number}_{c.name}") if uses[c.name] > 1 else c for c in group]
        for number, group in enumerate(groups, start=1)
    ]


def _table(root: Path, layout: Layout, groups: Sequence[list[Case]], folder: Path) -> str:
    channels, text = list(layout.groups[0][0].images), io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["case", *channels, "label", "set"])
    for (patterns, _), group in zip(layout.groups, groups, strict=True):
        for case in group:
            label = case.label or _with_class(root, patterns, case)
            paths = [*(case.images.get(channel) for channel in channels), label]
            cells = (_relative_if_near(folder, path).as_posix() if path else "" for path in paths)
            table.writerow([case.name, *cells, case.subset])
    return text.getvalue()


def _with_class(root: Path, patterns: Patterns, case: Case) -> Path | None:
    """The case's own pattern for its structures: a mask's path, with {class} for its name."""
    for name, file in case.structures.items():
        depth = next(n for n, p in enumerate(Path(str(patterns.labels)).parts) if "{class}" in p)
        parts = list(file.relative_to(root).parts)
        parts[depth] = "{class}".join(parts[depth].rsplit(name, 1))
        return root.joinpath(*parts)
    return None


def _lines(key: str, setting: Setting, indent: str) -> str:
    value, comment = setting.value, f"  # {setting.comment}" if setting.comment else ""
    nested = isinstance(value, Mapping) and any(isinstance(v, Setting) for v in value.values())
    if isinstance(value, Mapping) and (nested or len(value) > 6):
        parts = {name: v if isinstance(v, Setting) else Setting(v) for name, v in value.items()}
        below = "".join(_lines(name, part, indent + "  ") for name, part in parts.items())
        return f"{indent}{as_yaml(key)}:{comment}\n{below}"
    return f"{indent}{as_yaml(key)}: {as_yaml(value)}{comment}\n"
