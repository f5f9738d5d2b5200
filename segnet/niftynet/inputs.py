"""Translating the input sections: where the files are, and the grid that they are brought to."""

from collections.abc import Callable, Sequence

from segnet.config.validation import NEAREST_NEIGHBOUR
from segnet.niftynet import values as v
from segnet.niftynet.keys import SECTIONS
from segnet.niftynet.paths import located
from segnet.niftynet.translator import Translator
from segnet.text import did_you_mean

_ROLES = {
    "image": "images",
    "label": "labels",
    "weight": "weights",
    "sampler": "samplers",
    "inferred": "inferred",
}


def translate_inputs(work: Translator, sampling: str) -> None:
    """`work` is for [SEGMENTATION]."""
    roles = _roles(work, sampling)
    for role, sections in roles.items():
        for name in sections:
            _search(work.of(name), f"niftynet.{_ROLES[role]}.{name}")
    images = [work.of(section) for section in roles["image"]]
    others = [work.of(s) for role in _ROLES for s in roles[role] if s not in roles["image"]]
    if images:
        _grid(images, others)
    for section in (*images, *others):
        order = section.get("interp_order", v.integer, None)
        if section.section in roles["label"] + roles["inferred"]:
            if order:
                section.warn("interp_order", f"is {NEAREST_NEIGHBOUR}")
        elif order not in (None, 1):
            work.ini.replaced("interp_order", "linear interpolation")


def _roles(work: Translator, sampling: str) -> dict[str, list[str]]:
    known = [name for name in work.ini.sections if name not in SECTIONS]
    used = [role for role in _ROLES if role != "sampler" or sampling in ("weighted", "balanced")]
    roles: dict[str, list[str]] = {
        role: work.get(role, v.words, []) if role in used else [] for role in _ROLES
    }
    if not roles["inferred"] and "inferred" in known:
        roles["inferred"] = ["inferred"]
    if not roles["image"] and not roles["label"]:
        work.refuse("image", "no input section is named", "name the section of the scans.")
    if sampling == "weighted" and not roles["sampler"] and "TRAINING" in work.ini.sections:
        work.refuse("sampler", "weighted sampling needs it", "name the section of the maps.")
    if sampling == "balanced" and roles["sampler"] == roles["label"]:
        roles["sampler"] = []  # segnet balances by the labels unless it is given a map.
    for role, sections in roles.items():
        for name in (name for name in sections if name not in known):
            absent = f"there is no section [{name}].{did_you_mean(name, known)}"
            if role == "image":
                work.refuse(role, absent, "add that section, or correct its name.")
            elif name != "inferred":
                work.note(role, f"matters only to the actions that read it, for {absent}")
        if role != "image" and len(sections) > 1:
            work.refuse(role, "segnet takes one section here", "name one, or merge their files.")
    if roles["inferred"] == ["inferred"] and "inferred" not in known:
        roles["inferred"] = []  # It stands for the list that inference writes.
    return roles


def _search(section: Translator, native: str) -> None:
    beside = section.ini.path.absolute().parent

    def folders(text: str) -> object:
        return [located(part.strip()) for part in text.split(",") if part.strip()]

    section.put(native, {})
    if found := section.get("path_to_search", folders, None):
        section.put(f"{native}.path_to_search", found, "path_to_search")
    if written := section.get("csv_file", str, ""):
        section.put(f"{native}.csv_file", located(written, beside), "csv_file")
    for key in ("filename_contains", "filename_not_contains"):
        section.copy(f"{native}.{key}", key, v.words, [])
    section.copy(f"{native}.filename_removefromid", "filename_removefromid", v.regex, "")


def _grid(images: Sequence[Translator], others: Sequence[Translator]) -> None:
    """All inputs are brought onto one grid by their headers, so one section decides."""

    def shared(key: str, parse: Callable[[str], object], native: str, default: object) -> None:
        order = images[::-1] if key == "spatial_window_size" else images
        given = [(one, one.get(key, parse, None)) for one in (*order, *others)]
        source, value = next((pair for pair in given[: len(images)] if pair[1]), given[0])
        source.put(native, value or default, key)
        for section, own in given:
            if own and own != value:
                section.note(key, f"is not used: [{section.section}] follows [{source.section}]")

    shared("spatial_window_size", v.window_voxels, "training.window_voxels", None)
    flat = 1 in images[-1].get("spatial_window_size", v.window_voxels, [0])

    def three(items: Sequence[object]) -> Sequence[object]:
        """Two values can only be meant for pictures, on which neither key acts."""
        return () if flat and len(items) == 2 else items

    shared(
        "axcodes", lambda text: "".join(map(str, three(v.words(text)))), "data.orientation", "file"
    )
    shared("pixdim", lambda text: three(v.numbers(text)), "data.spacing_mm", "file")
