"""The file formats that segnet reads and writes, by their extensions."""

from pathlib import Path

from segnet.errors import UserError

FORMATS = {
    ".mhd": "MetaImage",
    ".mha": "MetaImage",
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
    ".png": "PNG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
_EXTENSIONS = tuple(FORMATS)


def is_scan(path: Path) -> bool:
    """Judged by its name alone. A DICOM series is a folder, and has no extension."""
    return path.name.lower().endswith(_EXTENSIONS) and not path.name.startswith(".")


def is_picture(path: Path) -> bool:
    """These formats do not say where their pixels lie."""
    return FORMATS.get(path.suffix.lower()) in ("PNG", "TIFF")


def extension(path: Path) -> str:
    for known in FORMATS:
        if path.name.lower().endswith(known):
            return known
    raise UserError(
        f"{path} is in no format that segnet reads",
        remedy=f"give a folder of DICOM files, or a file that ends in {', '.join(FORMATS)}.",
    )


def format_of(path: Path) -> str:
    return FORMATS[extension(path)]


def stem(path: Path) -> str:
    return path.name[: -len(extension(path))] if is_scan(path) else path.name


def named_format(name: str) -> str:
    """The extension for a name such as `nii.gz`."""
    suffix = f".{name.lower().removeprefix('.')}"
    if suffix not in FORMATS:
        known = ", ".join(known[1:] for known in FORMATS)
        raise UserError(f"unknown format '{name}'", remedy=f"choose one of {known}.")
    return suffix
