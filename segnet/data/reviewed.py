"""The masks of `data.reviewed`, which win over a case's own labels."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segnet.config.schema import Data
from segnet.data.case import TEST_PREFIX, Case
from segnet.errors import UserError
from segnet.io.formats import is_scan, mask_stem
from segnet.stored.reviewed import SUFFIX, NamedClass, ReviewedFolder
from segnet.text import join_some, nfc, plural

log = logging.getLogger(__name__)

Masks = Mapping[str, Sequence[Path]]  # By case, with a test case as test/NAME.
_BELOW_A_MASKS_255 = 254
_ABOVE_ANY_ATLAS = 2**15 - 1


def reviewed_masks(folder: Path | None) -> Masks:
    """In any format, since other programs may save there too."""
    found = defaultdict(list)
    for prefix in ("", TEST_PREFIX) if folder else ():
        for file in sorted(Path(folder or "", prefix).glob("*")):
            if is_scan(file):
                found[prefix + nfc(mask_stem(file))].append(file)
    return dict(found)


def with_reviewed_settings(data: Data) -> Data:
    """With what the config leaves open: the classes that the page named, and a value to ignore."""
    if data.reviewed is None:
        return data
    data = with_named_classes(data, ReviewedFolder(data.reviewed).classes())
    if data.ignore_label is None and reviewed_masks(data.reviewed):
        data = data.model_copy(update={"ignore_label": not_drawn_value(data)})
    return data


def with_named_classes(data: Data, named: Sequence[NamedClass]) -> Data:
    if data.classes is not None or not (kept := [own for own in named if not own.removed]):
        return data
    gone = [name for own in named if own.removed for name in (own.name, *own.earlier_names)]
    aliases = {own.name: own.earlier_names for own in kept} | {"background": tuple(gone)}
    changes = {
        "classes": {own.name: (own.value,) for own in kept},
        "aliases": {name: own for name, own in aliases.items() if own} | data.aliases,
        "colours": {own.name: own.colour for own in kept} | data.colours,
    }
    return data.model_copy(update=changes)


def not_drawn_value(data: Data) -> int:
    """It is no class's, even where the label maps are still to tell the classes."""
    if data.ignore_label is not None:
        return data.ignore_label
    taken = {value for own in (data.classes or {}).values() for value in own}
    return _BELOW_A_MASKS_255 if taken and _BELOW_A_MASKS_255 not in taken else _ABOVE_ANY_ATLAS


def with_reviewed(cases: Sequence[Case], masks: Masks, prefix: str = "") -> list[Case]:
    return [_with_mask(case, masks.get(prefix + case.name, ())) for case in cases]


def _with_mask(case: Case, files: Sequence[Path]) -> Case:
    # A folder of scans or labels may happen to have the default's name.
    own = {file.resolve() for file in case.files} if files else set()
    if not files or any(file.resolve() in own for file in files):
        return case
    if len(files) > 1:
        several = UserError(
            f"has several masks in data.reviewed: {join_some(files)}", remedy="keep one."
        )
        return replace(case, problem=case.problem or several)
    return as_reviewed(replace(case, label=files[0], structures={}))


def as_reviewed(case: Case) -> Case:
    """A mask that the page saved has a segment for each class that it tells of."""
    if case.label and case.label.name.endswith(SUFFIX):
        return replace(case, not_drawn=(), missing_structures="not_drawn")
    return case


def reviewed_folder_of(case: Case) -> Path | None:
    """The review's folder that holds its label map, if one does."""
    places = case.label.parents[:2] if case.label and is_scan(case.label) else ()
    return next((place for place in places if ReviewedFolder(place).is_marked), None)


def log_reviewed(folder: Path, cases: Sequence[Case], known: Sequence[str]) -> None:
    """`known` are the names of all cases, also of those that are left out."""
    masks = reviewed_masks(folder)
    files = {file for own in masks.values() for file in own}
    if count := sum(case.label in files for case in cases):
        log.info("Reviewed masks are the labels of %s: %s", plural(count, "case"), folder)
    if strays := sorted(masks.keys() - set(known)):
        log.warning("%s holds masks that are no case's: %s", folder, join_some(strays))
    if behind := ReviewedFolder(folder).journalled():
        log.warning(
            "the latest edits of %s are not in their masks yet. If net_segment review is not "
            "running, start it once.",
            join_some(behind),
        )


def began_as_prediction(case: Case) -> bool:
    """Whether its labels are a reviewed mask into which a model's prediction was accepted."""
    if case.label is None or not reviewed_folder_of(case):
        return False
    record = ReviewedFolder(case.label.parent).record(mask_stem(case.label))
    return bool(record and record.from_prediction)
