"""Settings that the paired cases call for: series, classes, patients, orientation."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions
from segnet.data.palettes import classes_by_colour
from segnet.discovery.layout import Setting
from segnet.discovery.picks import Picks, flag, offer
from segnet.discovery.structures import structure_settings
from segnet.errors import UserError
from segnet.io.formats import is_picture
from segnet.io.reading import read_raw, read_segment_names, read_segmentation
from segnet.volumes.alignment import shares_lattice
from segnet.volumes.notices import collect_notices

if TYPE_CHECKING:  # pydicom is imported only if there is DICOM.
    from segnet.io.dicom_series import Series


def settings_for(cases: Sequence[Case], picks: Picks, has_series: bool) -> dict[str, Setting]:
    settings = {}
    with collect_notices():  # It is for `check` to say what is odd.
        if picks.series and not has_series:
            settings["series"] = Setting(_picked_series(cases, picks.series))
        elif not has_series and (series := _labelled_series(cases)):
            settings["series"] = Setting(series, "The label maps lie on this series' grid.")
        scheme = ReadOptions.of(Data()).with_structures_of(cases).scheme
        names = () if scheme.is_open else scheme.foreground_names
        if (colours := classes_by_colour(scheme)) and not picks.classes:
            settings["classes"] = Setting(colours, "The masks' colours. Rename the classes.")
        elif names or picks.classes:
            values = {} if colours else {name: scheme.values[name][0] for name in names}
            settings |= structure_settings(cases, values, picks.classes)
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


def _picked_series(cases: Sequence[Case], wanted: str) -> str:
    """It is tried on the first case. `check` tries it on all."""
    from segnet.io.dicom_series import chosen

    if not (folders := [path for path in cases[0].images.values() if path.is_dir()]):
        raise UserError("--series is for folders of DICOM files", remedy="leave it out.")
    chosen(folders[0], wanted)
    return wanted


def _labelled_series(cases: Sequence[Case]) -> str | None:
    """Where a folder holds several series, the labels show which one they were drawn on."""
    folders = [(case, path) for case in cases for path in case.images.values() if path.is_dir()]
    if not folders:
        return None
    from segnet.io import dicom_series

    found = []
    for case, path in folders:
        try:
            found.append((case, path, dicom_series.without_asides(dicom_series.series_in(path))))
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
        if len(series) > 1 and dicom_series.matching(series, wanted) != [right]:
            raise offer(
                f"{path} is ambiguous: no label map's grid tells which series is meant",
                [flag("series", one.description or one.uid) for one in series],
                [str(one) for one in series],
            )
    return wanted


def _fits(case: Case, folder: Path, series: "Series") -> bool:
    from segnet.io import dicom_series

    if not case.label_files:
        return False
    try:
        grid = dicom_series.stacked(folder, series)[1]
        file = case.label_files[0]
        if read_segment_names(file) is None:
            return shares_lattice(read_raw(file, as_labels=True).geometry, grid)
        return shares_lattice(read_segmentation(file, grid)[0].geometry, grid)
    except UserError:  # Such as a localiser, whose slices make no volume.
        return False
