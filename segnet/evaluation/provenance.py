"""Where the masks come from: none of an older scan or model is scored, and training cases apart."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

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
    masks = [mask for case in cases for mask in (case.prediction, case.compared) if mask]
    records = records_by_mask(masks)

    def work(case: EvalCase) -> EvalCase:
        if case.source.problem:
            return case
        try:
            for mask in (case.prediction, case.compared):
                if mask and mask in records:
                    _check_scan(case, mask, records[mask])
            if is_of_model:
                _check_model(case, records.get(case.prediction), is_of_model)
        except UserError as error:
            return replace(case, source=replace(case.source, problem=error))
        return replace(case, subset=_subset(case, records.get(case.prediction), card))

    return for_each(cases, work, threads)


def _check_scan(case: EvalCase, mask: Path, records: MaskRecords) -> None:
    if not case.source.images or not all(path.exists() for path in case.source.images.values()):
        return
    now = identity_of(case.source, records.folder)
    # Beside masks that a call names, the scans may be converted copies, or one channel of several.
    is_its_scan = case.own and mask == case.prediction
    for then in (record.scan for record in records.origins(mask)):
        if has_changed(now, then) and (is_its_scan or now.is_version_of(then)):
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
    if not card or (checksum := _scan_checksum(case, card)) not in card.training_checksums:
        return "unknown"
    return "unlabelled" if checksum in card.unlabelled_checksums else "training"


def _scan_checksum(case: EvalCase, card: ModelCard) -> str | None:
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
