"""An INI file as text values with their lines, checked against the keys that NiftyNet knows."""

import configparser
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from segnet.errors import UserError, counted, did_you_mean, refuse_together
from segnet.files import read_text
from segnet.niftynet.keys import INPUT, SECTIONS, all_names, keys_of

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")
_LACKING = "remove it, or see docs/niftynet.md for what is supported."


class IniFile:
    """Mistakes are gathered, so that `finish` can list them all."""

    def __init__(self, path: Path, options: Sequence[str]) -> None:
        self.path = path
        self._problems: list[UserError] = []
        text = read_text(path)
        self.sections = _parsed(text, path)
        self._origins = _origins(text, path)
        for option in options:
            self._apply(option)

    def origin(self, section: str, key: str = "") -> str:
        places = ((section, key), ("DEFAULT", key), (section, ""))
        return next((self._origins[p] for p in places if p in self._origins), str(self.path))

    def get(
        self, section: str, key: str, parse: Callable[[str], _Value], default: _Value
    ) -> _Value:
        if key not in self.sections.get(section, {}):
            return default
        try:
            return parse(self.sections[section][key])
        except ValueError as error:
            self.refuse(section, key, str(error), "correct the value.")
            return default

    def refuse(self, section: str, key: str, why: str, remedy: str = _LACKING) -> None:
        text = self.sections.get(section, {}).get(key)
        what = f"[{section}] {key}" if text is None else f"{key} = {text}"
        self._problems.append(
            UserError(f"{self.origin(section, key)}: {what}: {why}", remedy=remedy)
        )

    def finish(self) -> None:
        """Account for every key that is not honoured, then raise the mistakes."""
        idle, misplaced = [], []
        for section, values in self.sections.items():
            keys = keys_of(section)
            for key in values:
                if key in keys.no_effect.split():
                    idle.append(key)
                elif key in keys.lacking:
                    if not self.get(section, key, keys.lacking[key], True):
                        self.refuse(section, key, "segnet does not support this")
                elif key not in all_names():
                    hint = did_you_mean(key, keys.names) or did_you_mean(key, all_names())
                    self.refuse(section, key, f"unknown key.{hint}", "correct or remove the key.")
                elif key not in keys.names:
                    misplaced.append(f"{key} in [{section}]")
        if len(self._problems) == 1:
            raise self._problems[0]
        refuse_together(
            self._problems, f"{counted(len(self._problems), 'mistake')} in the settings"
        )
        if idle:
            log.info("These keys have no effect in segnet: %s", ", ".join(dict.fromkeys(idle)))
        if misplaced:
            log.info("In the wrong section, and so ignored: %s", ", ".join(misplaced))

    def _apply(self, option: str) -> None:
        """`--key=value`, for any key outside the input sections."""
        key, _, text = option.removeprefix("--").partition("=")
        owners = {k: s for s, keys in SECTIONS.items() if s != INPUT for k in keys.names}
        if key not in owners:
            raise UserError(
                f"unknown option --{key}.{did_you_mean(f'--{key}', [f'--{k}' for k in owners])}",
                remedy="correct it. The keys of input sections can be set only in the file.",
            )
        self.sections.setdefault(owners[key], {})[key] = text.strip()
        self._origins[owners[key], key] = f"--{key}"


def _parsed(text: str, path: Path) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser()
    try:
        parser.read_string(text.replace("\r\n", "\n").replace("\r", "\n"), str(path))
        return {_section_name(name): dict(parser[name]) for name in parser.sections()}
    except configparser.Error as error:
        raise UserError(
            f"{path} is not valid INI: {' '.join(str(error).split())}",
            remedy="give each section and key once, as 'key = value', and write % as %%.",
        ) from error


def _section_name(written: str) -> str:
    return re.sub(r"[^\w\- ]", "", written)


def _origins(text: str, path: Path) -> dict[tuple[str, str], str]:
    """configparser forgets line numbers."""
    origins: dict[tuple[str, str], str] = {}
    section = ""
    for number, line in enumerate(text.splitlines(), start=1):
        if header := re.match(r"\s*\[(.+)\]", line):
            section = _section_name(header[1])
        if header or (entry := re.match(r"\s*([^#;\s].*?)\s*[=:]", line)):
            key = entry[1].lower() if not header and entry else ""
            origins.setdefault((section, key), f"{path} line {number}")
    return origins
