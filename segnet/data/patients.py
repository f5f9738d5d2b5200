"""Which cases are of one patient. No split may part them, and no score count them as several."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from segnet.config.schema import Data, GroupBy
from segnet.data.cache import Cache, file_states
from segnet.data.case import TEST_PREFIX, Case
from segnet.data.names import name_stems
from segnet.data.tags import case_tags
from segnet.io.reading import read_image
from segnet.runtime.files import digest
from segnet.runtime.parallel import ErrorCollector
from segnet.text import join_some, plural
from segnet.volumes.notices import collect_notices
from segnet.volumes.orientation import oriented
from segnet.volumes.volume import content_checksum

OVERRULE = (
    "If these are different patients, say who is who with data.patient or a list's column "
    "'patient', or choose the evidence with data.group_by."
)


@dataclass(frozen=True)
class Patients:
    key_of: Mapping[str, str]  # By case: the patient as the user named them, or their first case.
    joined: Mapping[str, Sequence[str]] = field(default_factory=dict)  # An example, by evidence.
    one_id_for_all: bool = False

    def groups(self, names: Collection[str]) -> dict[str, set[str]]:
        """These cases, by patient."""
        groups = defaultdict(set)
        for name in names:
            groups[self.key_of[name]].add(name)
        return dict(groups)

    def shared(self, names: Collection[str], others: Collection[str]) -> dict[str, list[str]]:
        """Those of the `names` whose patient is among the `others`, each with the cases there."""
        groups = self.groups(others)
        return {n: sorted(groups[self.key_of[n]]) for n in names if self.key_of[n] in groups}

    def __str__(self) -> str:
        found = [f"by {how} ({join_some(cases, 3)})" for how, cases in self.joined.items()]
        said = f"{len(set(self.key_of.values())):,} in {plural(len(self.key_of), 'case')}"
        said += f", grouped {' and '.join(found)}" if found else ", as nothing joins any two"
        if self.one_id_for_all:
            said += ". All have one DICOM PatientID, which is taken for an anonymiser's"
        return said


def patients_of(
    cases: Sequence[Case], data: Data, checksums: Mapping[str, str] = {}
) -> dict[str, str]:
    """Each case's patient, from names, headers and any scans' `checksums`. No key is a tag."""
    unknown = [case for case in cases if "patient_id" in data.group_by and not case.patient]
    ids = {case.name: case_tags(case).patient_id for case in unknown}
    return dict(group_patients(cases, data.group_by, ids, checksums).key_of)


def read_patients(cases: Sequence[Case], data: Data, cache: Cache, threads: int) -> list[list[str]]:
    """The names of each patient's cases, for a split that is drawn before they are checked."""

    def measure(case: Case) -> bytes:
        with collect_notices():
            scans = [read_image(path, case.series.get(n)) for n, path in case.images.items()]
        return digest([content_checksum(oriented(one, data.orientation)) for one in scans]).encode()

    def checksum(case: Case) -> tuple[str, str]:
        key = ["checksum", [*map(file_states, case.images.values())], case.series, data.orientation]
        return case.name, cache.get(".json", key, lambda: measure(case), Path.read_text)

    # Unreadable files are left for the dataset's check to list.
    checksums = dict(ErrorCollector(len(cases)).attempt(cases, checksum, threads))
    return _sharing(patients_of(cases, data, checksums))


def group_patients(
    cases: Sequence[Case],
    group_by: Collection[GroupBy] = (),
    patient_ids: Mapping[str, str | None] = {},
    checksums: Mapping[str, str] = {},
) -> Patients:
    """Any one piece of evidence joins two cases. Where the user named the patient, only equal
    voxels still count. The mappings are by case; a test case's name starts with `TEST_PREFIX`.
    """
    unknown = [case.name for case in cases if not case.patient]
    ids = {name: patient_ids.get(name) for name in unknown if "patient_id" in group_by}
    constant = _constant_id(ids)
    bare = {case.name for case in cases if case.images and not case.label_files}
    evidence: dict[str, Mapping[str, str | None]] = {
        "the patient that you gave": {c.name: c.patient and c.patient.casefold() for c in cases},
        "DICOM PatientID": {name: own for name, own in ids.items() if own != constant},
        "the stem of their names": _stems(unknown, bare) if "names" in group_by else {},
        "equal voxels": checksums if "voxels" in group_by else {},
    }
    sets = DisjointSet(case.name for case in cases)
    joined: dict[str, list[str]] = {}
    for how, values in evidence.items():
        for first, *rest in _sharing(values):
            for name in rest:
                if sets.merge(first, name):
                    joined.setdefault(how, [first, *rest])
    # Unlabelled and test cases come last, so that adding one moves no other case in the split.
    keys: dict[str, str] = {}
    for case in sorted(cases, key=_naming_order):
        keys.setdefault(sets[case.name], case.patient or case.name)
    key_of = {case.name: keys[sets[case.name]] for case in cases}
    return Patients(key_of, joined, constant is not None)


def _naming_order(case: Case) -> tuple[bool, bool, str]:
    return case.name.startswith(TEST_PREFIX), not case.label_files, case.patient or case.name


def _constant_id(ids: Mapping[str, str | None]) -> str | None:
    """An anonymiser's: the only one outside the test set, and in most of those cases."""
    pool = [own for name, own in ids.items() if not name.startswith(TEST_PREFIX)]
    known = [own for own in pool if own]
    return known[0] if len(set(known)) == 1 and len(known) > max(len(pool) / 2, 1) else None


def _stems(names: Sequence[str], unlabelled: Collection[str]) -> Mapping[str, str | None]:
    """A test set that repeats a name is numbered on its own, so its stems say nothing of others.

    Not if it repeats only unlabelled cases' names: those may well be its own patients' scans.
    """
    test = {name.removeprefix(TEST_PREFIX): name for name in names if name.startswith(TEST_PREFIX)}
    pool = [name for name in names if not name.startswith(TEST_PREFIX)]
    if test.keys().isdisjoint([name for name in pool if name not in unlabelled] or pool):
        stems = name_stems({*pool, *test})
        return {name: stems.get(name.removeprefix(TEST_PREFIX)) for name in names}
    return name_stems(pool) | {test[n]: TEST_PREFIX + stem for n, stem in name_stems(test).items()}


def _sharing(values: Mapping[str, str | None]) -> list[list[str]]:
    names = defaultdict(list)
    for name, value in values.items():
        if value:
            names[value].append(name)
    return list(names.values())
