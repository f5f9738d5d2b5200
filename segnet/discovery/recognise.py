"""Recognising a folder's layout from its files."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.discovery.decathlon import decathlon_layout
from segnet.discovery.layout import Layout, Patterns, Setting
from segnet.discovery.listing import Roles, ending, label_words, words
from segnet.discovery.patterns import ambiguous, patterns_of
from segnet.discovery.templates import Family, best_family
from segnet.errors import UserError
from segnet.io.dicom_files import files_under, refuse_contours
from segnet.io.formats import FORMATS, is_scan
from segnet.text import join_some, plural

Shapes = Mapping[Path, str]  # Each scan's path under the folder, with .* for its extension.
_RAW = ("sub-", "rawdata/sub-")
_OTHER_FORMATS = (".jpg", ".jpeg", ".gif", ".bmp", ".img", ".mgz", ".npy", ".npz", ".h5", ".mat")
_SETS = dict.fromkeys(["train", "training", "tr"], "training")
_SETS |= dict.fromkeys(["val", "valid", "validation"], "validation")
_SETS |= dict.fromkeys(["test", "testing", "ts"], "test")


def recognise(root: Path, scans: Sequence[Path]) -> Layout:
    if not scans:
        raise UserError(
            f"{root} holds no scan",
            details=_unread(root),
            remedy=f"it must hold DICOM series, or files that end in {', '.join(FORMATS)}.",
        )
    if layout := decathlon_layout(root, scans):
        return layout
    shapes = {scan: _shape(scan.relative_to(root), ending(scan)) for scan in scans}
    roles = Roles()
    if any(shape.startswith(_RAW) for shape in shapes.values()) and (
        (root / "dataset_description.json").exists() or (root / "derivatives").is_dir()
    ):
        return _bids(root, shapes, roles)
    found = [
        (patterns, subset)
        for subset in ("training", "validation", "test")
        for patterns in _groups(root, shapes, subset, roles)
    ]
    if not found:
        raise _unpaired(root, shapes, roles)
    if all(subset != "training" for _, subset in found):
        found = [(patterns, "training") for patterns, _ in found]
    if len({_outline(patterns) for patterns, _ in found}) > 1:
        raise UserError(
            f"{root} is ambiguous: it holds sets of cases that are laid out differently",
            details=[f"{join_some(own.images.values())} with {own.labels}" for own, _ in found],
            remedy="run init on the folder of one of them, or list the cases in a CSV file.",
        )
    if len(found) == 1 and (test := _mirrored_test(found[0][0], shapes)):
        found.append((test, "test"))
    return Layout("images and label maps that pair by name", found)


def _shape(path: Path, extension: str) -> str:
    return f"{path.as_posix()[: -len(extension)]}.*" if extension else path.as_posix()


def _set_of(shape: str) -> str:
    said = [_SETS[word] for word in words(shape.rpartition("/")[0]) if word in _SETS]
    return said[0] if said else "training"


def _groups(root: Path, every: Shapes, subset: str, roles: Roles) -> Iterator[Patterns]:
    shapes = {file: shape for file, shape in every.items() if _set_of(shape) == subset}
    apart = [shape for file, shape in every.items() if file not in shapes]
    while family := _family(shapes, apart, roles):
        for template, members in (*family.images.items(), *family.labels.items()):
            twice = [files for files in members.values() if len(files) > 1]
            if twice and template.endswith(".*"):
                both = " and ".join(str(file.relative_to(root)) for file in twice[0][:2])
                raise ambiguous(root, f"{both} could both be the same case's file", family)
        yield patterns_of(family, root)
        used = family.files
        shapes = {file: shape for file, shape in shapes.items() if file not in used}


def _family(shapes: Shapes, apart: Sequence[str], roles: Roles) -> Family | None:
    plain, gathered = best_family(shapes, roles), _gathered(shapes, apart, roles)
    best = max(filter(None, [plain, gathered]), key=_merit, default=None)
    if best and len(best.files) == len(shapes):
        return best
    # Image and label map may also differ in nothing but their format.
    whole = {f: f"{s[:-2]}{ending(f)}.*" if s.endswith(".*") else s for f, s in shapes.items()}
    others = (best_family(other, roles) for other in (_loosened(shapes), whole))
    return max(filter(None, [best, *others]), key=lambda family: family.paired, default=None)


def _merit(family: Family) -> tuple[int, int, int]:
    return family.paired, len(family.files), -len(family.images) - len(family.labels)


def _gathered(shapes: Shapes, apart: Sequence[str], roles: Roles) -> Family | None:
    """Numbered folders may be no cases, but hold some: a patient's scans, or a download's part."""
    wild = {
        file: re.sub(r"\d+(?=.*/)", "*", shape) if shape.endswith(".*") else shape
        for file, shape in shapes.items()
    }
    family = best_family(wild, roles) if wild != shapes else None
    for template, members in (family.images | family.labels).items() if family else ():
        fitting = re.compile("[^/]*".join(map(re.escape, re.split(r"\*|\{case\}", template))))
        # A * must take neither two files for one case, nor the scans of another set.
        if any(len(own) > 1 for own in members.values()) or any(map(fitting.fullmatch, apart)):
            return None
    return family


def _loosened(shapes: Shapes) -> Shapes:
    """In a folder for each case, the files may have names of their own, such as 3D Slicer gives."""
    uses = Counter(Path(shape).name for shape in shapes.values())

    def loose(shape: str) -> str:
        folder, _, name = shape.rpartition("/")
        last = re.search(r"[._-](seg|label|mask|segmentation)\.\*$", name, re.IGNORECASE)
        if not folder or not name.endswith(".*") or (uses[name] > len(shapes) / 3 and not last):
            return shape
        return f"{folder}/*{last[0] if last else '.*'}"

    return {file: loose(shape) for file, shape in shapes.items()}


def _outline(patterns: Patterns) -> tuple[object, ...]:
    """What the groups of one data set share, whichever folders they are in."""
    return (*patterns.images, "{class}" in str(patterns.labels))


def _mirrored_test(training: Patterns, shapes: Shapes) -> Patterns | None:
    """Such as test/images beside train/images, with too few label maps to be found by pairing."""
    tested = {shape for shape in shapes.values() if _set_of(shape) == "test"}
    for old, new in (("train", "test"), ("Train", "Test"), ("training", "test"), ("Tr/", "Ts/")):
        images = {name: text.replace(old, new) for name, text in training.images.items()}
        starts = [text.partition("{case}")[0] for text in images.values()]
        if all(_set_of(s) == "test" and any(t.startswith(s) for t in tested) for s in starts):
            labels = str(training.labels).replace(old, new)
            start = labels.partition("{case}")[0]
            drawn = start not in starts and any(t.startswith(start) for t in tested if start)
            return Patterns(images, labels if drawn else None)
    return None


def _bids(root: Path, shapes: Shapes, roles: Roles) -> Layout:
    """Images are raw scans, and never derivatives. The usual places and names are tried first."""
    every = {
        file: re.sub(r"(sub|ses)-[^/]+/", r"\1-*/", shape)
        for file, shape in shapes.items()
        if is_scan(file)
        and file.parent.name not in ("func", "fmap")
        and shape.startswith((*_RAW, "derivatives/"))
    }
    anatomical = {f: s for f, s in every.items() if f.parent.name not in ("dwi", "perf")}
    named = {f: s for f, s in anatomical.items() if s.startswith(_RAW) or label_words(f.name)}
    for kept in (named, anatomical, every):
        family = best_family(kept, roles)
        raw = {t: own for t, own in family.images.items() if t.startswith(_RAW)} if family else {}
        if family and raw:
            break
    else:
        raise _unpaired(root, shapes, roles)
    family = replace(family, images=raw)
    patterns = patterns_of(family, root)
    patient = Setting("^(sub-[^_]+)", "Keeps a subject's sessions on one side of the split.")
    return Layout("a BIDS data set", [(patterns, "training")], {"patient": patient})


def _unpaired(root: Path, shapes: Shapes, roles: Roles) -> UserError:
    if any(file.is_dir() for file in shapes):
        refuse_contours(root)
    kinds = Counter(re.sub(r"\d+", "#", shape).removesuffix(".*") for shape in shapes.values())
    return UserError(
        f"{root}: fewer than two images pair with label maps by their names",
        details=[
            *(f"{plural(count, 'scan')} like {kind}" for kind, count in kinds.most_common(8)),
            *_unread(root),
            *(error.what for error in roles.errors[:5]),
        ],
        remedy="give a folder that holds both, with each case's name in both paths; or list the "
        "cases in a CSV file (see docs/data.md).",
    )


def _unread(root: Path) -> list[str]:
    endings = Counter(file.suffix.lower() for file in files_under(root))
    return [
        f"{plural(count, f'{suffix} file')}, which segnet does not read: convert to PNG or NIfTI"
        for suffix, count in endings.items()
        if suffix in _OTHER_FORMATS
    ]
