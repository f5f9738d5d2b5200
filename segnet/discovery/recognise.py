"""Recognising a folder's layout from its files."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.discovery.decathlon import decathlon_layout
from segnet.discovery.layout import Layout, Patterns, Setting
from segnet.discovery.pairing import Pairing, best_pairing
from segnet.discovery.patterns import ambiguous, patterns_of
from segnet.discovery.scans import RoleFinder, ending, label_words, words
from segnet.errors import UserError
from segnet.io.dicom_files import files_under
from segnet.io.formats import extensions, is_scan
from segnet.text import join_some, plural

PathTexts = Mapping[Path, str]  # Each scan's path under the folder, with .* for its extension.
_RAW = ("sub-", "rawdata/sub-")
_OTHER_FORMATS = (".webp", ".mnc", ".npy", ".npz", ".h5", ".mat")
_SETS = dict.fromkeys(["train", "training", "tr"], "training")
_SETS |= dict.fromkeys(["val", "valid", "validation"], "validation")
_SETS |= dict.fromkeys(["test", "testing", "ts"], "test")


def recognise(root: Path, scans: Sequence[Path]) -> Layout:
    if not scans:
        raise UserError(
            f"{root} holds no scan",
            details=_unsupported_files(root),
            remedy=f"it must hold DICOM series, or files that end in {', '.join(extensions())}.",
        )
    if layout := decathlon_layout(root, scans):
        return layout
    texts = {scan: _path_text(scan.relative_to(root), ending(scan)) for scan in scans}
    roles = RoleFinder()
    if any(path_text.startswith(_RAW) for path_text in texts.values()) and (
        (root / "dataset_description.json").exists() or (root / "derivatives").is_dir()
    ):
        return _bids(root, texts, roles)
    found = [
        (patterns, subset)
        for subset in ("training", "validation", "test")
        for patterns in _groups(root, texts, subset, roles)
    ]
    if not found:
        raise _nothing_pairs(root, texts, roles)
    if all(subset != "training" for _, subset in found):
        found = [(patterns, "training") for patterns, _ in found]
    if len({_layout_key(patterns) for patterns, _ in found}) > 1:
        raise UserError(
            f"{root} is ambiguous: it holds sets of cases that are laid out differently",
            details=[f"{join_some(own.images.values())} with {own.labels}" for own, _ in found],
            remedy="run init on the folder of one of them, or list the cases in a CSV file.",
        )
    if len(found) == 1 and (test := _test_patterns_like(found[0][0], texts)):
        found.append((test, "test"))
    return Layout("images and label maps that pair by name", found)


def _path_text(path: Path, extension: str) -> str:
    return f"{path.as_posix()[: -len(extension)]}.*" if extension else path.as_posix()


def _set_of(path_text: str) -> str:
    said = [_SETS[word] for word in words(path_text.rpartition("/")[0]) if word in _SETS]
    return said[0] if said else "training"


def _groups(root: Path, every: PathTexts, subset: str, roles: RoleFinder) -> Iterator[Patterns]:
    texts = {file: path_text for file, path_text in every.items() if _set_of(path_text) == subset}
    apart = [path_text for file, path_text in every.items() if file not in texts]
    while pairing := _pairing(texts, apart, roles):
        for template, by_case in (*pairing.images.items(), *pairing.labels.items()):
            twice = [files for files in by_case.values() if len(files) > 1]
            if twice and template.endswith(".*"):
                both = " and ".join(str(file.relative_to(root)) for file in twice[0][:2])
                raise ambiguous(root, f"{both} could both be the same case's file", pairing)
        yield patterns_of(pairing, root)
        used = pairing.files
        texts = {file: path_text for file, path_text in texts.items() if file not in used}


def _pairing(texts: PathTexts, apart: Sequence[str], roles: RoleFinder) -> Pairing | None:
    plain, across_folders = (
        best_pairing(texts, roles),
        _across_numbered_folders(texts, apart, roles),
    )
    best = max(filter(None, [plain, across_folders]), key=_rank, default=None)
    if best and len(best.files) == len(texts):
        return best
    # Image and label map may also differ in nothing but their format.
    whole = {f: f"{s[:-2]}{ending(f)}.*" if s.endswith(".*") else s for f, s in texts.items()}
    others = (best_pairing(other, roles) for other in (_with_any_file_name(texts), whole))
    return max(filter(None, [best, *others]), key=lambda pairing: pairing.paired, default=None)


def _rank(pairing: Pairing) -> tuple[int, int, int]:
    return pairing.paired, len(pairing.files), -len(pairing.images) - len(pairing.labels)


def _across_numbered_folders(
    texts: PathTexts, apart: Sequence[str], roles: RoleFinder
) -> Pairing | None:
    """Numbered folders may be no cases, but hold some: a patient's scans, or a download's part."""
    wild = {
        file: re.sub(r"\d+(?=.*/)", "*", path_text) if path_text.endswith(".*") else path_text
        for file, path_text in texts.items()
    }
    pairing = best_pairing(wild, roles) if wild != texts else None
    for template, by_case in (pairing.images | pairing.labels).items() if pairing else ():
        fitting = re.compile("[^/]*".join(map(re.escape, re.split(r"\*|\{case\}", template))))
        # A * must take neither two files for one case, nor the scans of another set.
        if any(len(own) > 1 for own in by_case.values()) or any(map(fitting.fullmatch, apart)):
            return None
    return pairing


def _with_any_file_name(texts: PathTexts) -> PathTexts:
    """In a folder for each case, the files may have names of their own, such as 3D Slicer gives."""
    uses = Counter(Path(path_text).name for path_text in texts.values())

    def loose(path_text: str) -> str:
        folder, _, name = path_text.rpartition("/")
        last = re.search(r"[._-](seg|label|mask|segmentation)\.\*$", name, re.IGNORECASE)
        if not folder or not name.endswith(".*") or (uses[name] > len(texts) / 3 and not last):
            return path_text
        return f"{folder}/*{last[0] if last else '.*'}"

    return {file: loose(path_text) for file, path_text in texts.items()}


def _layout_key(patterns: Patterns) -> tuple[object, ...]:
    """What the groups of one data set share, whichever folders they are in."""
    return (*patterns.images, "{class}" in str(patterns.labels))


def _test_patterns_like(training: Patterns, texts: PathTexts) -> Patterns | None:
    """Such as test/images beside train/images, with too few label maps to be found by pairing."""
    tested = {path_text for path_text in texts.values() if _set_of(path_text) == "test"}
    for old, new in (("train", "test"), ("Train", "Test"), ("training", "test"), ("Tr/", "Ts/")):
        images = {name: text.replace(old, new) for name, text in training.images.items()}
        starts = [text.partition("{case}")[0] for text in images.values()]
        if all(_set_of(s) == "test" and any(t.startswith(s) for t in tested) for s in starts):
            labels = str(training.labels).replace(old, new)
            start = labels.partition("{case}")[0]
            drawn = start not in starts and any(t.startswith(start) for t in tested if start)
            return Patterns(images, labels if drawn else None)
    return None


def _bids(root: Path, texts: PathTexts, roles: RoleFinder) -> Layout:
    """Images are raw scans, and never derivatives. The usual places and names are tried first."""
    every = {
        file: re.sub(r"(sub|ses)-[^/]+/", r"\1-*/", path_text)
        for file, path_text in texts.items()
        if is_scan(file)
        and file.parent.name not in ("func", "fmap")
        and path_text.startswith((*_RAW, "derivatives/"))
    }
    anatomical = {f: s for f, s in every.items() if f.parent.name not in ("dwi", "perf")}
    named = {f: s for f, s in anatomical.items() if s.startswith(_RAW) or label_words(f.name)}
    for kept in (named, anatomical, every):
        pairing = best_pairing(kept, roles)
        raw = {t: own for t, own in pairing.images.items() if t.startswith(_RAW)} if pairing else {}
        if pairing and raw:
            break
    else:
        raise _nothing_pairs(root, texts, roles)
    pairing = replace(pairing, images=raw)
    patterns = patterns_of(pairing, root)
    patient = Setting("^(sub-[^_]+)", "Keeps a subject's sessions on one side of the split.")
    return Layout("a BIDS data set", [(patterns, "training")], {"patient": patient})


def _nothing_pairs(root: Path, texts: PathTexts, roles: RoleFinder) -> UserError:
    kinds = Counter(
        re.sub(r"\d+", "#", path_text).removesuffix(".*") for path_text in texts.values()
    )
    return UserError(
        f"{root}: fewer than two images pair with label maps by their names",
        details=[
            *(f"{plural(count, 'scan')} like {kind}" for kind, count in kinds.most_common(8)),
            *_unsupported_files(root),
            *(error.what for error in roles.errors[:5]),
        ],
        remedy="give a folder that holds both, with each case's name in both paths; or list the "
        "cases in a CSV file (see docs/data.md).",
    )


def _unsupported_files(root: Path) -> list[str]:
    endings = Counter(file.suffix.lower() for file in files_under(root))
    return [
        f"{plural(count, f'{suffix} file')}, which segnet does not read: convert to PNG or NIfTI"
        for suffix, count in endings.items()
        if suffix in _OTHER_FORMATS
    ]
