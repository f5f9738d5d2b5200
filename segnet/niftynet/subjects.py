"""The subjects of a config: their files in each input section, and their phases."""

import logging
import math
import random
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from segnet.config.schema import Search
from segnet.data.case import Found, check_exclude
from segnet.errors import UserError
from segnet.niftynet import side_files
from segnet.niftynet.search import find_subjects
from segnet.text import join_some, plural

log = logging.getLogger(__name__)


class Subjects:
    """It remembers what it has searched and drawn, until `save` writes that down."""

    def __init__(self, split_file: Path, exclude: Sequence[str]) -> None:
        self.split_file, self._exclude = split_file, exclude
        self.phases = side_files.read_phases(split_file) if split_file.exists() else {}
        self._searched: dict[str, Found] = {}
        self._drawn = False

    def files(self, sections: Mapping[str, Search]) -> dict[str, Found]:
        return {name: self._files(name, search) for name, search in sections.items()}

    def complete(self, found: Mapping[str, Found], among: Sequence[str] | None = None) -> list[str]:
        """The subjects that have a file in each of these sections. The others are named."""
        everyone = sorted({subject for files in found.values() for subject in files})
        check_exclude(self._exclude, everyone)
        wanted = [s for s in (everyone if among is None else among) if s not in self._exclude]
        whole = [subject for subject in wanted if all(subject in files for files in found.values())]
        if not whole:
            raise UserError(
                "no subject has a file in every input section",
                details=[
                    f"[{name}] has the ids {join_some(sorted(own))}" for name, own in found.items()
                ],
                remedy="ids pair only if they are equal, underscores included. Change the "
                "keywords or filename_removefromid, or data.exclude if that lists them.",
            )
        for name, files in found.items():
            if lacking := [subject for subject in wanted if subject not in files]:
                log.warning(
                    "leaving out %s with no file in [%s]: %s",
                    plural(len(lacking), "subject"),
                    name,
                    join_some(lacking, 30),
                )
        return whole

    def draw_phases(
        self,
        patients: Sequence[Sequence[str]],
        others: Sequence[str],
        shares: tuple[float, float],
        seed: int,
    ) -> None:
        """Each patient's subjects share a phase. `shares` are for validation and inference; the
        `others` cannot train, and go to the last.
        """
        order = deque(random.Random(seed).sample(patients, len(patients)))
        total = sum(map(len, order)) + len(others)
        validated, inferred = (math.ceil(total * share) for share in shares)
        validation: list[str] = []
        while order and len(validation) < validated:
            validation += order.popleft()
        inference = list(others)
        while order and len(inference) < inferred:
            inference += order.pop()
        if not order:
            raise UserError(
                f"holding out {validated} for validation and {inferred} for inference leaves none "
                f"of {plural(total, 'subject')} to train on",
                remedy="lower exclude_fraction_for_validation or exclude_fraction_for_inference.",
            )
        spare = others[: max(len(others) - inferred, 0)]  # Once they have all files, they train.
        phases = dict.fromkeys(validation, "validation") | dict.fromkeys(inference, "inference")
        phases |= dict.fromkeys(chain(spare, *order), "training")
        self.phases, self._drawn = dict(sorted(phases.items())), True

    def save(self, spared: Sequence[Path]) -> None:
        """The lists that a user gave, `spared`, are never replaced."""
        for section, found in self._searched.items():
            if (path := self._list_of(section)).resolve() not in map(Path.resolve, spared):
                side_files.write_list(path, dict(sorted(found.items())))
        if self._drawn:
            side_files.write_list(self.split_file, self.phases)

    def _files(self, section: str, search: Search) -> Found:
        if search.csv_file and search.csv_file.is_file():
            return side_files.read_files(search.csv_file)
        if section in self._searched:
            return self._searched[section]
        saved = self._list_of(section)
        if not search.path_to_search and not saved.is_file():
            raise UserError(
                f"[{section}] csv_file {search.csv_file} does not exist"
                if search.csv_file
                else f"there is no input section [{section}] with a path_to_search or a csv_file",
                remedy="add or correct it. Relative paths start at the working directory.",
            )
        if search.csv_file:
            instead = "path_to_search is searched" if search.path_to_search else f"{saved} is read"
            log.warning(
                "[%s] csv_file %s does not exist, so %s.", section, search.csv_file, instead
            )
        if not search.path_to_search:
            log.info("[%s] is read from %s", section, saved)
            return side_files.read_files(saved)
        return self._searched.setdefault(section, find_subjects(section, search))

    def _list_of(self, section: str) -> Path:
        return self.split_file.with_name(f"{section}.csv")
