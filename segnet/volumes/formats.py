"""The file formats that segnet reads and writes, by their extensions."""

from pathlib import Path

from segnet.errors import UserError

ITK_READERS = {
    ".mhd": "MetaImageIO",
    ".mha": "MetaImageIO",
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
}


def is_scan(path: Path) -> bool:
    return path.name.lower().endswith(tuple(ITK_READERS)) and not path.name.startswith(".")


def extension(path: Path) -> str:
    for known in ITK_READERS:
        if path.name.lower().endswith(known):
            return known
    raise UserError(
        f"{path} is in no format that segnet reads",
        remedy=f"give a file that ends in {', '.join(ITK_READERS)}.",
    )


def stem(path: Path) -> str:
    return path.name[: -len(extension(path))]


def named_format(name: str) -> str:
    """The extension for a name such as `nii.gz`."""
    suffix = f".{name.lower().removeprefix('.')}"
    if suffix not in ITK_READERS:
        known = ", ".join(known[1:] for known in ITK_READERS)
        raise UserError(f"unknown format '{name}'", remedy=f"choose one of {known}.")
    return suffix
