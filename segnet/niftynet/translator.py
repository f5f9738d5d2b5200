"""Carrying values from an INI file into a draft of native settings, with their origins."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from segnet.config.draft import Draft
from segnet.niftynet.ini import IniFile

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Translator:
    """For one section of the file."""

    ini: IniFile
    draft: Draft
    section: str

    def of(self, section: str) -> "Translator":
        return Translator(self.ini, self.draft, section)

    def get(self, key: str, parse: Callable[[str], _Value], default: _Value) -> _Value:
        return self.ini.get(self.section, key, parse, default)

    def put(self, native: str, value: object, key: str = "") -> None:
        origin = self.ini.origin(self.section, key) + (f" ({key})" if key else "")
        self.draft.put(tuple(native.split(".")), value, origin)

    def copy(
        self, native: str, key: str, parse: Callable[[str], object], default: object = None
    ) -> None:
        self.put(native, self.get(key, parse, default), key)

    def refuse(self, key: str, why: str, remedy: str) -> None:
        self.ini.refuse(self.section, key, why, remedy)

    def note(self, key: str, remark: str) -> None:
        self.ini.note(self.section, key, remark)

    def warn(self, key: str, remark: str) -> None:
        self.ini.note(self.section, key, remark, warning=True)
