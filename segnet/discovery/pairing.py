"""The patterns that a set of paths could follow, and the one that pairs images with labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segnet.data.scans import Role, label_words
from segnet.discovery.scans import RoleFinder, named_like_images, sample_of

_MOST_TRIED = 40
_MOST_TOKENS = 12
_EDGE = r"(?<=[\W_])|(?=[\W_])|(?<=\d)(?=\D)|(?<=\D)(?=\d)|(?<=[a-z])(?=[A-Z][a-z])"
_NAME = r"(?=[^\W_]|[(\[]).*([^\W_]|[)\]])"  # It starts and ends with no separator.

FilesByCase = Mapping[str, Sequence[Path]]  # The files that fit a template, by case name.


@dataclass(frozen=True)
class Pairing:
    """Templates of images and of label maps that share their case names.

    A template is a pattern whose extension is still open: `.*` stands for it.
    """

    images: dict[str, FilesByCase]
    labels: dict[str, FilesByCase]

    @cached_property
    def paired(self) -> int:
        with_image, drawn = (
            set[str]().union(*side.values()) for side in (self.images, self.labels)
        )
        return len(with_image & drawn)

    @property
    def files(self) -> set[Path]:
        parts = (*self.images.values(), *self.labels.values())
        return {file for by_case in parts for files in by_case.values() for file in files}


def files_by_template(texts: Mapping[Path, str]) -> Mapping[str, FilesByCase]:
    """`texts` holds each scan's path as text."""
    index: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file, path_text in texts.items():
        for template, name in set(_templates_of(path_text)):
            index[template][name].append(file)
    return index


def best_pairing(texts: Mapping[Path, str], roles: RoleFinder) -> Pairing | None:
    """The pairing with most cases wins."""
    index = files_by_template(texts)
    usable = {template: by_case for template, by_case in index.items() if len(by_case) > 1}
    by_name = defaultdict(list)
    for template, by_case in usable.items():
        for name in by_case:
            by_name[name].append(template)
    best: Pairing | None = None
    tried: set[frozenset[str]] = set()
    for candidate in sorted(
        usable, key=lambda t: (-len(usable[t]), -_mean_name_length(usable[t]), t)
    ):
        names = frozenset(usable[candidate])
        if (best and len(names) <= best.paired) or len(tried) == _MOST_TRIED:
            break
        shared = Counter(template for name in names for template in by_name[name])
        if names in tried or len(shared) < 2:
            continue
        tried.add(names)
        related = [t for t, count in shared.items() if count > 1]
        pairing = _pairing({template: usable[template] for template in related}, roles)
        if pairing and (best is None or pairing.paired > best.paired):
            best = pairing
    return best


def _templates_of(path_text: str) -> Iterator[tuple[str, str]]:
    """Each piece of a path that could be a case's name, with the template that it leaves."""
    text = path_text.removesuffix(".*")
    edges = {0, len(text), *(edge.start() for edge in re.finditer(_EDGE, text))}
    for part in re.finditer("[^/]+", text):
        cuts = sorted(edge for edge in edges if part.start() <= edge <= part.end())
        starts, ends = cuts[:_MOST_TOKENS], cuts[-_MOST_TOKENS:]
        for name in {text[start:end] for start in starts for end in ends if start < end}:
            if "*" in name or not (name == part[0] or re.fullmatch(_NAME, name)):
                continue
            template = _with_placeholder(name, text, edges)
            if path_text == text:  # A DICOM series: the case's whole folder is searched for it.
                yield re.sub(r"(\{case\}[^/]*)/.*", r"\1", template), name
            else:
                yield f"{template}.*", name


def _with_placeholder(name: str, text: str, edges: set[int]) -> str:
    """{case} stands wherever the name does as whole words."""
    template, *rest = text.split(name)
    place = len(template)
    for piece in rest:
        template += ("{case}" if {place, place + len(name)} <= edges else name) + piece
        place += len(name) + len(piece)
    return template


def _mean_name_length(by_case: FilesByCase) -> float:
    return sum(map(len, by_case)) / len(by_case)


def _pairing(related: Mapping[str, FilesByCase], roles: RoleFinder) -> Pairing | None:
    # As in a config, a file belongs to the template that spells out most of it.
    owners: dict[Path, str] = {}
    uses = Counter(name for by_case in related.values() for name in by_case)
    for template in sorted(related, key=lambda t: -len(t.replace("{case}", "", 1))):
        for name, files in related[template].items():
            owners |= {file: template for file in files if file not in owners and uses[name] > 1}
    owned = {
        template: {
            name: own
            for name, files in by_case.items()
            if (own := [file for file in files if owners.get(file, template) == template])
        }
        for template, by_case in related.items()
    }
    uses = Counter(name for by_case in owned.values() for name in by_case)
    kinds = {}
    for template, by_case in owned.items():
        shared = [files[0] for name, files in sorted(by_case.items()) if uses[name] > 1]
        if len(shared) > 1:
            kinds[template] = roles.of(sample_of(shared, 3 if len(owned) < 10 else 2))
    labels = _label_templates(kinds)
    images = [template for template in kinds if template not in labels and kinds[template]]
    pairing = Pairing({t: owned[t] for t in images}, {t: owned[t] for t in labels})
    return pairing if pairing.paired > 1 else None


def _label_templates(kinds: Mapping[str, set[Role]]) -> list[str]:
    """The voxels decide, and where they cannot, the names do."""
    fewest = min(map(label_words, kinds), default=0)
    named = [t for t in kinds if label_words(t) > fewest and t.endswith(".*")]
    if mixed := [t for t, kind in kinds.items() if len(kind) > 1]:
        if not named or len(mixed) == len(kinds):  # These are no cases, but parts of one.
            return []
        # One odd file, such as a blank scan, is for `check` to name.
        return [t for t, kind in kinds.items() if kind == {"label"} or (t in mixed and t in named)]
    labels = [t for t, kind in kinds.items() if kind == {"label"}]
    if 0 < len(labels) < len(kinds):
        return labels
    return named or [t for t in labels if not named_like_images(t.rpartition("/")[2])]
