"""NiftyNet's command line: its options, its free order of arguments, and `net_run`."""

from collections.abc import Collection, Sequence
from itertools import islice

from segnet.errors import UserError

_APPLICATION = ("-a", "--application_name")
_SEGMENTATION = (
    "net_segment",
    "niftynet.application.segmentation_application.SegmentationApplication",
)
_FLAGS = ("-h", "--help", "-v", "--version", "--debug", "--restart", "--overwrite")


def split_options(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """NiftyNet's options, each as `--key=value`, and the other words."""
    options, others, rest = [], [], iter(words)
    for word in rest:
        if not word.startswith("--"):
            others.append(word)
        else:
            options.append(word if "=" in word else f"{word}={next(rest, '')}")
    return options, others


def native_arguments(words: Sequence[str], commands: Collection[str], net_run: bool) -> list[str]:
    """With the command first, and without the application."""
    if {"-v", "--version"} & set(words):
        return ["--version"]
    command: list[str] = []
    others, application, rest = [], None, iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        takes_next = word.startswith("-") and word not in _FLAGS and not equals
        if name in _APPLICATION:
            application = value if equals else next(rest, "")
        elif len(name) > 2 and _APPLICATION[1].startswith(name):
            raise UserError(
                f"{name} is a shortened option", remedy=f"write its full name: {_APPLICATION[1]}."
            )
        elif not command and word in commands:
            command = [word]
        else:
            others += [word, *islice(rest, 1)] if takes_next and not command else [word]
    if net_run and command and application not in _SEGMENTATION:
        raise UserError(
            f"segnet does not have the application {application}"
            if application
            else "net_run needs an application",
            remedy="segnet only segments: run net_segment, or pass -a net_segment.",
        )
    return command + others
