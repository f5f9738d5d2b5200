"""From a layout to the text of its config, and of a list of cases where patterns cannot tell."""

import csv
import io
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.config.values import as_yaml
from segnet.data.case import TEST_PREFIX, Case, with_channel_order
from segnet.data.grids import channel_order
from segnet.data.patterns import find_cases
from segnet.discovery.layout import Layout, Patterns, Setting, absolute_patterns
from segnet.discovery.picks import Picks, refuse_unused
from segnet.discovery.scans import RoleFinder, ending
from segnet.discovery.settings import settings_for
from segnet.stored.reviewed import DEFAULT_NAME
from segnet.text import join_some, plural

log = logging.getLogger(__name__)

_MOST_SHOWN = 3
_HEADER = """\
# Written by net_segment init. Paths start at this file's folder; docs/config.md lists all keys.
"""
_VALIDATION = """\
  # validation: 0.2  # The share of the patients that is held out, or a list of cases.
"""
_TIME = "time: 10m  # segnet plans the best model that it can train in this time.\n"


def config_files(
    root: Path, layout: Layout, scans: Sequence[Path], config: Path, picks: Picks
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
        groups, prefix = _with_unique_names(groups) or _listed(root, layout.cases), ""
        settings = {"cases": Setting(table.name, "No one pattern finds these cases.")}
        files[table] = _table([case for group in groups for case in group], config.parent)
    cases = [case for group in groups for case in group]
    others = _other_label_maps(cases)
    cases = [case for case in cases if case not in others]
    pool = [case for case in cases if case.subset != "test" and not case.problem]
    if not layout.has_series:  # References leave only what the flags pick.
        refuse_unused(root, "images", picks.images, [p for c in cases for p in c.images.values()])
        refuse_unused(root, "labels", picks.labels, [p for c in cases for p in c.label_files])
    labelled = [case for case in pool if case.label_files]
    settings |= settings_for(labelled or pool, picks, layout.has_series) | layout.settings
    broken = [case for case in cases if case.problem]
    for left, why in ((broken, "Cases that lack an image."), (others, "Other label maps.")):
        if names := [prefix + case.name if case.subset == "test" else case.name for case in left]:
            settings["exclude"] = _excluded(names, why, settings.get("exclude"))
    if bare := [case.name for case in pool if not case.label_files]:
        why = f"No label map: {plural(len(bare), 'scan')}. Write use to learn from such scans too."
        settings["unlabelled"] = Setting("skip", why)
    if config.stem != "config" and not labelled:
        why = "Configs in one folder must not share it."
        settings["reviewed"] = Setting(f"{config.stem}-{DEFAULT_NAME}", why)
    _log_leftovers(root, scans, cases)
    name = as_yaml(f"runs/{root.name or 'model'}")
    lines = "".join(_lines(key, setting, "  ") for key, setting in settings.items())
    lines += "" if "validation" in settings else _VALIDATION
    training = "".join(_lines(key, setting, "  ") for key, setting in layout.training.items())
    training = f"training:\n{training}  # {_TIME}" if training else f"# training:\n#   {_TIME}"
    return files | {config: f"{_HEADER}model_dir: {name}\ndata:\n{lines}{training}"}


def _other_label_maps(cases: Sequence[Case]) -> list[Case]:
    """The images' pattern also fits a second rater's a1_b.nii, beside a1.nii and a1_a.nii."""
    labelled, roles = {case.name for case in cases if case.label_files}, RoleFinder()
    return [
        case
        for case in cases
        if not case.label_files and not labelled.isdisjoint(_pieces(case.name))
        if roles.of(case.images.values()) == {"label"}
    ]


def _pieces(name: str) -> list[str]:
    """What stands before and after each separator."""
    return [
        own
        for cut in re.finditer(r"[\W_]", name)
        for own in (name[: cut.start()], name[cut.end() :])
    ]


def _excluded(names: Sequence[str], why: str, earlier: Setting | None) -> Setting:
    if earlier and isinstance(earlier.value, list):
        return Setting([*earlier.value, *names], f"{earlier.comment} {why}")
    return Setting(names, why)


def _listed(root: Path, cases: Sequence[Case]) -> list[list[Case]]:
    """By set."""
    order = channel_order(cases) if len(cases[0].images) > 1 else None
    groups = defaultdict(list)
    for case in with_channel_order(cases, order or ()):
        groups[case.subset].append(case)
    for subset, group in groups.items():
        for case in _log_count(group, subset)[:_MOST_SHOWN]:
            log.info("  %s: %s", case.name, join_some(f.relative_to(root) for f in case.files))
    return list(groups.values())


def _with_finest_first(root: Path, layout: Layout) -> Layout:
    """Masks lie on the first channel's grid, so it should be the one that the labels lie on."""
    if not layout.groups or len((first := layout.groups[0][0]).images) < 2:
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
    whole = _log_count(cases, subset)
    for name, pattern in (*patterns.images.items(), ("labels", patterns.labels or "none")):
        log.info("  %s: %s", name, pattern)
    log.info("  cases: %s", join_some(case.name for case in whole))
    return cases


def _log_count(cases: Sequence[Case], subset: str | None) -> list[Case]:
    """Returns those that count."""
    whole = [case for case in cases if not case.problem]
    if subset == "test" or any(case.label_files for case in cases):
        whole = [case for case in whole if case.label_files or subset == "test"]
        log.info("Paired for %s: %s", subset, plural(len(whole), "case"))
    else:
        log.info("Found: %s", plural(len(whole), "case"))
    return whole


def _log_leftovers(root: Path, scans: Sequence[Path], cases: Sequence[Case]) -> None:
    used = {file for case in cases for file in case.files}
    bare = [c.name for c in cases if not c.label_files and not c.problem and c.subset != "test"]
    leftovers: dict[str, Sequence[object]] = {
        "with no label map, and skipped": bare if any(c.label_files for c in cases) else [],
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


def _table(cases: Sequence[Case], folder: Path) -> str:
    def cell(path: Path | None) -> str:
        return _relative_if_near(folder, path).as_posix() if path else ""

    channels = max((list(case.images) for case in cases), key=len)
    rows = [
        {
            "case": case.name,
            **{channel: cell(case.images.get(channel)) for channel in channels},
            "label": cell(case.label or _with_class(case)),
            "patient": case.patient,
            "series": next(iter(case.series.values()), None),
            "set": case.subset,
        }
        for case in cases
    ]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    text = io.StringIO()
    table = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    table.writeheader()
    table.writerows(rows)
    return text.getvalue()


def _with_class(case: Case) -> Path | None:
    """The pattern for the case's structures: a mask's path, with {class} for its name."""
    for name, file in case.structures.items():
        extension = file.name[len(file.name) - len(ending(file)) :]
        before, _, after = str(file).removesuffix(extension).rpartition(name)
        same = all(ending(other) == ending(file) for other in case.structures.values())
        return Path(f"{before}{{class}}{after}{extension if same else '.*'}")
    return None


def _lines(key: str, setting: Setting, indent: str) -> str:
    value, comment = setting.value, f"  # {setting.comment}" if setting.comment else ""
    nested = isinstance(value, Mapping) and any(isinstance(v, Setting) for v in value.values())
    if isinstance(value, Mapping) and (nested or len(value) > 6):
        parts = {name: v if isinstance(v, Setting) else Setting(v) for name, v in value.items()}
        below = "".join(_lines(name, part, indent + "  ") for name, part in parts.items())
        return f"{indent}{as_yaml(key)}:{comment}\n{below}"
    start = f"{indent}# " if setting.is_off else indent
    return f"{start}{as_yaml(key)}: {as_yaml(value)}{comment}\n"
