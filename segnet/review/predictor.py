"""The process that predicts. It answers each pickled request on its input, until that ends."""

import os
import pickle
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from segnet.config.schema import Settings
from segnet.data.case import Case
from segnet.errors import UserError
from segnet.inference.jobs import CaseJob
from segnet.inference.predictor import Ensemble, Prediction
from segnet.inference.store import PredictionStore
from segnet.pipeline.infer import segment
from segnet.pipeline.models import open_ensemble
from segnet.review.doubt import in_levels, write_doubt
from segnet.stored.reviewed import SUFFIX


@dataclass(frozen=True)
class ModelChoice:
    folder: Path
    weights: tuple[str, ...]  # Their checksums tell when the folder has a new model.
    settings: bytes  # Pickled, so that they can be a key.


@dataclass(frozen=True)
class Request:
    model: ModelChoice
    case: Case
    folder: Path


@dataclass(frozen=True)
class Failure:
    why: str
    is_of_model: bool  # So no other case need be tried.


class _StoreWithDoubt(PredictionStore):
    """Beside each mask, it keeps where the model is unsure."""

    wants_doubt = True

    def write(self, prediction: Prediction, mask: Path, *more: Any, **named: Any) -> None:
        if prediction.doubt is not None:
            write_doubt(in_levels(prediction.doubt), mask)
        super().write(prediction, mask, *more, **named)


@lru_cache(maxsize=1)
def _ensemble(model: ModelChoice) -> Ensemble:
    settings: Settings = pickle.loads(model.settings)
    return open_ensemble([model.folder], settings)


def _answer(request: Request) -> Failure | None:
    case = request.case
    try:
        job = CaseJob(case, _ensemble(request.model), request.folder, case.name, SUFFIX)
        outcome = segment([job], _StoreWithDoubt(request.folder))
    except (UserError, OSError) as error:
        return Failure(str(error), is_of_model=True)
    errors = outcome.errors.get(case.name)
    return Failure("\n".join(map(str, errors)), is_of_model=False) if errors else None


def serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A user's network may print.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_answer(pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    from segnet.review import predictor  # Under its own name, which the pickles carry.

    predictor.serve()
