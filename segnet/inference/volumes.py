"""volumes.csv: a row for each mask and class, and for each scan that failed."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from segnet.inference.identity import has_changed
from segnet.inference.records import MaskRecords
from segnet.io.class_files import file_of_class, without_format
from segnet.runtime.files import checksum, write_csv
from segnet.runtime.own_files import own_or_free, replacing, why_not_own
from segnet.stored.masks import Failure, MaskRecord

TABLE_FILE = "volumes.csv"
_COLUMNS = ["case", "class", "voxels", "volume_ml", "mask", "note", "confidence"]
_Row = list[object]


def write_volumes(
    records: MaskRecords, failures: Mapping[str, Failure], weights: Collection[str], overwrite: bool
) -> Path:
    """`weights` are the checksums of the present call's models."""
    table = records.folder / TABLE_FILE
    overwrite = overwrite or _is_in_manifest(records)
    if not overwrite:
        table = own_or_free(table)
    rows = [
        row
        for mask, record in records.masks()
        for row in _rows(records, mask, record, failures.get(stem_of(records, mask)), weights)
    ]
    rows += [[own.case, None, None, None, None, own.note, None] for own in failures.values()]
    with replacing(records.folder, {table.name: None}, overwrite) as staged:
        write_csv(staged / table.name, _COLUMNS, sorted(rows, key=lambda row: str(row[0])))
    return table


def remove_volumes(records: MaskRecords) -> None:
    """Before a mask is replaced, so that no kill leaves the old mask's volumes beside the new."""
    table = records.folder / TABLE_FILE
    if _is_in_manifest(records) or not why_not_own(table):
        table.unlink(missing_ok=True)


def stem_of(records: MaskRecords, mask: Path) -> str:
    """The name under which a scan's failure is kept, whatever the format."""
    return records.name_of(without_format(mask))


def _is_in_manifest(records: MaskRecords) -> bool:
    table = records.folder / TABLE_FILE
    return table.is_file() and checksum(table) == records.manifest.table


def _rows(
    records: MaskRecords,
    mask: Path,
    newest: MaskRecord,
    failure: Failure | None,
    weights: Collection[str],
) -> Iterator[_Row]:
    intact = records.intact(mask)
    record = intact or newest
    failed = failure.scan if failure else None
    has_failed = failed is not None and failed.is_version_of(record.scan)
    if not intact:
        counts, notes = False, ["has a mask that was changed after segnet wrote it."]
    elif failed and has_failed and has_changed(failed, record.scan):
        counts, notes = False, ["has changed since this mask was made."]
    else:
        counts, notes = True, list(record.notes)
        if has_failed:
            notes.append("has this mask from an earlier call, and failed in a later one.")
    if not set(record.weights) <= set(weights):
        notes.append("has a mask from another model than that of the latest call.")
    for name, count in record.voxels.items():
        voxels = count if counts else None
        volume = count * record.voxel_ml if counts and record.voxel_ml else None
        sure = record.confidence.get(name) if counts else None
        file = records.name_of(file_of_class(mask, name))
        yield [record.case, name, voxels, volume, file, " ".join(notes), sure]
