"""Which of the cases to be scored were trained on. They are known by their voxels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segnet.cases.problems import for_each
from segnet.cases.scans import read_scan
from segnet.errors import UserError
from segnet.evaluation.pairs import Entry, Seen
from segnet.inference.outputs import MaskFolder
from segnet.model.folder import CARD_FILE, ModelCard, load_model
from segnet.volumes.orientation import oriented
from segnet.volumes.remarks import collecting
from segnet.volumes.volume import content_checksum

log = logging.getLogger(__name__)


def with_what_trained(entries: Sequence[Entry], model_dir: Path, threads: int) -> list[Entry]:
    """`infer` notes it beside each mask. For any other mask, the config's model is asked."""
    folders = {folder: MaskFolder(folder) for folder in {e.prediction.parent for e in entries}}
    card = load_model(model_dir)[0] if (model_dir / CARD_FILE).is_file() else None

    def seen(entry: Entry) -> Seen:
        noted = folders[entry.prediction.parent].trained_on(entry.prediction)
        if noted is not None:
            return "training" if noted else "held_out"
        # What another tool trained on cannot be known, so nothing is called held out.
        return "training" if card and _trained_on(entry, card) else "unknown"

    return for_each(entries, lambda entry: replace(entry, seen=seen(entry)), threads)


def _trained_on(entry: Entry, card: ModelCard) -> bool:
    if entry.case.problem or len(entry.case.images) != len(card.model.channels):
        return False
    try:
        with collecting():
            scan = read_scan(entry.case, card.model.channels)
    except UserError as error:
        log.warning("whether the model trained on %s is unknown: %s", entry.name, error.what)
        return False
    upright = oriented(scan, card.model.preparation.orientation)
    return content_checksum(upright) in card.training_checksums
