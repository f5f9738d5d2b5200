"""An INI file as text values with their lines. It accounts for every key, so none is lost."""

import configparser
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from segnet.config.typed import odd_character, tidied, with_plain_spaces
from segnet.errors import UserError, refuse_together
from segnet.niftynet import keys
from segnet.runtime.files import read_text
from segnet.text import did_you_mean, join_some, plural

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")
_OPTIONS = {k: s for s, names in keys.SECTIONS.items() if s != keys.INPUT for k in names}


def is_ini(path: Path) -> bool:
    """NiftyNet takes any name, and no YAML config starts with a bracket."""
    if path.suffix.lower() in (".ini", ".yaml", ".yml") or not path.is_file():
        return path.suffix.lower() == ".ini"
    lines = (line.strip() for line in tidied(read_text(path)).splitlines())
    return next((line for line in lines if line and line[0] not in "#;"), "").startswith("[")


class IniFile:
    """Mistakes and remarks are gathered for `finish`. A key that nobody got has no effect."""

    def __init__(self, path: Path, options: Sequence[str]) -> None:
        self.path = path
        text = "\n".join(_as_meant(line, path) for line in tidied(read_text(path)).split("\n"))
        self.sections, self._defaults = _parsed(text, path)
        self._variables = {name.lower() for name in re.findall(r"%\((\w+)\)s", text)}
        self._origins = _origins(text, path)
        self._got: set[tuple[str, str]] = set()
        self._problems: dict[str, UserError] = {}
        self._remarks: dict[tuple[str, str], tuple[int, str]] = {}  # One for each key.
        self._replaced: dict[str, dict[str, None]] = defaultdict(dict)
        self._set_other_applications_aside()
        for option in options:
            self._apply(option)

    def origin(self, section: str, key: str = "") -> str:
        places = ((section, key), ("DEFAULT", key), (section, ""))
        return next((self._origins[p] for p in places if p in self._origins), str(self.path))

    def get(
        self, section: str, key: str, parse: Callable[[str], _Value], default: _Value
    ) -> _Value:
        self._got.add((section, key))
        if key not in self.sections.get(section, {}):
            return default
        text = self.sections[section][key]
        try:
            return parse(text)
        except ValueError as error:
            hint = odd_character(text)
            if mark := re.search("[#;]", text):
                hint = f" '{mark[0]}' starts a comment only in a file, and after a space."
            why = f"{str(error).removesuffix('.')}.{hint}" if hint else str(error)
            self.refuse(section, key, why, "correct the value.")
            return default

    def refuse(self, section: str, key: str, why: str, remedy: str) -> None:
        what = f"{self._quoted(section, key)}: {why}"
        self._problems[what] = UserError(what, remedy=remedy)

    def note(self, section: str, key: str, remark: str, warning: bool = False) -> None:
        level = logging.WARNING if warning else logging.INFO
        self._remarks[section, key] = level, f"{self._quoted(section, key)} {remark}"

    def replaced(self, key: str, by: str) -> None:
        self._replaced[by][key] = None

    def finish(self) -> None:
        """Raise the mistakes; or else say, once, what is not honoured."""
        idle, misplaced, unused = self._leftovers()
        problems = list(self._problems.values())
        if len(problems) == 1:
            raise problems[0]
        refuse_together(problems, f"{plural(len(problems), 'mistake')} in the settings")
        for level, remark in self._remarks.values():
            log.log(level, "%s", remark)
        replaced = [f"{', '.join(names)} by {by}" for by, names in self._replaced.items()]
        for heading, items, separator in (
            ("Replaced", replaced, "; "),
            ("These keys have no effect in segnet", idle, ", "),
            ("In the wrong section, and so ignored", misplaced, ", "),
            ("No action reads these sections", unused, ", "),
        ):
            if items:
                log.info("%s: %s", heading, separator.join(dict.fromkeys(items)))

    def _leftovers(self) -> tuple[list[str], list[str], list[str]]:
        idle, misplaced = [], []
        read = {section for section, _ in self._got} | set(keys.SECTIONS)
        for section, values in self.sections.items():
            for key in (key for key in values if (section, key) not in self._got):
                if key not in keys.all_names():
                    self._refuse_unknown(section, key)
                elif key not in keys.keys_of(section):
                    if key not in self._defaults:
                        misplaced.append(f"{key} in [{section}]")
                elif section in read and not self._is_refused_or_replaced(section, key):
                    idle.append(f"{key} in [{section}]" if key == "spatial_window_size" else key)
        return idle, misplaced, [f"[{name}]" for name in self.sections if name not in read]

    def _is_refused_or_replaced(self, section: str, key: str) -> bool:
        if key in keys.REFUSED:
            is_asked_for, why, remedy = keys.REFUSED[key]
            if self.get(section, key, is_asked_for, False):
                self.refuse(section, key, why, remedy)
        if key in keys.REPLACED:
            self.replaced(key, keys.REPLACED[key])
        return key in keys.REFUSED or key in keys.REPLACED

    def _refuse_unknown(self, section: str, key: str) -> None:
        if key not in self._variables:
            hint = did_you_mean(key, keys.keys_of(section)) or did_you_mean(key, keys.all_names())
            self.refuse(
                section,
                key,
                f"unknown key.{odd_character(key)}{hint}",
                "correct or remove the key.",
            )

    def _quoted(self, section: str, key: str) -> str:
        text = self.sections.get(section, {}).get(key)
        what = f"[{section}] {key}" if text is None else f"{key} = {' '.join(text.split())}"
        return f"{self.origin(section, key)}: {what}"

    def _set_other_applications_aside(self) -> None:
        others = [name for name in keys.OTHER_APPLICATIONS if name in self.sections]
        if "SEGMENTATION" not in self.sections:
            alike = [f"[{name}]" for name in self.sections if name.upper() == "SEGMENTATION"]
            raise UserError(
                f"{self.path} is for NiftyNet's {others[0].lower()} application"
                if others
                else f"{self.path} has no section [SEGMENTATION]",
                remedy=f"write {alike[0]} in capitals."
                if alike
                else "give a segmentation config; segnet has no other application.",
            )
        for name in others:
            del self.sections[name]
            self._remarks[name, ""] = logging.INFO, f"[{name}] is for another application; ignored"

    def _apply(self, option: str) -> None:
        """`--key=value`, for any key outside the input sections."""
        key, _, text = option.removeprefix("--").partition("=")
        if key not in _OPTIONS:
            raise _unknown_option(key)
        self.sections.setdefault(_OPTIONS[key], {})[key] = text.strip()
        self._origins[_OPTIONS[key], key] = f"--{key}"


def _unknown_option(key: str) -> UserError:
    options = [f"--{name}" for name in (*_OPTIONS, "conf", "application_name")]
    if key and (longer := [option for option in options if option.startswith(f"--{key}")]):
        return UserError(
            f"--{key} is a shortened option", remedy=f"write its full name: {join_some(longer)}."
        )
    return UserError(
        f"unknown option --{key}.{did_you_mean(f'--{key}', options)}",
        remedy="correct it. The keys of input sections can be set only in the file.",
    )


def _as_meant(line: str, path: Path) -> str:
    """Without a key's indent, a comment after its value, and quotes round that or its items."""
    line = with_plain_spaces(line)
    if re.match(r"\s*\[[^]]+\]\s*([#;].*)?$", line):
        return line.strip().partition("]")[0] + "]"
    entry = re.match(r"(\s*)(\w+)\s*[=:]", line)
    start, value = (entry[0], line[entry.end() :]) if entry else ("", line)
    if entry and entry[2].lower() in keys.all_names():  # Indented, it would go on the value above.
        start = start.lstrip()
    # The name of a file or folder that is there may hold what looks like a comment.
    if value.strip() and any(os.path.lexists(f / value.strip()) for f in (Path(), path.parent)):
        return start + value
    pieces = r"""(?<![^\s,({])(?:"([^"]*)"|'([^']*)')(?![^\s,)}#;])|(?<![^\s"'])[#;].*"""
    return start + re.sub(pieces, lambda found: found[1] or found[2] or "", value)


def _parsed(text: str, path: Path) -> tuple[dict[str, dict[str, str]], set[str]]:
    """The sections, and the keys that [DEFAULT] gives to all of them."""
    parser = configparser.ConfigParser()
    try:
        parser.read_string(text, str(path))
        sections = {_section_name(name): dict(parser[name]) for name in parser.sections()}
    except configparser.Error as error:
        raise UserError(
            f"{path} is not valid INI: {' '.join(str(error).split())}",
            remedy="give each section and key once, as 'key = value', and write % as %%.",
        ) from error
    return sections, set(parser.defaults())


def _section_name(written: str) -> str:
    return re.sub(r"[^\w\- ]", "", written).strip()


def _origins(text: str, path: Path) -> dict[tuple[str, str], str]:
    """configparser forgets line numbers."""
    origins: dict[tuple[str, str], str] = {}
    section = ""
    for number, line in enumerate(text.split("\n"), start=1):
        if header := re.match(r"\s*\[(.+)\]", line):
            section = _section_name(header[1])
        if header or (entry := re.match(r"\s*([^#;\s].*?)\s*[=:]", line)):
            key = entry[1].lower() if not header and entry else ""
            origins.setdefault((section, key), f"{path} line {number}")
    return origins
