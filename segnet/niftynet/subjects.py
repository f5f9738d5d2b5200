"""NiftyNet's search for files by keywords, and the subject ids that pair them."""

import re
from collections import Counter
from pathlib import Path

from segnet.cases.case import Found
from segnet.config.schema import Search
from segnet.errors import UserError, listed
from segnet.volumes.formats import is_scan, stem


def find_subjects(section: str, search: Search) -> Found:
    """Unlike NiftyNet, this takes no hidden file and no .raw companion for a subject."""
    folders = [Path(folder) for folder in search.path_to_search]
    if missing := [str(folder) for folder in folders if not folder.is_dir()]:
        raise UserError(
            f"[{section}] path_to_search names a folder that does not exist",
            details=missing,
            remedy="run from the folder at which these paths start, or correct path_to_search.",
        )
    files = [
        file
        for folder in dict.fromkeys(folder.resolve() for folder in folders)
        for file in sorted(filter(is_scan, folder.iterdir()))
        if all(word in file.name for word in search.filename_contains)
        and not any(word in file.name for word in search.filename_not_contains)
    ]
    if not files:
        raise UserError(
            f"[{section}] no scan in {listed(folders)} fits its keywords",
            remedy="correct filename_contains and filename_not_contains; letter case matters.",
        )
    ids = {file: _subject_id(stem(file), search) for file in files}
    uses = Counter(ids.values())
    if unclear := [f"'{id_}'  {file}" for file, id_ in ids.items() if not id_ or uses[id_] > 1]:
        raise UserError(
            f"[{section}] these files give no subject id, or the same one",
            details=unclear,
            remedy="change the keywords, or set filename_removefromid to the part of the name "
            "that is no part of the id.",
        )
    return {subject: file for file, subject in ids.items()}


def _subject_id(name: str, search: Search) -> str:
    if search.filename_removefromid:
        return re.sub(search.filename_removefromid, "", name)
    keywords = "|".join(map(re.escape, search.filename_contains))
    pieces = re.split(keywords, name) if keywords else [name]
    return next(filter(None, (re.sub(r"\W", "", piece) for piece in pieces)), "")
