"""What keyboards, word processors and web pages put into a config or a list, unseen."""

import re
import unicodedata

# Marks of direction and of no width. Windows puts one before a path that is copied from a dialog.
_UNSEEN = "[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"
_ODD_SPACE = r"[^\S \n]"
_FENCE = r"(?m)^[^\S\n]*(```|~~~)\w*[^\S\n]*$"
_BEFORE_VALUE = r"(?:^|(?<=[\s:=,;\[{(]))"
_AFTER_VALUE = r"(?=[^\S\n]*(?:$|[:,;#\]})\t]))"
_CURLY = rf"{_BEFORE_VALUE}(?:[“”„]([^“”\"\n]*)[“”]|[‘’‚]([^‘’\"\n]*)[‘’]){_AFTER_VALUE}"  # noqa: RUF001
_QUOTED = rf"""{_BEFORE_VALUE}(?:"[^"\n]*"|'[^'\n]*')"""
_MARKS = ":=,#;[]{}"


def tidied(text: str) -> str:
    """With straight quotes, and no unseen mark or Markdown fence. Lines keep their numbers."""
    text = re.sub(_UNSEEN, "", re.sub("\r\n?", "\n", text))
    return re.sub(_CURLY, _straight, re.sub(_FENCE, "", text), flags=re.MULTILINE)


def with_plain_spaces(line: str) -> str:
    """Tabs and no-break spaces round keys and values become spaces.

    Those inside a value stay, since a file's name may hold one.
    """

    def plain(found: re.Match[str]) -> str:
        before, after = line[: found.start()], line[found.end() :]
        at_an_end = before.strip() in ("", "-") or not after
        if found["space"] and (at_an_end or before[-1] in _MARKS or after[0] in _MARKS):
            return " " * len(found[0])
        return found[0]

    return re.sub(rf"{_QUOTED}|(?P<space> *{_ODD_SPACE}\s*)", plain, line)


def odd_character(text: str) -> str:
    """A sentence that names the first character that is not what it seems, with a leading space."""
    for character in text:
        kind = unicodedata.category(character)
        if character == "\t":
            return " It holds a tab."
        is_wide = unicodedata.east_asian_width(character) == "F"
        looks_plain = is_wide or kind in ("Zs", "Zl", "Zp", "Cf", "Pd", "Pi", "Pf", "Sm")
        if (looks_plain and not character.isascii()) or (kind == "Cc" and character != "\n"):
            name = unicodedata.name(character, "control").lower()
            return f" It holds the character U+{ord(character):04X} ({name})."
    return ""


def _straight(found: re.Match[str]) -> str:
    inner = found[1] or found[2] or ""
    # Double quotes would make YAML read a Windows path's backslashes as escapes.
    return f"'{inner}'" if "\\" in inner and "'" not in inner else f'"{inner}"'
