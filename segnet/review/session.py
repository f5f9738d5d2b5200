"""One review: a config's cases, with what has been drawn and predicted for them."""

import itertools
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from segnet.config.schema import Config
from segnet.data.reviewed import reviewed_masks, with_reviewed
from segnet.errors import UserError
from segnet.model.model_dir import FOLDS_FILE
from segnet.pipeline.loading import read_config
from segnet.review import edits
from segnet.review.answers import CaseRow, ModelInfo, Overview, state_of
from segnet.review.cases import cases_of, read_view
from segnet.review.classes import Classes
from segnet.review.doubt import read_doubt
from segnet.review.drawing import Profile
from segnet.review.journal import Journal
from segnet.review.mask_files import MaskFiles
from segnet.review.open_case import Closed, OpenCase, ShownPrediction
from segnet.review.palette import BACKGROUND, Palette
from segnet.review.predictions import Predictions
from segnet.review.saved_mask import SavedMask
from segnet.review.shelf import Shelf
from segnet.review.training import Trainer
from segnet.review.training_settings import from_last_model, training_settings
from segnet.runtime.files import digest, locked, make_folder
from segnet.stored.reviewed import DEFAULT_NAME, ReviewedFolder, ReviewRecord
from segnet.stored.run import ModelCard
from segnet.text import join_some
from segnet.training.run_dir import RunDir
from segnet.volumes.notices import collect_notices

log = logging.getLogger(__name__)


@contextmanager
def open_session(config_file: Path, overrides: Sequence[str] = ()) -> Iterator["Session"]:
    config_file = config_file.expanduser().absolute()
    config = read_config(config_file, overrides)
    if config.niftynet:
        raise UserError(
            "review takes no config that finds its files as NiftyNet does",
            remedy="let net_segment init write one for the scans, and give it this model_dir.",
        )
    folder = ReviewedFolder(config.data.reviewed or config_file.parent / DEFAULT_NAME)
    with ExitStack() as stack:
        yield Session(config_file, overrides, config, folder, stack)


class Session:
    """Its methods may be called from many threads."""

    def __init__(
        self,
        config_file: Path,
        overrides: Sequence[str],
        config: Config,
        folder: ReviewedFolder,
        stack: ExitStack,
    ) -> None:
        self.config, self.folder, self._run_dir = config, folder, RunDir(config.model_dir)
        work = config.model_dir / "review"
        self.trainer = Trainer(config_file, overrides, self._run_dir, work)
        with suppress(UserError):  # A killed server's training has ended since, or still goes on.
            self.trainer.take_leftover()
        self._cards = self._read_cards()
        model = self._cards[0].model if self._cards else None
        self.cases = cases_of(config.data, folder, list(model.channels) if model else [])
        stack.enter_context(_held(folder))
        self._masks = reviewed_masks(folder.path)
        self._records = {
            name: folder.record(name) or ReviewRecord()
            for name in self.cases
            if name in self._masks
        }
        labelled = [c for c in with_reviewed([*self.cases.values()], self._masks) if c.label_files]
        self.classes, self._palette = Classes(config.data, folder, labelled, model), Palette()
        self._clock = itertools.count(time.time_ns() // 1000)
        self._stamps, self._stamping = dict.fromkeys(self.cases, 1), threading.Lock()
        self.shelf = Shelf(self._load)
        self.predictions = Predictions(config, self.cases, work / "masks", self._touch)
        for ending in (self.predictions.close, self.trainer.stop, self.shelf.save_all):
            stack.callback(ending)
        self._recover()
        self._predict()

    def overview(self, since: int, open_name: str | None) -> Overview:
        with self._stamping:
            stamp = next(self._clock)
        case = self.shelf.peek(open_name or "")
        predicted, cards = self.predictions.found.get(open_name or ""), self._cards
        problems = [f"{name}: {why}" for name, why in list(self.shelf.problems.items())]
        return Overview(
            project=self._run_dir.path.name,
            project_id=digest(self.folder.path.resolve()),
            stamp=stamp,
            cases=[self._row(name) for name, own in self._stamps.items() if own > since],
            classes=self.classes.shown(),
            can_change_classes=self.classes.can_change,
            model=ModelInfo(steps=cards[0].steps, scans=cards[0].training_scans) if cards else None,
            training=self.trainer.status(),
            left_to_predict=self.predictions.left,
            prediction_problem=self.predictions.problem,
            saving_problem=next(iter(problems), None),
            revision=case.revision if case else None,
            newest_prediction=predicted.id if predicted else None,
            is_predicting=open_name in self.cases and self.predictions.is_coming(open_name),
        )

    def case(self, name: str, looks_at_file: bool = False) -> OpenCase:
        if name not in self.cases:
            raise UserError(f"there is no case '{name}'", remedy="reload the page.")
        return self.shelf.get(name, looks_at_file)

    def open(self, name: str, upcoming: str | None = None) -> OpenCase:
        """With its newest prediction. The `upcoming` case is made ready meanwhile."""
        self.predictions.want([own for own in (name, upcoming) if own and own in self.cases])
        case = self.case(name, looks_at_file=True)
        self._show_newest(case)
        if upcoming and upcoming in self.cases and not self.shelf.peek(upcoming):
            threading.Thread(target=self._read_ahead, args=(upcoming,), daemon=True).start()
        return case

    def edit(self, edit: edits.Edit) -> OpenCase:
        while True:
            with suppress(Closed):
                (case := self.case(edit.case, looks_at_file=True)).edit(edit)
                break
        self._note_record(case)
        self.shelf.save_soon(case)
        return case

    def remove_class(self, value: int) -> None:
        self.classes.remove(value, [n for n, own in [*self._records.items()] if value in own.holds])

    def train(self, seconds: float, afresh: bool) -> None:
        settings = training_settings(self.config, self.cases, self._records)
        self.shelf.save_all()
        if problems := self.shelf.problems:
            raise UserError(f"the masks of {join_some(problems)} cannot be written")
        if self._cards and not afresh:
            settings += from_last_model(self.config, self._run_dir.path)
        masks = [mask for own in reviewed_masks(self.folder.path).values() for mask in own]
        self.trainer.start(seconds, self.folder, masks, settings, self._trained)
        self.predictions.hold_back(self.trainer.is_running)

    def _trained(self, has_new_model: bool) -> None:
        if has_new_model:
            self._cards = self._read_cards()
            self._predict()
        self.predictions.hold_back(False)

    def _read_cards(self) -> list[ModelCard]:
        if not self._run_dir.is_finished and not (self._run_dir.path / FOLDS_FILE).exists():
            return []
        try:
            return [member.card() for member in self._run_dir.members()]
        except UserError as error:
            log.warning("there will be no predictions: %s", error.what)
            return []

    def _predict(self) -> None:
        if self._cards:
            rows = [row for row in map(self._row, self.cases) if row.state != "accepted"]
            rows.sort(key=lambda row: row.state in ("labelled", "edited"))
            weights = [card.weights_checksum for card in self._cards]
            self.predictions.use(self._run_dir.path, weights, (row.name for row in rows))

    def _recover(self) -> None:
        """Edits that a killed server had not yet written into their masks."""
        for name in self.folder.journalled():
            try:
                self.case(name).save()
            except (UserError, OSError) as error:
                log.warning("the latest edits of %s cannot be brought back yet: %s", name, error)
            else:
                log.info("Brought back the latest edits of %s", name)

    def _load(self, name: str) -> OpenCase:
        source = self.cases[name]
        with collect_notices():  # It is for `check` and `train` to say what is odd.
            files = MaskFiles(
                source, read_view(source, self.config.data), self.classes, self._palette
            )
            saved = SavedMask(self.folder, source, self._masks.get(name, ()))
            case = OpenCase(files, saved, Journal(self.folder.journal(name), self._palette))
        self._show_newest(case)
        self._note_record(case)
        return case

    def _read_ahead(self, name: str) -> None:
        with suppress(UserError):  # It is said when the case is opened.
            self.case(name)

    def _show_newest(self, case: OpenCase) -> None:
        newest = self.predictions.found.get(case.name)
        if newest is None or (case.prediction and case.prediction.id == newest.id):
            return
        with collect_notices():
            codes = case.files.read_prediction(newest.mask) if newest.mask.exists() else None
        if codes is not None:
            doubt = read_doubt(newest.mask, case.view.grid)
            doubt = None if doubt is None else case.view.turned(doubt)
            profile = Profile(codes, BACKGROUND + 1)
            case.show(ShownPrediction(newest.id, newest.record.weights, codes, doubt, profile))

    def _note_record(self, case: OpenCase) -> None:
        if record := case.record:
            self._records[case.name] = record
        else:
            self._records.pop(case.name, None)
        self._touch(case.name)

    def _touch(self, name: str) -> None:
        with self._stamping:
            self._stamps[name] = next(self._clock)

    def _row(self, name: str) -> CaseRow:
        case, predicted = self.cases[name], self.predictions.found.get(name)
        notes = [f"{name} {note}" for note in predicted.record.notes] if predicted else []
        if failure := self.predictions.failures.get(name):
            notes = [f"{name} has no new prediction: {failure}"]
        return CaseRow(
            name=name,
            state=state_of(self._records.get(name), bool(case.label_files), bool(predicted)),
            confidence=predicted.record.mean_confidence if predicted else None,
            note=" ".join(notes),
        )


@contextmanager
def _held(folder: ReviewedFolder) -> Iterator[None]:
    make_folder(folder.path)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder.path))
        except UserError as error:
            raise UserError(
                error.what.replace("another run", "another review"),
                remedy="use the address that it printed, in as many tabs as you like; or end it.",
            ) from error
        folder.mark()
        yield
