"""Getting PROMISE12: the official archives, or a copy that the user has."""

import logging
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from segnet.errors import UserError
from segnet.runtime.files import atomic_write, make_folder

log = logging.getLogger(__name__)

RECORD = "https://zenodo.org/records/8026660"
ARCHIVES = {  # Name without .zip, and MD5.
    "training_data": "f6d23994117c989daf07e5291edd0aea",
    "test_data": "823ef560f4a54083348e58d67403e4bb",
}
CITATION = "Litjens et al., Medical Image Analysis 18(2), 2014, doi:10.1016/j.media.2013.12.002"
RETRIES = 3
_PATIENCE_S = 120  # For each answer of the server, which is slow at times.
_LABELS = "Case*_segmentation.mhd"
_BY_HAND = f"or get the archives from {RECORD}, unpack each into its own folder, and pass --data."


@dataclass(frozen=True)
class Folders:
    training: Path  # May hold a *, for the three parts of older copies.
    test: Path | None


def download(folder: Path) -> None:
    """Each archive gets its own folder, since both number their cases from 00."""
    import pooch  # Here, so that the phantom demo runs on machines that cannot install it.
    import requests

    make_folder(folder)
    for name, md5 in ARCHIVES.items():
        url, file = f"{RECORD}/files/{name}.zip?download=1", f"{name}.zip"
        archives = pooch.Pooch(folder, "", {file: f"md5:{md5}"}, {file: url}, RETRIES)
        log.info("Getting %s.zip into %s", name, folder)
        try:
            archives.fetch(
                file,
                downloader=pooch.HTTPDownloader(sys.stderr.isatty(), timeout=_PATIENCE_S),
            )
        except requests.RequestException as error:
            cause = error if isinstance(error, requests.HTTPError) else "no connection"
            raise UserError(
                f"{url} cannot be downloaded: {cause}",
                remedy=f"check the network and run this again; {_BY_HAND}",
            ) from error
        except ValueError as error:
            raise UserError(
                f"{name}.zip is not the published archive: its checksum is not {md5}",
                remedy=f"run this again; {_BY_HAND}",
            ) from error
        _unpack(folder / file, folder / name)


def _unpack(archive: Path, folder: Path) -> None:
    """Each file is renamed into place once it is whole. One of another size was cut before."""
    with zipfile.ZipFile(archive) as packed:
        for member in packed.infolist():
            path = folder / PurePosixPath(member.filename).name  # The archives are flat.
            if member.is_dir() or (path.is_file() and path.stat().st_size == member.file_size):
                continue
            with atomic_write(path) as staged:
                staged.write_bytes(packed.read(member))


def find_folders(root: Path) -> Folders:
    """The cases may lie in the folder itself, in training_data, or in TrainingData_Part1 to 3."""
    places = (root / "training_data", root, root / "TrainingData_Part*")
    found = [p for p in places if any(root.glob(str(p.relative_to(root) / _LABELS)))]
    if not found:
        raise UserError(
            f"{root} holds no PROMISE12 cases" if root.is_dir() else f"{root} does not exist",
            remedy="give the folder that holds Case00.mhd and Case00_segmentation.mhd, or the one "
            "above training_data and test_data; or leave out --data to download them.",
        )
    test = root / "test_data"
    return Folders(found[0], test if any(test.glob(_LABELS)) else None)
