"""The header of a plain DICOM slice, found quickly.

pydicom builds each sequence of undefined length as it meets it, which takes longer than ITK needs
for the whole file. Here elements are only found; pydicom converts those that are asked for, and
reads every file that is compressed, unusual or damaged.
"""

import struct
from pathlib import Path
from typing import Any

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

UNDEFINED_LENGTH = 0xFFFFFFFF
_HEAD_BYTES = 2**18
_META_START, _META_GROUP, _SYNTAX, _PIXEL_DATA = 132, 2, 0x00020010, 0x7FE00010
_ITEM_GROUP, _ENDS = 0xFFFE, (0xFFFEE00D, 0xFFFEE0DD)
_IS_IMPLICIT = {uid.ImplicitVRLittleEndian: True, uid.ExplicitVRLittleEndian: False}
_VRS = {vr.value.encode(): (vr.value, vr in EXPLICIT_VR_LENGTH_32) for vr in STANDARD_VR}
_SHORT, _LONG = struct.Struct("<HH2sH").unpack_from, struct.Struct("<I").unpack_from


class _Unusual(Exception):
    pass


def header_of(file: Path) -> pydicom.Dataset:
    """Its pixels are not read: their element tells where they lie."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    try:
        return _walked(head)
    except (_Unusual, struct.error):  # The second comes of running past the end.
        return pydicom.dcmread(file, defer_size=4096, force=True)


def _walked(data: bytes) -> pydicom.Dataset:
    if data[_META_START - 4 : _META_START] != b"DICM":
        raise _Unusual
    meta: dict[Any, Any] = {}
    found: dict[Any, Any] = {}
    at = _META_START
    while _SHORT(data, at)[0] == _META_GROUP:
        tag, vr, start, length = _element(data, at, False)
        at, key = start + length, BaseTag(tag)
        meta[key] = RawDataElement(key, vr, length, data[start:at], start, False, True)
    syntax = meta[_SYNTAX].value.decode("latin-1").strip("\0 ") if _SYNTAX in meta else None
    if syntax not in _IS_IMPLICIT:
        raise _Unusual
    implicit, tag = _IS_IMPLICIT[syntax], 0
    while tag != _PIXEL_DATA:
        tag, vr, start, length = _element(data, at, implicit)
        at, key = start + length, BaseTag(tag)
        if length == UNDEFINED_LENGTH:
            at = _end_of_sequence(data, start, vr, implicit)
            vr, length = "SQ", at - 8 - start
        value = None if tag == _PIXEL_DATA else data[start : start + length]
        found[key] = RawDataElement(key, vr, length, value, start, implicit, True)
    if vr == "SQ":  # Fragments of compressed pixels.
        raise _Unusual
    tags = pydicom.Dataset(found)
    tags.file_meta = pydicom.FileMetaDataset(meta)
    return tags


def _element(data: bytes, at: int, implicit: bool) -> tuple[int, str | None, int, int]:
    """Its tag and VR, and where its value starts and how long that is."""
    group, element, vr, length = _SHORT(data, at)
    if implicit or group == _ITEM_GROUP:
        return group << 16 | element, None, at + 8, _LONG(data, at + 4)[0]
    if vr not in _VRS:
        raise _Unusual
    name, is_long = _VRS[vr]
    if is_long:
        return group << 16 | element, name, at + 12, _LONG(data, at + 8)[0]
    return group << 16 | element, name, at + 8, length


def _end_of_sequence(data: bytes, at: int, vr: str | None, implicit: bool) -> int:
    depth = 1
    while depth:
        if vr == "UN":  # Of undefined length, it holds another encoding.
            raise _Unusual
        tag, own, at, length = _element(data, at, implicit)
        if length == UNDEFINED_LENGTH:
            depth, vr = depth + 1, own
        elif tag in _ENDS:
            depth -= 1
        else:
            at += length
    return at
