"""What `evaluation` scores: the label section against the predictions' list or section."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from segnet.cases.classes import Classes, count_values
from segnet.cases.problems import for_each
from segnet.config.schema import Data
from segnet.errors import UserError, counted, listed
from segnet.evaluation.pairs import Entry
from segnet.niftynet import side_files
from segnet.niftynet.data_settings import classes_of
from segnet.niftynet.predictions import read_prediction
from segnet.niftynet.project import Project, no_section
from segnet.niftynet.reference import ClassValues, named_classes
from segnet.volumes.reading import read_label_map


def entries_to_score(
    project: Project, wanted: str | None, held_out: Iterable[str]
) -> tuple[str, list[Entry], Data]:
    """The name of the set, its subjects, and the data settings with their classes."""
    settings, roster = project.settings, project.roster
    if not settings.labels:
        raise no_section("label", "evaluation")
    listing = project.mask_folder / "inferred.csv"
    if not settings.inferred and not listing.is_file():
        raise UserError(
            f"there are no predictions: {listing} does not exist",
            remedy="run net_segment inference first; or name a section in [SEGMENTATION] inferred.",
        )
    labels = roster.files(settings.labels)
    inferred = roster.files(settings.inferred) or {listing.name: side_files.read_files(listing)}
    name, subjects = project.chosen(labels | inferred, wanted, held_out)
    subjects = roster.complete(labels | inferred, subjects)
    images = project.files_if_there(settings.images, "The report has no pictures")
    shown = all(subject in files for files in images.values() for subject in subjects)
    cases = project.cases(subjects, images if shown else {}, labels, {})
    (masks,) = inferred.values()
    entries = [Entry(case, masks[case.name], own=not settings.inferred) for case in cases]
    data = project.config.data.model_copy(update={"classes": _classes(project, entries)})
    classes = Classes.declared(data)
    return (
        name,
        [
            replace(e, read=partial(read_prediction, classes, e.case.label_files[0]))
            for e in entries
        ],
        data,
    )


def _classes(project: Project, entries: list[Entry]) -> ClassValues:
    data, settings, reference = project.config.data, project.settings, project.reference
    lines = reference.lines() if settings.label_normalisation else {}
    if classes := classes_of(data, settings, reference, lines):
        return classes
    found = for_each(entries, lambda e: count_values(read_label_map(e.case.label_files[0])), 1)
    values = sorted({value for own in found for value in own} - {0, data.ignore_label})
    if data.num_classes not in (None, len(values) + 1):
        raise UserError(
            f"{reference.path} has no label mapping, and the label maps hold "
            f"{counted(len(values) + 1, 'value')} where num_classes is {data.num_classes}: "
            f"{listed([0, *values])}",
            remedy="use the histogram_ref_file of the training, or correct num_classes.",
        )
    return named_classes([value] for value in (0, *values))
