"""What tells one RTSTRUCT or SEG from the others of its series."""

from dataclasses import dataclass
from pathlib import Path

import pydicom

from segnet.io.dicom_tags import parsing
from segnet.io.raw import ScanTags
from segnet.io.reading import holds_contours, read_tags


@dataclass(frozen=True)
class LabelObject:
    file: Path
    uid: str
    is_contours: bool
    title: str
    made: str  # Its date and time, which sort as text. Empty if it does not say.
    tags: ScanTags
    drawn_on: tuple[str, ...]  # The UIDs of the series that it refers to.


def label_object(file: Path) -> LabelObject:
    own, is_contours = read_tags(file, as_labels=True), holds_contours(file)
    with parsing(file):
        tags = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        titles = (tags.get(n) for n in ("SeriesDescription", "StructureSetLabel", "ContentLabel"))
        moments = (
            f"{tags.get(f'{what}Date')}{tags.get(f'{what}Time') or ''}"
            for what in ("StructureSet", "Content", "InstanceCreation", "Series")
            if tags.get(f"{what}Date")
        )
        studies = (tags, *tags.get("StudiesContainingOtherReferencedInstancesSequence", ()))
        named = [
            series for study in studies for series in study.get("ReferencedSeriesSequence", ())
        ]
        return LabelObject(
            file,
            str(tags.get("SOPInstanceUID")),
            is_contours,
            " / ".join(dict.fromkeys(str(title) for title in titles if title)),
            next(moments, ""),
            own,
            own.series_uids
            if is_contours
            else tuple(str(s.get("SeriesInstanceUID")) for s in named),
        )
