"""What the DICOM headers of a case say, and whether its files are the ones that are meant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segnet.data.case import Case
from segnet.errors import UserError
from segnet.io.raw import ScanTags
from segnet.io.reading import read_tags

# What anonymisers and spreadsheets put where there is no identifier.
_PLACEHOLDER = re.compile(
    r"anon(ym(ous|i[sz]ed))?|unknown|none|null|nan?|noid|removed|deidentified|patient(id)?|x{3,}|"
)


@dataclass(frozen=True)
class CaseTags:
    modalities: tuple[str | None, ...]  # One for each image file.
    patient_id: str | None  # Never to be stored or shown as it is.


def real_id(text: str | None) -> str | None:
    return None if _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text or "").lower()) else text


def case_tags(case: Case) -> CaseTags:
    return _summary(case, _tags_by_file(case))


def check_same_patient(case: Case, masks: Sequence[Path] = ()) -> CaseTags:
    """Positions can be compared only within one frame of reference. `masks` are further files."""
    found = _tags_by_file(case, masks)
    ids = [(file, real_id(tags.patient_id)) for file, tags in found]
    frames = [(file, tags.frame_of_reference) for file, tags in found]
    for what, values in (("patient", ids), ("frame of reference", frames)):
        known = [(file, value) for file, value in values if value]
        others = [file for file, value in known if value != known[0][1]]
        if others and not case.allow_unusual:
            raise UserError(
                f"{others[0]} is of another {what} than {known[0][0]}, as their DICOM tags say",
                remedy="pair each scan with the channels and the SEG of its own study. If they are "
                "registered, and only their tags differ, list the case in data.allow_unusual.",
            )
    return _summary(case, found)


def check_wanted_series(case: Case) -> None:
    """A mask of another sequence gets a note, but a model that learnt from one shows nothing."""
    for name, path in case.images.items():
        if (wanted := case.series.get(name)) and path.is_dir():
            from segnet.io.dicom_series import check_fit  # pydicom is slow to load.

            check_fit(path, wanted)


def _summary(case: Case, found: Sequence[tuple[str, ScanTags]]) -> CaseTags:
    return CaseTags(
        tuple(tags.modality for _, tags in found[: len(case.images)]),
        next(filter(None, (real_id(tags.patient_id) for _, tags in found)), None),
    )


def _tags_by_file(case: Case, masks: Sequence[Path] = ()) -> list[tuple[str, ScanTags]]:
    """The images come first. Channels are named too, since several may lie in one folder."""
    return [
        *((f"'{name}' in {p}", _read(p, case.series.get(name))) for name, p in case.images.items()),
        *((str(path), _read(path, as_labels=True)) for path in (*case.label_files, *masks)),
        *((str(path), _read(path)) for path in case.maps.values()),
    ]


def _read(path: Path, series: str | None = None, as_labels: bool = False) -> ScanTags:
    try:
        return read_tags(path, series, as_labels)
    except UserError:  # Whoever needs the file's voxels says what is wrong with it.
        return ScanTags()
