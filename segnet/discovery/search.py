"""Looser readings of the paths, for where they do not pair as they stand."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from segnet.discovery.pairing import Pairing, best_pairing
from segnet.discovery.scans import RoleFinder, ending

PathTexts = Mapping[Path, str]  # Each scan's path under the folder, with .* for its extension.


def find_pairing(texts: PathTexts, apart: Sequence[str], roles: RoleFinder) -> Pairing | None:
    plain, across_folders = (
        best_pairing(texts, roles),
        _across_numbered_folders(texts, apart, roles),
    )
    best = max(filter(None, [plain, across_folders]), key=_rank, default=None)
    if best and len(best.files) == len(texts):
        return best
    # Image and label map may also differ in nothing but their format.
    whole = {f: f"{s[:-2]}{ending(f)}.*" if s.endswith(".*") else s for f, s in texts.items()}
    others = (best_pairing(other, roles) for other in (_with_any_file_name(texts), whole))
    return max(filter(None, [best, *others]), key=lambda pairing: pairing.paired, default=None)


def _rank(pairing: Pairing) -> tuple[int, int, int]:
    return pairing.paired, len(pairing.files), -len(pairing.images) - len(pairing.labels)


def _across_numbered_folders(
    texts: PathTexts, apart: Sequence[str], roles: RoleFinder
) -> Pairing | None:
    """Numbered folders may be no cases, but hold some: a patient's scans, or a download's part."""
    wild = {
        file: re.sub(r"\d+(?=.*/)", "*", path_text) if path_text.endswith(".*") else path_text
        for file, path_text in texts.items()
    }
    pairing = best_pairing(wild, roles) if wild != texts else None
    for template, by_case in (pairing.images | pairing.labels).items() if pairing else ():
        fitting = re.compile("[^/]*".join(map(re.escape, re.split(r"\*|\{case\}", template))))
        # A * must take neither two files for one case, nor the scans of another set.
        if any(len(own) > 1 for own in by_case.values()) or any(map(fitting.fullmatch, apart)):
            return None
    return pairing


def _with_any_file_name(texts: PathTexts) -> PathTexts:
    """In a folder for each case, the files may have names of their own, such as 3D Slicer gives."""
    uses = Counter(Path(path_text).name for path_text in texts.values())

    def loose(path_text: str) -> str:
        folder, _, name = path_text.rpartition("/")
        last = re.search(r"[._-](seg|label|mask|segmentation)\.\*$", name, re.IGNORECASE)
        if not folder or not name.endswith(".*") or (uses[name] > len(texts) / 3 and not last):
            return path_text
        return f"{folder}/*{last[0] if last else '.*'}"

    return {file: loose(path_text) for file, path_text in texts.items()}
