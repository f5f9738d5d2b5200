"""A model folder in a zip file, which is read in place. Its folds are `model.zip/fold_K`."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from segnet.errors import UserError, first_line, listed

CARD_FILE, FOLDS_FILE = "model.json", "folds.json"
COPY_AGAIN = "copy the file again, or make it anew with net_segment export."
# RuntimeError is for a password or an unknown compression.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def archive_of(folder: Path) -> Path | None:
    return next((path for path in (folder, folder.parent) if path.is_file()), None)


def holds(folder: Path, name: str) -> bool:
    return read_part(folder, name) is not None


def read_part(folder: Path, name: str) -> bytes | None:
    """A file of a model folder, wherever that lies. None if it is missing."""
    archive = archive_of(folder)
    try:
        if archive is None:
            return (folder / name).read_bytes() if (folder / name).is_file() else None
        with archive.open("rb") as stream:
            if stream.read(2) != b"PK":
                raise UserError(
                    f"{archive} is neither a model's folder nor a zip file",
                    remedy="give the model_dir of a run, or a .zip from net_segment export. An "
                    ".onnx file is for other runtimes.",
                )
            with zipfile.ZipFile(stream) as packed:
                names = packed.namelist()
                member = str(_root(archive, names) / folder.relative_to(archive).as_posix() / name)
                return packed.read(member) if member in names else None
    except PermissionError as error:
        raise UserError(
            f"{error.filename} may not be read", remedy="correct its permissions."
        ) from error
    except (*_UNREADABLE, OSError) as error:
        raise UserError(
            f"{archive or folder / name} is cut short or damaged ({first_line(error)})",
            remedy=COPY_AGAIN,
        ) from error


def zipped(files: Mapping[str, bytes]) -> bytes:
    """With no dates and no owner, so that one model always gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as packed:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            packed.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _root(archive: Path, names: list[str]) -> PurePosixPath:
    """Whoever zips a model's folder by hand puts its name in front."""
    found = {p.parent for p in map(PurePosixPath, names) if p.name in (CARD_FILE, FOLDS_FILE)}
    roots = sorted(folder for folder in found if found.isdisjoint(folder.parents))
    if len(roots) != 1:
        what = f"several models: {listed(roots)}" if roots else "no segnet model"
        raise UserError(
            f"{archive} holds {what}",
            details=[] if roots else [f"it holds {listed(names) or 'nothing'}"],
            remedy="give a .zip from net_segment export, or a model's folder.",
        )
    return roots[0]
