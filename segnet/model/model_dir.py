"""A model folder: model.json and weights.safetensors, or folds of these; also inside a zip file."""

import hashlib
import io
import json
import logging
import lzma
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor

from segnet.errors import UserError, first_line
from segnet.runtime.files import write_bytes, write_text
from segnet.stored.card import HeldOutScores
from segnet.stored.format import upgrade
from segnet.stored.run import ModelCard
from segnet.text import join_some

log = logging.getLogger(__name__)

CARD_FILE, WEIGHTS_FILE, FOLDS_FILE = "model.json", "weights.safetensors", "folds.json"
SCORES_FILE, README_FILE = "held-out.json", "card.txt"
_SCORES = TypeAdapter(dict[str, HeldOutScores])
_COPY_AGAIN = "copy the file again, or make it anew with net_segment export."
# RuntimeError is for a password or an unknown compression.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    weights: Mapping[str, Tensor]

    @classmethod
    def of(cls, card: ModelCard, weights: Mapping[str, Tensor]) -> "SavedModel":
        """The card gets the weights' checksum."""
        weights = plain_tensors(weights)
        checksum = hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
        return cls(card.model_copy(update={"weights_checksum": checksum}), weights)

    def files(self) -> dict[str, bytes]:
        """The card comes last, since it marks the model as finished."""
        return {
            WEIGHTS_FILE: safetensors.torch.save(dict(self.weights)),
            CARD_FILE: (self.card.model_dump_json(indent=2) + "\n").encode(),
        }


@dataclass(frozen=True)
class ModelDir:
    path: Path  # A zip file is read in place, and its folds are `model.zip/fold_K`.

    def __str__(self) -> str:
        return str(self.path)

    @property
    def zip_file(self) -> Path | None:
        return next((path for path in (self.path, self.path.parent) if path.is_file()), None)

    @property
    def is_finished(self) -> bool:
        return self._read(CARD_FILE) is not None

    def fold(self, number: int) -> Self:
        return type(self)(self.path / _fold_name(number))

    def members(self) -> list[Self]:
        """The folder itself, or else its folds, all of which must be finished."""
        if (note := self._read(FOLDS_FILE)) is None:
            return [self]
        if self.is_finished:
            log.warning(
                "%s holds folds, and a model that was trained without. That model is used; for "
                "the folds' ensemble, move its %s away.",
                self,
                CARD_FILE,
            )
            return [self]
        try:
            count = max(int(json.loads(note)["folds"]), 1)
        except (ValueError, KeyError, TypeError) as error:
            remedy = self._remedy("run its net_segment train again.")
            raise UserError(f"{self.path / FOLDS_FILE} is damaged", remedy=remedy) from error
        folds = [self.fold(number) for number in range(count)]
        check_folds_finished(folds)
        return folds

    def card(self) -> ModelCard:
        path, text = self.path / CARD_FILE, self._required(CARD_FILE)
        try:
            return ModelCard.model_validate(upgrade("model", json.loads(text), path))
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(f"{path} is damaged, or is not segnet's") from error

    def load(self) -> SavedModel:
        card, data = self.card(), self._required(WEIGHTS_FILE)
        if hashlib.sha256(data).hexdigest() != card.weights_checksum:
            raise self._damaged(
                f"{self.path / WEIGHTS_FILE} is damaged, or belongs to another model"
            )
        return SavedModel(card, safetensors.torch.load(data))

    def save(self, model: SavedModel) -> None:
        for name, data in model.files().items():
            write_bytes(self.path / name, data)

    def scores(self) -> dict[str, HeldOutScores]:
        """By set of cases. They may be of earlier weights, and no model depends on them."""
        return self._own_scores() or {}

    def save_scores(self, subset: str, scores: HeldOutScores) -> None:
        if (others := self._own_scores()) is not None:
            write_bytes(self.path / SCORES_FILE, _scores_note(others | {subset: scores}))

    def _own_scores(self) -> dict[str, HeldOutScores] | None:
        try:
            return _SCORES.validate_json(self._read(SCORES_FILE) or b"{}")
        except ValueError:
            log.warning(
                "%s is damaged, or is not segnet's. Until it is moved away, the model's card has "
                "no scores.",
                self.path / SCORES_FILE,
            )
            return None

    def save_fold_count(self, count: int) -> None:
        """So that a reader knows how many folds make the whole."""
        write_text(self.path / FOLDS_FILE, _folds_note(count))

    def _required(self, name: str) -> bytes:
        if (data := self._read(name)) is None:
            raise UserError(
                f"{self} holds no finished model: {name} is missing",
                remedy=self._remedy("check the path, or run net_segment train until it ends."),
            )
        return data

    def _read(self, name: str) -> bytes | None:
        archive, file = self.zip_file, self.path / name
        try:
            if archive:
                return _read_zipped(archive, file.relative_to(archive).as_posix())
            return file.read_bytes() if file.is_file() else None
        except PermissionError as error:
            raise UserError(
                f"{error.filename} may not be read", remedy="correct its permissions."
            ) from error
        except (*_UNREADABLE, OSError) as error:
            raise UserError(
                f"{archive or file} is cut short or damaged ({first_line(error)})",
                remedy=_COPY_AGAIN,
            ) from error

    def _damaged(self, what: str) -> UserError:
        remedy = "copy the model again, or run its net_segment train again to write it anew."
        return UserError(what, remedy=self._remedy(remedy))

    def _remedy(self, for_folder: str) -> str:
        return _COPY_AGAIN if self.zip_file else for_folder


def check_folds_finished(folds: Sequence[ModelDir]) -> None:
    waiting = [fold.path.name for fold in folds if not fold.is_finished]
    if waiting and len(folds) > 1:
        raise UserError(
            f"the cross-validation in {folds[0].path.parent} lacks {join_some(waiting)}",
            remedy="run net_segment train until it ends; or, for one fold alone, set "
            "data.validation.fold, or give --model that fold's folder.",
        )


def zipped(models: Sequence[SavedModel], card: str, scores: Mapping[str, HeldOutScores]) -> bytes:
    """Unpacked, it is a model folder. It has no dates, so one model gives the same bytes."""
    files = models[0].files()
    if len(models) > 1:
        files = {FOLDS_FILE: _folds_note(len(models)).encode()}
        for number, model in enumerate(models):
            files |= {f"{_fold_name(number)}/{name}": data for name, data in model.files().items()}
    files[README_FILE] = f"{card}\n".encode()
    if scores:
        files[SCORES_FILE] = _scores_note(scores)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as packed:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            packed.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def plain_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that are the same whatever the device and layout, and that share no memory."""
    return {
        name: tensor.detach().to("cpu", copy=True).contiguous(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def _fold_name(number: int) -> str:
    return f"fold_{number}"


def _folds_note(count: int) -> str:
    return json.dumps({"folds": count}) + "\n"


def _scores_note(scores: Mapping[str, HeldOutScores]) -> bytes:
    return _SCORES.dump_json(dict(sorted(scores.items())), indent=2) + b"\n"


def _read_zipped(archive: Path, name: str) -> bytes | None:
    with archive.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise UserError(
                f"{archive} is neither a model's folder nor a zip file",
                remedy="give the model_dir of a run, or a .zip from net_segment export. An "
                ".onnx file is for other runtimes.",
            )
        with zipfile.ZipFile(stream) as packed:
            names = packed.namelist()
            member = str(_root(archive, names) / name)
            return packed.read(member) if member in names else None


def _root(archive: Path, names: list[str]) -> PurePosixPath:
    """Whoever zips a model's folder by hand puts its name in front."""
    found = {p.parent for p in map(PurePosixPath, names) if p.name in (CARD_FILE, FOLDS_FILE)}
    roots = sorted(folder for folder in found if found.isdisjoint(folder.parents))
    if len(roots) != 1:
        what = f"several models: {join_some(roots)}" if roots else "no segnet model"
        raise UserError(
            f"{archive} holds {what}",
            details=[] if roots else [f"it holds {join_some(names) or 'nothing'}"],
            remedy="give a .zip from net_segment export, or a model's folder.",
        )
    return roots[0]
