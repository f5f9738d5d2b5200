"""Which cases are of one patient. No split may part them, and no score count them as several."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from scipy.cluster.hierarchy import DisjointSet

from segnet.config.schema import Data, GroupBy
from segnet.data.case import TEST_PREFIX, Case
from segnet.data.names import name_stems
from segnet.data.tags import case_tags
from segnet.text import join_some, plural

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


def patients_of(cases: Sequence[Case], data: Data) -> dict[str, str]:
    """Each case's patient, from names and headers alone. No key holds a DICOM tag."""
    unknown = [case for case in cases if "patient_id" in data.group_by and not case.patient]
    ids = {case.name: case_tags(case).patient_id for case in unknown}
    return dict(group_patients(cases, data.group_by, ids).key_of)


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
    one_id = len(cases) > 1 and len(ids) == len(cases) and len(set(ids.values())) == 1
    evidence: dict[str, Mapping[str, str | None]] = {
        "the patient that you gave": {c.name: c.patient and c.patient.casefold() for c in cases},
        "DICOM PatientID": {} if one_id else ids,
        "the stem of their names": _stems(unknown) if "names" in group_by else {},
        "equal voxels": checksums if "voxels" in group_by else {},
    }
    sets, joined = DisjointSet(case.name for case in cases), {}
    for how, values in evidence.items():
        for first, *rest in _sharing(values):
            for name in rest:
                if sets.merge(first, name):
                    joined.setdefault(how, [first, *rest])
    # Test cases come last, so that adding one moves no other case in the split.
    keys: dict[str, str] = {}
    for case in sorted(cases, key=lambda c: (c.name.startswith(TEST_PREFIX), c.patient or c.name)):
        keys.setdefault(sets[case.name], case.patient or case.name)
    key_of = {case.name: keys[sets[case.name]] for case in cases}
    return Patients(key_of, joined, one_id and any(ids.values()))


def _stems(names: Sequence[str]) -> dict[str, str]:
    """A test set that repeats a name is numbered on its own, so its stems say nothing of others."""
    test = {name.removeprefix(TEST_PREFIX): name for name in names if name.startswith(TEST_PREFIX)}
    pool = [name for name in names if not name.startswith(TEST_PREFIX)]
    if test.keys().isdisjoint(pool):
        return {test.get(name, name): stem for name, stem in name_stems([*pool, *test]).items()}
    return name_stems(pool) | {test[n]: TEST_PREFIX + stem for n, stem in name_stems(test).items()}


def _sharing(values: Mapping[str, str | None]) -> list[list[str]]:
    names = defaultdict(list)
    for name, value in values.items():
        if value:
            names[value].append(name)
    return list(names.values())
