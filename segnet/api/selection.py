"""The cases that a config or a call names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from segnet.api.runs import Runs
from segnet.cases.case import Case
from segnet.cases.finding import Sets, find_sets
from segnet.cases.inputs import cases_from_paths
from segnet.cases.patterns import find_cases
from segnet.config.schema import Config
from segnet.errors import UserError, did_you_mean, listed
from segnet.niftynet.project import Project

SETS = ("test", "validation", "all")


def cases_to_train(config: Config) -> Sets:
    sampling, maps = config.training.sampling, config.data.sampling_maps
    if sampling != "balanced" and bool(maps) != (sampling == "weighted"):
        raise UserError(
            f"training.sampling is {sampling}, and data.sampling_maps is {maps or 'missing'}",
            remedy="weighted sampling needs these maps, balanced may have them, and no other does.",
        )
    sets = find_sets(config.data, labels_needed=True)
    tested = {source for case in sets.test for source in _sources(case)}
    if both := [case.name for case in sets.pool if tested & _sources(case)]:
        raise UserError(
            f"the training and the test set both find {listed(both)}",
            remedy="keep the test scans apart, or list these cases in data.exclude.",
        )
    return sets


def cases_to_infer(
    runs: Runs, wanted: str | None, project: Project | None
) -> tuple[str, list[Case]]:
    """The test cases, else the validation cases, else all; and which of these it is."""
    check_set(wanted)
    if project:
        return project.cases_to_infer(wanted, runs.held_out())
    config = runs.home
    # With test patterns, the training scans need not be there any more.
    apart = config.data.test and wanted in (None, "test")
    sets = find_sets(config.data, False, not apart)
    pool, test = sets.pool, sets.test
    if wanted == "test" and not test:
        raise UserError("there are no test cases", remedy="name them under data.test.")
    if test and wanted in (None, "test"):
        return "test", test
    held_out = runs.held_out()
    if wanted == "all" or (wanted is None and not held_out):
        return "all", pool
    if not held_out:
        raise UserError("this run held out no validation cases", remedy="use --cases all.")
    if gone := sorted(set(held_out) - {case.name for case in pool}):
        raise UserError(
            f"the config no longer finds the validation cases {listed(gone)}",
            remedy="restore them, or use --cases all for the cases that it finds now.",
        )
    return "validation", [case for case in pool if case.name in held_out]


def check_set(wanted: str | None) -> None:
    if wanted not in (None, *SETS):
        raise UserError(f"--cases is one of {listed(SETS)}.{did_you_mean(str(wanted), SETS)}")


def cases_of_call(
    inputs: Sequence[Path], images: Sequence[str], channels: Mapping[str, int]
) -> list[Case]:
    """Either files and folders, or a `[CHANNEL=]PATTERN` for each channel."""
    if bool(inputs) == bool(images):
        raise UserError(
            "--model needs either scans or --images",
            remedy="net_segment infer --model DIR SCAN... -o OUT_DIR",
        )
    first, patterns = next(iter(channels)), {}
    for text in images:
        name, equals, rest = text.partition("=")
        named = equals and (name in channels or name.isidentifier())
        patterns[name if named else first] = Path(rest if named else text).expanduser().absolute()
    if len(patterns) < len(images) or (set(patterns) or {first}) != set(channels):
        example = " ".join(f"--images '{name}=scans/{{case}}_{name}.nii.gz'" for name in channels)
        raise UserError(
            f"the model takes these images, once each: {listed(channels)}",
            remedy=f"give a pattern for each, such as {example}",
        )
    if inputs:
        return cases_from_paths(inputs, first)
    if bare := [pattern for pattern in patterns.values() if "{case}" not in str(pattern)]:
        raise UserError(
            f"--images {bare[0]} has no {{case}}",
            remedy="write {case} where the case's name stands.",
        )
    return find_cases(patterns)


def _sources(case: Case) -> set[tuple[Path, str | None]]:
    return {(path.resolve(), case.series.get(name)) for name, path in case.images.items()}
