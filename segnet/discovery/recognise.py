"""Recognising a folder's layout from its files."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.data.patterns import fits
from segnet.data.scans import label_words
from segnet.discovery.decathlon import decathlon_layout
from segnet.discovery.layout import Layout, Patterns, Setting, set_of
from segnet.discovery.pairing import best_pairing
from segnet.discovery.patterns import channel_names, label_patterns, patterns_of
from segnet.discovery.picks import Picks, flag, offer, refuse_unused
from segnet.discovery.scans import Contents, RoleFinder, ending
from segnet.discovery.search import PathTexts, find_pairing
from segnet.discovery.unlabelled import unlabelled_layout
from segnet.discovery.visits import visit_cases
from segnet.errors import UserError
from segnet.io.dicom_files import files_under
from segnet.io.formats import extensions, is_scan
from segnet.text import join_some, plural

log = logging.getLogger(__name__)

_BY_NAME = "images and label maps that pair by name"
_RAW = ("sub-", "rawdata/sub-")
_OTHER_FORMATS = (".webp", ".mnc", ".npy", ".npz", ".h5", ".mat")


def recognise(root: Path, contents: Contents, picks: Picks) -> Layout:
    scans = _without_instances(root, contents.scan_paths)
    if not scans:
        raise UserError(
            f"{root} holds no scan",
            details=_unsupported_files(root),
            remedy=f"it must hold DICOM series, or files that end in {', '.join(extensions())}.",
        )
    texts = {s: _path_text(s.relative_to(root), ending(s)) for s in (*scans, *contents.objects)}
    refuse_unused(root, "images", picks.images, [*texts, *(scan.path for scan in contents.scans)])
    refuse_unused(root, "labels", [own for own in picks.labels if "{case}" in own], list(texts))
    if layout := _as_picked(root, texts, picks) or decathlon_layout(root, scans):
        return layout
    roles = RoleFinder()
    if any(path_text.startswith(_RAW) for path_text in texts.values()) and (
        (root / "dataset_description.json").exists() or (root / "derivatives").is_dir()
    ):
        return _bids(root, texts, roles, picks)
    if contents.objects and (layout := _by_reference(root, contents, texts, roles, picks)):
        return layout
    if any(fits(root / pattern, scan) for pattern in picks.labels for scan in scans):
        texts = {scan: texts[scan] for scan in scans}
    return _by_visit(root, texts, roles, picks) or _by_name(root, texts, roles, picks)


def _without_instances(root: Path, scans: Sequence[Path]) -> list[Path]:
    """As in KiTS, where each annotator's outline of each lesion lies beside the label map."""
    labelled = {scan.parent for scan in scans if label_words(scan.name)}
    parts = {s for s in scans if s.parent.name == "instances" and s.parent.parent in labelled}
    if parts:
        folder = min(parts).parent.relative_to(root)
        log.info("Not taken for the label maps, as they are parts of them: %s and the like", folder)
    return [scan for scan in scans if scan not in parts]


def _as_picked(root: Path, texts: PathTexts, picks: Picks) -> Layout | None:
    """With patterns for both images and labels, there is nothing to recognise."""
    if not picks.images or len(picks.labels) != 1 or "{case}" not in picks.labels[0]:
        return None
    if not any(fits(root / picks.labels[0], path) for path in texts):
        return None
    names = channel_names(picks.images)
    if len(set(names.values())) < len(names):
        names = {pattern: f"image_{number}" for number, pattern in enumerate(names)}
    patterns = Patterns({name: pattern for pattern, name in names.items()}, picks.labels[0])
    test = _test_patterns_like(patterns, texts) if set_of(picks.labels[0]) != "test" else None
    return Layout(_BY_NAME, [(patterns, "training"), *([(test, "test")] if test else [])])


def _by_reference(
    root: Path, contents: Contents, texts: PathTexts, roles: RoleFinder, picks: Picks
) -> Layout | None:
    from segnet.discovery import exports, references  # pydicom is imported only if there is DICOM.

    series = [scan.dicom for scan in contents.scans if scan.dicom]
    links = references.links_of(root, contents.objects, series, picks)
    if len(links) < 2:
        if (
            picks.series
            and len(
                references.links_of(root, contents.objects, series, replace(picks, series=None))
            )
            > 1
        ):
            raise UserError(
                f"--series {picks.series} fits fewer than two labelled series",
                remedy="leave it out, and init lists the choices.",
            )
        return None
    objects = set(contents.objects)
    others = {path: text for path, text in texts.items() if path not in objects}
    if (
        not picks.labels
        and any(map(is_scan, others))
        and (rival := find_pairing(others, [], roles))
    ):
        kinds = sorted({references.KINDS[link.labels.is_contours] for link in links})
        raise offer(
            f"{root} is ambiguous: it holds labels both as DICOM objects and as label maps",
            [flag("labels", own) for own in (*kinds, *label_patterns(rival))],
            [
                f"{plural(len(links), 'object')} such as {links[0].labels.file.relative_to(root)}",
                f"{plural(rival.paired, 'case')} with {join_some(label_patterns(rival))}",
            ],
        )
    # A SEG refers to one series, and folders of their own may hold further channels.
    if not any(link.labels.is_contours for link in links) and not (picks.series or picks.labels):
        named = best_pairing(texts, roles)
        if named and len(named.images) > 1 and named.paired == len(links):
            return None
    return exports.export_layout(root, references.settled(root, links, picks))


def _by_visit(root: Path, texts: PathTexts, roles: RoleFinder, picks: Picks) -> Layout | None:
    plain = find_pairing(texts, [], roles)
    templates = [*plain.images, *plain.labels] if plain else []
    is_whole = plain and len(plain.files) == len(texts) and len(plain.labels) == 1
    if is_whole and not any(
        "*/" in template or "*" in template.partition("{case}")[0] for template in templates
    ):
        return None
    cases = visit_cases(root, texts, roles, plain, picks)
    return Layout.of_cases("a folder for each patient, with their visits", cases) if cases else None


def _by_name(root: Path, texts: PathTexts, roles: RoleFinder, picks: Picks) -> Layout:
    found = [
        (patterns, subset)
        for subset in ("training", "validation", "test")
        for patterns in _groups(root, texts, subset, roles, picks)
    ]
    if not found:
        return _unlabelled(root, texts, roles, picks)
    if all(subset != "training" for _, subset in found):
        found = [(patterns, "training") for patterns, _ in found]
    if len({_layout_key(patterns) for patterns, _ in found}) > 1:
        raise offer(
            f"{root} is ambiguous: it holds sets of cases that are laid out differently",
            [
                " ".join(
                    [
                        *(flag("images", p) for p in own.images.values()),
                        flag("labels", str(own.labels)),
                    ]
                )
                for own, _ in found
            ],
        )
    if len(found) == 1 and (test := _test_patterns_like(found[0][0], texts)):
        found.append((test, "test"))
    return Layout(_BY_NAME, found)


def _path_text(path: Path, extension: str) -> str:
    return f"{path.as_posix()[: -len(extension)]}.*" if extension else path.as_posix()


def _groups(
    root: Path, every: PathTexts, subset: str, roles: RoleFinder, picks: Picks
) -> Iterator[Patterns]:
    texts = {file: path_text for file, path_text in every.items() if set_of(path_text) == subset}
    apart = [path_text for file, path_text in every.items() if file not in texts]
    while pairing := find_pairing(texts, apart, roles):
        yield patterns_of(pairing, root, picks)
        used = pairing.files
        texts = {file: path_text for file, path_text in texts.items() if file not in used}


def _layout_key(patterns: Patterns) -> tuple[object, ...]:
    """What the groups of one data set share, whichever folders they are in."""
    return (*patterns.images, "{class}" in str(patterns.labels))


def _test_patterns_like(training: Patterns, texts: PathTexts) -> Patterns | None:
    """Such as test/images beside train/images, with too few label maps to be found by pairing."""
    tested = {path_text for path_text in texts.values() if set_of(path_text) == "test"}
    for old, new in (("train", "test"), ("Train", "Test"), ("training", "test"), ("Tr/", "Ts/")):
        images = {name: text.replace(old, new) for name, text in training.images.items()}
        starts = [text.partition("{case}")[0] for text in images.values()]
        if all(set_of(s) == "test" and any(t.startswith(s) for t in tested) for s in starts):
            labels = str(training.labels).replace(old, new)
            start = labels.partition("{case}")[0]
            drawn = start not in starts and any(t.startswith(start) for t in tested if start)
            return Patterns(images, labels if drawn else None)
    return None


def _bids(root: Path, texts: PathTexts, roles: RoleFinder, picks: Picks) -> Layout:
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
        return _unlabelled(root, texts, roles, picks)
    pairing = replace(pairing, images=raw)
    patterns = patterns_of(pairing, root, picks)
    patient = Setting("^(sub-[^_]+)", "Keeps a subject's sessions on one side of the split.")
    return Layout("a BIDS data set", [(patterns, "training")], {"patient": patient})


def _unlabelled(root: Path, texts: PathTexts, roles: RoleFinder, picks: Picks) -> Layout:
    if layout := unlabelled_layout(root, texts, roles, picks):
        return layout
    raise _nothing_pairs(root, texts, roles)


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
        remedy="give a folder that holds both, with each case's name in both paths; or give "
        "patterns with --images and --labels; or list the cases in a CSV file (see docs/data.md). "
        "To start with no labels, give --images alone.",
    )


def _unsupported_files(root: Path) -> list[str]:
    endings = Counter(file.suffix.lower() for file in files_under(root))
    return [
        f"{plural(count, f'{suffix} file')}, which segnet does not read: convert to PNG or NIfTI"
        for suffix, count in endings.items()
        if suffix in _OTHER_FORMATS
    ]
