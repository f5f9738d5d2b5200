"""Where the masks come from: none of an older scan or model is scored, and training cases apart."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from segnet.data.load import read_scan
from segnet.errors import UserError
from segnet.evaluation.pairs import EvalCase, Subset
from segnet.inference.identity import has_changed, identity_of
from segnet.inference.records import MaskRecords, records_by_mask
from segnet.runtime.parallel import for_each
from segnet.stored.masks import MaskRecord
from segnet.stored.run import ModelCard
from segnet.volumes.notices import collect_notices
from segnet.volumes.orientation import oriented
from segnet.volumes.slices import upright
from segnet.volumes.volume import content_checksum

log = logging.getLogger(__name__)

IsOfModel = Callable[[EvalCase, MaskRecord], bool]
_INFER_AGAIN = "run net_segment infer again."
_AS_THEY_ARE = "To score masks as they are, name their folder with --predictions."


def with_provenance(
    cases: Sequence[EvalCase], card: ModelCard | None, is_of_model: IsOfModel | None, threads: int
) -> list[EvalCase]:
    """Each case gets its subset, or else a problem.

    With `is_of_model`, the scores will count as one model's, so every mask must be its own.
    """
    records = records_by_mask(case.prediction for case in cases)

    def work(case: EvalCase) -> EvalCase:
        if case.source.problem:
            return case
        try:
            if case.prediction in records:
                _check_scan(case, records[case.prediction])
            if is_of_model:
                _check_model(case, records.get(case.prediction), is_of_model)
        except UserError as error:
            return replace(case, source=replace(case.source, problem=error))
        return replace(case, subset=_subset(case, records.get(case.prediction), card))

    return for_each(cases, work, threads)


def mask_records(cases: Sequence[EvalCase]) -> dict[str, MaskRecord]:
    """By case, for the masks that segnet made and nobody edited."""
    records = records_by_mask(case.prediction for case in cases)
    known = (case for case in cases if case.prediction in records)
    found = {case.name: records[case.prediction].intact(case.prediction) for case in known}
    return {name: record for name, record in found.items() if record}


def is_of_scan(case: EvalCase, record: MaskRecord) -> bool:
    """Whether the mask was made from the case's files as they are now."""
    place = case.prediction.parent
    return _has_scans(case) and not has_changed(identity_of(case.source, place), record.scan)


def _has_scans(case: EvalCase) -> bool:
    return bool(case.source.images) and all(path.exists() for path in case.source.images.values())


def _check_scan(case: EvalCase, records: MaskRecords) -> None:
    if not _has_scans(case):
        return
    now, mask = identity_of(case.source, records.folder), case.prediction
    # Beside masks that a call names, the scans may be converted copies, or one channel of several.
    for then in (record.scan for record in records.origins(mask)):
        if has_changed(now, then) and (case.own or now.is_version_of(then)):
            raise UserError(
                f"its scan is not the one that the mask was made from  {mask}", remedy=_INFER_AGAIN
            )


def _check_model(case: EvalCase, records: MaskRecords | None, is_of_model: IsOfModel) -> None:
    origins = records.origins(case.prediction) if records else []
    others = [record for record in origins if not is_of_model(case, record)]
    if any(record.weights for record in others):
        raise UserError(
            f"the mask is from an older model, or from a checkpoint  {case.prediction}",
            remedy="run net_segment infer again, or give evaluate the inference.checkpoint that "
            f"infer had. {_AS_THEY_ARE}",
        )
    if others or not origins:
        raise UserError(
            f"nothing shows that the mask is from the present model  {case.prediction}",
            remedy=f"{_INFER_AGAIN} {_AS_THEY_ARE}",
        )


def _subset(case: EvalCase, records: MaskRecords | None, card: ModelCard | None) -> Subset:
    """`infer` records it with each mask; for others, the `card` is asked."""
    origins = records.origins(case.prediction) if records else []
    if any(record.trained_on for record in origins):
        return "training"
    if any(record.seen_unlabelled for record in origins):
        return "unlabelled"
    if records and records.intact(case.prediction):
        return "held_out"
    # What another tool trained on cannot be known, so nothing is called held out.
    if not card or (checksum := scan_checksum(case, card)) not in card.training_checksums:
        return "unknown"
    return "unlabelled" if checksum in card.unlabelled_checksums else "training"


def scan_checksum(case: EvalCase, card: ModelCard) -> str | None:
    """As the card has those of its training scans."""
    if len(case.source.images) != len(card.model.channels):
        return None
    try:
        with collect_notices():
            scan = read_scan(case.source, card.model.channels)
    except UserError as error:
        log.warning("whether the model trained on %s is unknown: %s", case.name, error.what)
        return None
    reoriented = oriented(upright(scan), card.model.preprocessing.orientation)
    return content_checksum(reoriented)
