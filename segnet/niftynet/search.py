"""NiftyNet's search for files by keywords, and the subject ids that pair them."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from segnet.config.schema import Search
from segnet.data.case import Found
from segnet.errors import UserError
from segnet.io.formats import extensions, header_of, is_scan, stem
from segnet.text import join_some, nfc

log = logging.getLogger(__name__)

_OTHER_IMAGES = (".mnc", ".dcm")
_OTHER_IDS = (
    "change the keywords, or set filename_removefromid to the part of the name that is no part "
    "of the id."
)


def find_subjects(section: str, search: Search) -> Found:
    """Unlike NiftyNet, this takes no hidden file and no .raw or .img companion for a subject."""
    pieces = {file: _pieces(nfc(stem(file)), search) for file in _matching(section, search)}
    firsts = Counter(own[0] for own in pieces.values() if own)
    if twins := [f"'{own[0]}'  {f}" for f, own in pieces.items() if own and firsts[own[0]] > 1]:
        raise UserError(
            f"[{section}] these files give the same subject id", details=twins, remedy=_OTHER_IDS
        )
    found = _by_id(pieces)
    if nameless := [str(file) for file in pieces.keys() - found.values()]:
        if not found:
            raise UserError(
                f"[{section}] no file gives a subject id", details=nameless, remedy=_OTHER_IDS
            )
        log.warning(
            "[%s] skips files that give no subject id: %s", section, join_some(sorted(nameless))
        )
    return found


def _matching(section: str, search: Search) -> list[Path]:
    folders = search.path_to_search
    if missing := [str(folder) for folder in folders if not folder.is_dir()]:
        raise UserError(
            f"[{section}] path_to_search names a folder that does not exist",
            details=missing,
            remedy="run from the folder at which these paths start, or correct path_to_search.",
        )
    fitting = [
        file
        for folder in {folder.resolve(): folder for folder in folders}.values()
        for file in sorted(folder.iterdir())
        if all(nfc(word) in nfc(file.name) for word in search.filename_contains)
        and not any(nfc(word) in nfc(file.name) for word in search.filename_not_contains)
    ]
    unread = [
        f.name for f in fitting if f.name.lower().endswith(_OTHER_IMAGES) and f.name[0] != "."
    ]
    formats = f"segnet reads {', '.join(extensions())}"
    if not (files := list(dict.fromkeys(filter(is_scan, map(header_of, fitting))))):
        raise UserError(
            f"[{section}] no scan in {join_some(folders)} fits its keywords",
            remedy=f"convert {join_some(unread, 3)}; {formats}."
            if unread
            else "correct filename_contains and filename_not_contains; letter case matters.",
        )
    if unread:
        log.warning("[%s] skips %s, as %s.", section, join_some(unread), formats)
    return files


def _pieces(name: str, search: Search) -> list[str]:
    if search.filename_removefromid:
        return list(filter(None, [re.sub(search.filename_removefromid, "", name)]))
    keywords = "|".join(re.escape(nfc(word)) for word in search.filename_contains)
    cut = re.split(keywords, name) if keywords else [name]
    pieces = list(filter(None, (re.sub(r"\W", "", piece) for piece in cut)))
    return [*pieces, "".join(pieces)] if len(pieces) > 1 else pieces


def _by_id(pieces: Mapping[Path, list[str]]) -> dict[str, Path]:
    """The id is a name's first piece that occurs nowhere else in the section."""
    uses = Counter(piece for own in pieces.values() for piece in own)
    ids = {file: next((p for p in own if uses[p] == 1), "") for file, own in pieces.items()}
    return {subject: file for file, subject in ids.items() if subject}
