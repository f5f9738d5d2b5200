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
DICOM_SEG, SLICER = ".dcm", ".seg.nrrd"  # For masks alone.
_NAMED = {"dicom-seg": DICOM_SEG, "seg.nrrd": SLICER}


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


def mask_extension(path: Path) -> str:
    """Like `extension`, and it knows those of the formats with named segments too."""
    name = path.name.lower()
    return next((own for own in _NAMED.values() if name.endswith(own)), None) or extension(path)


def mask_stem(path: Path) -> str:
    return path.name[: -len(mask_extension(path))]


def named_format(name: str) -> str:
    """The extension for a name such as `nii.gz` or `dicom-seg`."""
    known = {suffix[1:]: suffix for suffix in FORMATS} | _NAMED
    if (suffix := known.get(name.lower().removeprefix("."))) is None:
        raise UserError(f"unknown format '{name}'", remedy=f"choose one of {', '.join(known)}.")
    return suffix
