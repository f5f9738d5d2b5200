"""The layout of a folder that holds scans, and no labels yet."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from segnet.data.case import Case
from segnet.data.scans import words
from segnet.discovery.layout import Layout, Patterns, Setting
from segnet.discovery.pairing import FilesByCase, files_by_template
from segnet.discovery.patterns import channel_names, with_extension
from segnet.discovery.picks import Picks
from segnet.discovery.scans import RoleFinder, sample_of
from segnet.discovery.search import PathTexts

_KIND = "scans, and no labels"
_CHANNEL = r"(?i)ct|pet?|pt|suv|mri?|t[12](w|c|ce|gd|n|f)?|flair|adc|dwi|hbv|pd|000\d"
_MOST_KINDS = 20


def unlabelled_layout(
    root: Path, texts: PathTexts, roles: RoleFinder, picks: Picks
) -> Layout | None:
    """None if some files look like labels, unless --images tells which are the scans."""
    if picks.labels or picks.classes or (not picks.images and _holds_labels(texts, roles)):
        return None
    settings = {"validation": Setting(0, "While labels are few, all that are drawn train.")}
    if patterns := picks.images or _patterns(texts):
        images = {name: pattern for pattern, name in channel_names(patterns).items()}
        if len(images) == len(patterns):
            return Layout(_KIND, [(Patterns(images, None), "training")], settings)
    cases = [
        Case(text.removesuffix(".*").replace("/", "_").strip(".") or root.name, {"image": file})
        for file, text in texts.items()
    ]
    if picks.images or len({case.name for case in cases}) < len(cases):
        return None
    layout = Layout.of_cases(_KIND, cases)
    layout.settings = settings
    return layout


def _holds_labels(texts: PathTexts, roles: RoleFinder) -> bool:
    kinds = defaultdict(list)
    for file, text in texts.items():
        kinds[tuple(words(text))].append(file)
    samples = [file for files in kinds.values() for file in sample_of(files)]
    return roles.of(sample_of(samples, 3 * _MOST_KINDS)) != {"image"}


def _patterns(texts: PathTexts) -> list[str]:
    """One for each channel. Empty where no pattern finds each scan once."""
    index = {
        template: by_case
        for template, by_case in files_by_template(texts).items()
        if all(len(files) == 1 for files in by_case.values())
    }
    sharing = defaultdict(list)
    for template, by_case in sorted(index.items()):
        sharing[frozenset(by_case)].append(template)
    whole = [
        templates
        for names, templates in sharing.items()
        if len(names) * len(templates) == len(texts) == _file_count(index, templates)
        if len(templates) == 1 or _are_channels(templates)
    ]
    # The longer names are the files' own, and so also fit scans that are added later.
    best = max(whole, key=lambda own: (len(own), sum(map(len, index[own[0]]))), default=[])
    return [with_extension([template], index, template) for template in best]


def _file_count(index: dict[str, FilesByCase], templates: Sequence[str]) -> int:
    return len({files[0] for template in templates for files in index[template].values()})


def _are_channels(templates: Sequence[str]) -> bool:
    """With no labels to share, only their names tell channels from visits or frames."""
    return all(re.fullmatch(_CHANNEL, name) for name in channel_names(templates).values())
