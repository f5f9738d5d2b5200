"""A mask that is a file for each class. It goes by its pattern, such as Case01/{class}.nii.gz."""

import re
from pathlib import Path

from segnet.io.formats import mask_stem

CLASS = "{class}"
# What no file's name may hold on some system, or would hide the file. It is written as in a URL.
_UNSAFE = r'[\x00-\x1f<>:"/\\|?*{}]|^\.|%(?=[0-9A-F]{2})'
_ESCAPED = r"%([01][0-9A-F]|3[ACEF]|2[25AEF]|5C|7[BCD])"


def is_per_class(mask: Path) -> bool:
    return CLASS in str(mask)


def file_of_class(mask: Path, name: str) -> Path:
    safe = re.sub(_UNSAFE, lambda found: f"%{ord(found[0]):02X}", name)
    return Path(str(mask).replace(CLASS, safe))


def without_format(mask: Path) -> Path:
    """What a case's masks share in all formats: OUT/CASE."""
    return mask.parent if is_per_class(mask) else mask.with_name(mask_stem(mask))


def class_of_file(spelt: str) -> str:
    """From what stands for {class} in a file's name."""
    return re.sub(_ESCAPED, lambda found: chr(int(found[1], 16)), spelt)
