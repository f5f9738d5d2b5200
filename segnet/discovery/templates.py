"""The patterns that a set of paths could follow, and the one that pairs images with labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.discovery.listing import Role, Roles, label_words, named_like_images, some

_MOST_ANCHORS = 40
_MOST_TOKENS = 12
_EDGE = r"(?<=[\W_])|(?=[\W_])|(?<=\d)(?=\D)|(?<=\D)(?=\d)|(?<=[a-z])(?=[A-Z][a-z])"
_NAME = r"(?=[^\W_]|[(\[]).*([^\W_]|[)\]])"  # It starts and ends with no separator.

Members = Mapping[str, Sequence[Path]]  # The files that fit a template, by case name.


@dataclass(frozen=True)
class Family:
    """Templates that share their case names. `.*` stands for a file's extension."""

    images: dict[str, Members]
    labels: dict[str, Members]
    paired: int

    @property
    def files(self) -> set[Path]:
        parts = (*self.images.values(), *self.labels.values())
        return {file for members in parts for files in members.values() for file in files}


def best_family(shapes: Mapping[Path, str], roles: Roles) -> Family | None:
    """`shapes` holds each scan's path as text. The family that pairs most cases wins."""
    index: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file, shape in shapes.items():
        for template, name in set(_readings(shape)):
            index[template][name].append(file)
    usable = {template: members for template, members in index.items() if len(members) > 1}
    by_name = defaultdict(list)
    for template, members in usable.items():
        for name in members:
            by_name[name].append(template)
    best: Family | None = None
    tried: set[frozenset[str]] = set()
    for anchor in sorted(usable, key=lambda t: (-len(usable[t]), -_length(usable[t]), t)):
        names = frozenset(usable[anchor])
        if (best and len(names) <= best.paired) or len(tried) == _MOST_ANCHORS:
            break
        shared = Counter(template for name in names for template in by_name[name])
        if names in tried or len(shared) < 2:
            continue
        tried.add(names)
        related = [t for t, count in shared.items() if count > 1]
        family = _family({template: usable[template] for template in related}, roles)
        if family and (best is None or family.paired > best.paired):
            best = family
    return best


def _readings(shape: str) -> Iterator[tuple[str, str]]:
    """Each piece of a path that could be a case's name, with the template that it leaves."""
    text = shape.removesuffix(".*")
    edges = {0, len(text), *(edge.start() for edge in re.finditer(_EDGE, text))}
    for part in re.finditer("[^/]+", text):
        cuts = sorted(edge for edge in edges if part.start() <= edge <= part.end())
        starts, ends = cuts[:_MOST_TOKENS], cuts[-_MOST_TOKENS:]
        for name in {text[start:end] for start in starts for end in ends if start < end}:
            if "*" in name or not (name == part[0] or re.fullmatch(_NAME, name)):
                continue
            template = _without(name, text, edges)
            if shape == text:  # A DICOM series: the case's whole folder is searched for it.
                yield re.sub(r"(\{case\}[^/]*)/.*", r"\1", template), name
            else:
                yield f"{template}.*", name


def _without(name: str, text: str, edges: set[int]) -> str:
    """{case} stands wherever the name does as whole words."""
    template, *rest = text.split(name)
    place = len(template)
    for piece in rest:
        template += ("{case}" if {place, place + len(name)} <= edges else name) + piece
        place += len(name) + len(piece)
    return template


def _length(members: Members) -> float:
    return sum(map(len, members)) / len(members)


def _family(related: Mapping[str, Members], roles: Roles) -> Family | None:
    # As in a config, a file belongs to the template that spells out most of it.
    owners: dict[Path, str] = {}
    uses = Counter(name for members in related.values() for name in members)
    for template in sorted(related, key=lambda t: -len(t.replace("{case}", "", 1))):
        for name, files in related[template].items():
            owners |= {file: template for file in files if file not in owners and uses[name] > 1}
    owned = {
        template: {
            name: own
            for name, files in members.items()
            if (own := [file for file in files if owners.get(file, template) == template])
        }
        for template, members in related.items()
    }
    uses = Counter(name for members in owned.values() for name in members)
    kinds = {}
    for template, members in owned.items():
        shared = [files[0] for name, files in sorted(members.items()) if uses[name] > 1]
        if len(shared) > 1:
            kinds[template] = roles.of(some(shared, 3 if len(owned) < 10 else 2))
    labels = _label_templates(kinds)
    images = [template for template in kinds if template not in labels and kinds[template]]
    pictured, drawn = ({name for t in side for name in owned[t]} for side in (images, labels))
    if len(pictured & drawn) < 2:
        return None
    return Family(
        {t: owned[t] for t in images}, {t: owned[t] for t in labels}, len(pictured & drawn)
    )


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
