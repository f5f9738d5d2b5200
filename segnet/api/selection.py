"""The cases that a config or a call names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from segnet.cases.case import Case
from segnet.cases.patterns import cases_from_paths, find_cases
from segnet.cases.split import Split
from segnet.config.schema import Config
from segnet.errors import UserError, did_you_mean, listed
from segnet.niftynet.project import Project

SETS = ("test", "validation", "all")


def cases_to_train(config: Config) -> list[Case]:
    if config.data.labels is None:
        raise _missing("data.labels", "scans/{case}_segmentation.mhd")
    cases = _pool(config, labels_needed=True)
    # Finding the test cases now also shows a mistake in their patterns before training.
    test_files = {file.resolve() for case in _test(config) for file in case.images.values()}
    if both := [c.name for c in cases if test_files & {f.resolve() for f in c.images.values()}]:
        raise UserError(
            f"data.images and data.test.images both find {listed(both)}",
            remedy="keep the test scans apart, or list these cases in data.exclude.",
        )
    return cases


def cases_to_infer(config: Config, wanted: str | None) -> tuple[str, list[Case]]:
    """The test cases, else the validation cases, else all; and which of these it is."""
    if wanted not in (None, *SETS):
        raise UserError(f"--cases is one of {listed(SETS)}.{did_you_mean(str(wanted), SETS)}")
    project = Project.of(config)
    pool, test = project.cases_to_infer() if project else (None, _test(config))
    if wanted == "test" and not test:
        raise UserError("there are no test cases", remedy="name them under data.test.")
    if test and wanted in (None, "test"):
        return "test", test
    pool = pool or _pool(config, labels_needed=False)
    split = Split.load(config.model_dir)
    held_out = split.validation if split else ()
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


def _pool(config: Config, labels_needed: bool) -> list[Case]:
    if config.data.images is None:
        raise _missing("data.images", "scans/{case}.mhd")
    return find_cases(config.data.images, config.data.labels, config.data.exclude, labels_needed)


def _test(config: Config) -> list[Case]:
    test, labels = config.data.test, config.data.labels
    if test is None:
        return []
    if test.labels is None and labels is not None:
        # Label maps that lie beside the test scans, named as in training, are no scans.
        pattern = next(iter(test.images.values()))
        if len(labels.name) > len(pattern.name) and "{case}" in labels.name:
            return find_cases(test.images, pattern.with_name(labels.name), labels_needed=False)
    return find_cases(test.images, test.labels)


def _missing(key: str, example: str) -> UserError:
    return UserError(f"'{key}' is missing", remedy=f"add it to the config, such as {example}")
