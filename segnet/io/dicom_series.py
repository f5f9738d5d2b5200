"""Finding the series in a folder or a file, and choosing one."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom.uid import SecondaryCaptureImageStorage

from segnet.errors import UserError
from segnet.io.dicom_channels import channel_names
from segnet.io.dicom_files import no_scan, segmentations, slice_files
from segnet.io.dicom_headers import Slice, slices_in
from segnet.io.dicom_pixels import values_of
from segnet.io.dicom_stack import SAME_PLACE_MM, are_alike, heights_mm, stack
from segnet.text import join_some, plural
from segnet.volumes.geometry import Geometry
from segnet.volumes.notices import collect_notices, warn

_UID = re.compile(r"\d+(\.\d+){2,}")


@dataclass(frozen=True)
class Series:
    uid: str
    description: str
    slices: Sequence[Slice]
    asides: Sequence[Slice] = ()  # Localisers and dose pages that lay among its slices.

    @cached_property
    def volumes(self) -> dict[str, list[Slice]]:
        """By name, where each place has several echoes, phases or b-values. Else there is one."""
        return _volumes(self.slices) or {"": list(self.slices)}

    @property
    def is_aside(self) -> bool:
        return all(one.is_aside for one in self.slices)

    def __str__(self) -> str:
        volumes = f"  volumes {join_some(self.volumes)}" if len(self.volumes) > 1 else ""
        return f"'{self.description}'  {plural(len(self.slices), 'slice')}  UID {self.uid}{volumes}"


def series_in(path: Path) -> list[Series]:
    files: dict[tuple[str, str], dict[object, Sequence[Slice]]] = defaultdict(dict)
    for file in slice_files(path) if path.is_dir() else [path]:
        if own := slices_in(file):
            instance, position = own[0].instance, own[0].position_mm
            known = files[instance.series_uid, instance.description]
            key = instance.uid, None if position is None else position.tobytes()
            # A second copy of a file is no second slice. Anonymisers also give echoes one UID.
            first = known.setdefault(key, own)
            if first is not own and not np.array_equal(values_of(first), values_of(own)):
                known[file] = own
    found = [
        Series(*key, *_parted([one for own in slices.values() for one in own]))
        for key, slices in sorted(files.items(), key=lambda item: item[0][::-1])
    ]
    return _joined(path, found) or found


def chosen(path: Path, wanted: str | None) -> Series:
    if not (found := series_in(path)):
        if segmentations(path):
            raise no_scan(path)
        raise UserError(f"{path} holds no DICOM image", remedy="check the path.")
    fitting = without_asides(matching(found, wanted) if wanted else found)
    if len(fitting) == 1:
        return fitting[0]
    only, *others = without_asides(found)
    if wanted and not (fitting or others or len(only.volumes) > 1 or _UID.fullmatch(wanted)):
        warn("data.series does not fit, so the only series is taken", path)
        return only
    raise UserError(
        f"{path} holds {len(found)} series"
        + (f", and data.series fits {len(fitting) or 'none'} of them" if wanted else ""),
        details=[str(series) for series in found],
        remedy="pick one by its description or UID, with data.series or a series column in "
        "data.cases.",
    )


def check_fit(path: Path, wanted: str) -> None:
    """`chosen` takes a folder's only series whatever is wanted; this does not."""
    if not matching(found := series_in(path), wanted):
        raise UserError(
            f"{path} holds no series that data.series fits",
            details=[str(series) for series in found],
            remedy="if this series is meant, add its description to data.series, as in 't2|tse'; "
            "if not, list the case in data.exclude.",
        )


def any_slice(path: Path, wanted: str | None) -> Slice:
    with collect_notices():  # Reading says them.
        return chosen(path, wanted).slices[0]


def stacked(path: Path, series: Series) -> tuple[list[Slice], Geometry]:
    """The slices of its first volume from bottom to top, and their grid."""
    return stack(path, next(iter(series.volumes.values())))


def without_asides(found: Sequence[Series]) -> list[Series]:
    """A scout or a dose report counts only where there is nothing else."""
    return [series for series in found if not series.is_aside] or list(found)


def matching(found: Sequence[Series], wanted: str) -> list[Series]:
    """By UID or whole description; failing that, by a regular expression on the description.

    The name of a volume, alone or after these, picks that volume of a series.
    """
    exact = [s for s in found if _equals(wanted, [s.uid, s.description])]
    return (
        exact
        or _picked(found, lambda names: _equals(wanted, names))
        or [s for s in found if _is_found(wanted, [s.description])]
        or _picked(found, lambda names: _is_found(wanted, names[:2]))
    )


def _picked(found: Sequence[Series], fits: Callable[[list[str]], bool]) -> list[Series]:
    """Each series with only those volumes that fit, by one of their three spellings."""
    parts = []
    for series in (series for series in found if len(series.volumes) > 1):
        slices = []
        for name, own in series.volumes.items():
            if fits([name, f"{series.description} {name}", f"{series.uid} {name}"]):
                slices += own
        if slices:
            parts.append(replace(series, slices=slices))
    return parts


def _equals(wanted: str, names: Iterable[str]) -> bool:
    return wanted.casefold() in map(str.casefold, names)


def _is_found(wanted: str, names: Iterable[str]) -> bool:
    try:
        return any(re.search(wanted, name, re.IGNORECASE) for name in names)
    except re.error:  # Such as `*tse2d1`, which can only be meant as text.
        return any(wanted.casefold() in name.casefold() for name in names)


def _parted(slices: Sequence[Slice]) -> tuple[list[Slice], list[Slice]]:
    """The slices of the scan, and the pictures that scanners put among them.

    Not all say that they are localisers. One of another shape and another type is no slice either.
    """
    proper = [one for one in slices if not one.is_aside] or slices
    types = [(one.instance.sop_class, one.instance.image_type) for one in proper]
    usual, count = Counter(types).most_common(1)[0]
    alike = are_alike(proper, proper[types.index(usual)])
    # A screenshot may have copied the size and the place of a slice.
    other_kind = None if usual[0] == SecondaryCaptureImageStorage else SecondaryCaptureImageStorage
    kept = {
        one
        for one, own, fits in zip(proper, types, alike, strict=True)
        if own == usual or count <= len(proper) / 2 or (fits and own[0] != other_kind)
    }
    return [one for one in slices if one in kept], [one for one in slices if one not in kept]


def _volumes(slices: Sequence[Slice]) -> dict[str, list[Slice]] | None:
    """None unless all places have the same kinds of slices, and the tags put these in order."""
    if any(one.position_mm is None for one in slices):
        return None
    heights = heights_mm(slices)
    order = np.argsort(heights, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(heights[order]) > 10 * SAME_PLACE_MM) + 1)
    if len(places[0]) == 1 or len(set(map(len, places))) > 1:
        return None
    if not are_alike(slices, slices[0]).all():
        return None
    rows = [sorted((slices[n] for n in own), key=lambda one: one.kind) for own in places]
    if any(len({one.kind for one in row}) < len(row) for row in rows):
        return None
    if len({tuple(one.kind.contrast for one in row) for row in rows}) > 1:
        return None
    names = channel_names([one.kind for one in rows[0]])
    return {name: [row[n] for row in rows] for n, name in enumerate(names)}


def _joined(path: Path, found: Sequence[Series]) -> list[Series] | None:
    """By default, SimpleITK gives each slice that it writes a series of its own."""
    kinds = {(len(series.slices), series.description) for series in found}
    if len(found) < 3 or kinds != {(1, found[0].description)}:
        return None
    whole = replace(found[0], slices=[series.slices[0] for series in found])
    try:
        is_even = not stack(path, whole.slices)[1].slices_mm
    except UserError:  # They are no one volume, and are listed as the series that they claim to be.
        return None
    if not is_even:
        return None
    warn("each slice has its own series UID; they lie evenly, and are read as one", path)
    return [whole]
