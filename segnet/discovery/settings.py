"""Settings that the paired cases call for: series, names of structures, priority."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, named_masks
from segnet.data.palettes import classes_by_colour
from segnet.discovery.layout import Setting
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.reading import read_raw, read_segment_names, read_segmentation
from segnet.labels.scheme import name_key
from segnet.text import join_some
from segnet.volumes.alignment import shares_lattice
from segnet.volumes.notices import collect_notices

if TYPE_CHECKING:  # pydicom is imported only if there is DICOM.
    from segnet.io.dicom_series import Series

_NESTED = 0.8  # Of the smaller structure.
_MOST_READ = 300  # Label files, in the search for structures that overlap.


def settings_for(cases: Sequence[Case]) -> dict[str, Setting]:
    settings = {}
    with collect_notices():  # It is for `check` to say what is odd.
        if series := _labelled_series(cases):
            settings["series"] = Setting(series, "The label maps lie on this series' grid.")
        scheme = ReadOptions.of(Data()).with_structures_of(cases).scheme
        if colours := classes_by_colour(scheme):
            settings["classes"] = Setting(colours, "The masks' colours. Rename the classes.")
        elif not scheme.is_open:
            values = {name: scheme.values[name][0] for name in scheme.foreground_names}
            settings["classes"] = Setting(
                values, "The structures' names, and values for the masks."
            )
            if priority := _priority_of_nested(cases, list(values)):
                settings["priority"] = Setting(priority, "Each lies inside a later one, and wins.")
    if patient := _patient(cases):
        settings["patient"] = Setting(patient, "Keeps a folder's scans on one side of the split.")
    if all(is_picture(file) for case in cases for file in case.images.values()):
        settings["orientation"] = Setting("file", "Pictures have no left and right of a patient.")
    return settings


def _patient(cases: Sequence[Case]) -> str | None:
    """Such as patient7/patient7_frame1 and patient7/patient7_frame9."""
    folders = {case.name: next(iter(case.images.values())).parent.name for case in cases}
    forms = {re.sub(r"\d+", r"\\d+", re.escape(folder)) for folder in folders.values()}
    shared = 1 < len(set(folders.values())) < len(cases)
    if shared and len(forms) == 1 and all(name.startswith(f) for name, f in folders.items()):
        return f"^({forms.pop()})"
    return None


def _labelled_series(cases: Sequence[Case]) -> str | None:
    """Where a folder holds several series, the labels show which one they were drawn on."""
    folders = [(case, path) for case in cases for path in case.images.values() if path.is_dir()]
    if not folders:
        return None
    from segnet.io import dicom_series

    found = []
    for case, path in folders:
        try:
            found.append((case, path, dicom_series.series_in(path)))
        except UserError:  # `check` lists it, with all else that is damaged.
            continue
    if all(len(series) <= 1 for *_, series in found):
        return None
    drawn_on = []
    for case, path, series in found:
        fitting = series if len(series) == 1 else [s for s in series if _fits(case, path, s)]
        drawn_on.append(fitting[0] if len(fitting) == 1 else None)
    descriptions = sorted({series.description for series in drawn_on if series})
    wanted = f"^({'|'.join(map(re.escape, descriptions))})$"
    wanted = descriptions[0] if len(descriptions) == 1 and descriptions[0] else wanted
    for (_, path, series), right in zip(found, drawn_on, strict=True):
        if series and dicom_series.matching(series, wanted) != [right]:
            raise UserError(
                f"{path} is ambiguous: its label map's grid does not tell which series is meant",
                details=[str(one) for one in series],
                remedy="write a config with data.series (see docs/data.md), or keep one series in "
                "each case's folder and run init again.",
            )
    return wanted


def _fits(case: Case, folder: Path, series: "Series") -> bool:
    from segnet.io import dicom_series

    try:
        grid = dicom_series.stacked(folder, series)[1]
        file = case.label_files[0]
        if read_segment_names(file) is None:
            return shares_lattice(read_raw(file, as_labels=True).geometry, grid)
        return shares_lattice(read_segmentation(file, grid)[0].geometry, grid)
    except UserError:  # Such as a localiser, whose slices make no volume.
        return False


def _priority_of_nested(cases: Sequence[Case], names: Sequence[str]) -> list[str]:
    """A structure inside another can only be meant to win. Other overlaps are for the user."""
    spelt = {name_key(name): name for name in names}
    inside: set[tuple[str, str]] = set()
    for case in cases[: max(_MOST_READ // max(len(names), 1), 1)]:
        try:
            masks = {
                m.name: np.flatnonzero(m.inside)
                for m in named_masks(case, None, ReadOptions.of(Data()))
            }
        except UserError:
            continue
        drawn = {
            spelt[name_key(n)]: own for n, own in masks.items() if name_key(n) in spelt and len(own)
        }
        for (one, own), (other, others) in permutations(drawn.items(), 2):
            smaller = len(own) < len(others) and others[0] <= own[len(own) // 2] <= others[-1]
            if smaller and np.isin(own, others, assume_unique=True).mean() >= _NESTED:
                inside.add((one, other))
    if both := [pair for pair in inside if pair[::-1] in inside]:
        raise UserError(
            f"the structures {join_some(both[0])} are ambiguous: either can lie inside the other",
            remedy="write a config with data.priority (see docs/data.md).",
        )
    depth = Counter(inner for inner, _ in inside)
    return sorted({name for pair in inside for name in pair}, key=lambda n: (-depth[n], n))
