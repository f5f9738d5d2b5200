"""The table of file formats. To add one, write a module with a `CODEC`, and give it a row."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path

from segnet.errors import UserError
from segnet.io.codec import Codec, Source

DICOM_SEG, SLICER = ".dcm", ".seg.nrrd"
_HEADERS = (".hdr", ".hdr.gz")


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    extensions: tuple[str, ...] = ()
    placed: bool = True  # It says where its voxels lie; if not, files pair voxel by voxel.
    segments: bool = False  # It holds named segments, and no scan.
    by_content: bool = False  # Its codec's `claims` tells it, whatever the path is called.
    option: str | None = None  # Its name for --format, if that is not its extension.

    @property
    def codec(self) -> Codec:
        """Imported when it is first needed, since the formats' libraries are slow to load."""
        codec: Codec = importlib.import_module(self.module).CODEC
        return codec


# The first row that fits a path counts.
FORMATS = [
    Format("3D Slicer", "segnet.io.slicer", (SLICER,), segments=True),
    Format("MetaImage", "segnet.io.metaimage", (".mhd", ".mha")),
    Format("NIfTI", "segnet.io.nifti", (".nii", ".nii.gz")),
    Format("Analyze or NIfTI pair", "segnet.io.nifti_pairs", _HEADERS),
    Format("FreeSurfer", "segnet.io.mgh", (".mgz", ".mgh")),
    Format("NRRD", "segnet.io.nrrd", (".nrrd", ".nhdr")),
    Format("PNG", "segnet.io.png", (".png",), placed=False),
    Format("TIFF", "segnet.io.tiff", (".tif", ".tiff"), placed=False),
    Format("JPEG", "segnet.io.pictures", (".jpg", ".jpeg"), placed=False),
    Format("BMP", "segnet.io.pictures", (".bmp",), placed=False),
    Format("GIF", "segnet.io.pictures", (".gif",), placed=False),
    Format(
        "DICOM SEG",
        "segnet.io.dicom_seg",
        (DICOM_SEG,),
        segments=True,
        by_content=True,
        option="dicom-seg",
    ),
    Format(
        "DICOM RTSTRUCT",
        "segnet.io.rtstruct",
        (DICOM_SEG,),
        segments=True,
        by_content=True,
        option="rtstruct",
    ),
    Format("DICOM", "segnet.io.dicom", by_content=True),
]


def format_of(source: Source) -> Format | None:
    """Of a file or a folder that exists."""
    row = None if source.path.is_dir() else _named_like(header_of(source.path))
    if row and not row.by_content:
        return row
    by_content = ((row, row.codec.claims) for row in FORMATS if row.by_content)
    return next((row for row, claims in by_content if claims and claims(source)), None)


def mask_format(kind: str) -> Format:
    """`kind` is an extension, or the option of a format that shares its extension."""
    if row := next((row for row in FORMATS if row.option == kind), _named_like(Path(kind))):
        return row
    raise no_format(Path(kind))


def extension_for(kind: str) -> str:
    return kind if kind.startswith(".") else mask_format(kind).extensions[0]


def no_format(path: Path) -> UserError:
    return UserError(
        f"{path} is in no format that segnet reads",
        remedy=f"give a folder of DICOM files, or a file that ends in {', '.join(extensions())}.",
    )


def extensions() -> tuple[str, ...]:
    """Those that tell a format. One such as .seg.nrrd is covered by its last part."""
    named = [own for row in FORMATS if not row.by_content for own in row.extensions]
    return tuple(own for own in named if not own[1:].endswith(tuple(named)))


def is_scan(path: Path) -> bool:
    """By its name alone. A DICOM series is a folder, and a pair's .img is no scan of its own."""
    return path.name.lower().endswith(extensions()) and not path.name.startswith(".")


def is_picture(path: Path) -> bool:
    """These formats do not say where their pixels lie."""
    row = _named_like(path)
    return row is not None and not row.placed


def extension(path: Path) -> str:
    return _ending(path, extensions())


def stem(path: Path) -> str:
    path = header_of(path)
    return path.name[: -len(extension(path))] if is_scan(path) else path.name


def mask_extension(path: Path) -> str:
    """Like `extension`, and it knows those of the formats with named segments too."""
    return _ending(path, tuple(own for row in FORMATS for own in row.extensions))


def mask_stem(path: Path) -> str:
    return path.name[: -len(mask_extension(path))]


def default_mask_extension(scan: Path) -> str:
    """The scan's own, if that format can be written; else PNG for a picture, or NIfTI."""
    scan = header_of(scan)
    writable = is_scan(scan) and not scan.is_dir() and mask_format(extension(scan)).codec.write
    if writable:
        return extension(scan)
    return ".png" if is_picture(scan) and not scan.is_dir() else ".nii.gz"


def header_of(path: Path) -> Path:
    """The .hdr beside an .img, which stands for the pair. Any other path stands for itself."""
    if found := re.fullmatch(r"(?i)(.+)\.img(\.gz)?", path.name):
        endings = _HEADERS[::-1] if found[2] else _HEADERS
        names = (found[1] + spelt for own in endings for spelt in (own, own.upper()))
        return next(filter(Path.is_file, map(path.with_name, names)), path)
    return path


def named_format(name: str) -> str:
    """The kind of mask for a name such as `nii.gz` or `rtstruct`."""
    known = {row.option or own[1:]: row.option or own for row in FORMATS for own in row.extensions}
    if (kind := known.get(name.lower().removeprefix("."))) is None:
        raise UserError(f"unknown format '{name}'", remedy=f"choose one of {', '.join(known)}.")
    return kind


def _named_like(path: Path) -> Format | None:
    name = path.name.lower()
    return next((row for row in FORMATS if name.endswith(row.extensions)), None)


def _ending(path: Path, known: tuple[str, ...]) -> str:
    for own in known:
        if path.name.lower().endswith(own):
            return own
    raise no_format(path)
