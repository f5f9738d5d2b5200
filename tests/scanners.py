"""Generated DICOM in the less usual shapes that scanners write."""

import struct

import numpy as np
import pydicom
from pydicom import uid

from tests.exports import slice_of, write_series
from tests.scans import GRID, voxels

X, Y, NORMAL = GRID.axes.T
TWO_THICKNESSES = [0, 2.5, 5, 7.5, 10, 13.75, 18.75, 23.75, 28.75, 33.75]


def write_stack(folder, scan, heights=None, degrees=0, thickness=None):
    """Returns the files and their positions. The table runs at `degrees` to the slices' normal."""
    heights = 2.5 * np.arange(scan.GetDepth()) if heights is None else np.array(heights)
    places = GRID.origin_mm + np.outer(heights, NORMAL + Y * np.tan(np.radians(degrees)))

    def edit(tags, z):
        tags.ImagePositionPatient = places[z].round(4).tolist()
        tags.SliceThickness = thickness[z] if thickness else 2.5

    return write_series(folder, scan, edit=edit), places


def item(**fields):
    made = pydicom.Dataset()
    made.update(fields)
    return made


def saved(tags, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(path, enforce_file_format=True)
    return path


def enhanced(scan, kind, each=lambda z: {}, arrays=None):
    """The frames run from the top down, for each of the `arrays`. `each` gives more groups."""
    tags, depth = slice_of(scan, 0), scan.GetDepth()
    frames = np.concatenate([array[::-1] for array in arrays or [voxels(scan)]])
    tags.SOPClassUID = kind
    tags.set_pixel_data(frames, "MONOCHROME2", 16)
    tags.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=tags.PixelSpacing, SliceThickness=2.5)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=tags.ImageOrientationPatient)],
        )
    ]
    places = [slice_of(scan, z).ImagePositionPatient for z in range(depth)][::-1]
    tags.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=places[n % depth])], **each(n))
        for n in range(len(frames))
    ]
    del tags.ImagePositionPatient, tags.ImageOrientationPatient, tags.PixelSpacing
    return tags


def spect(scan):
    """From the top down, which a negative spacing says."""
    tags = slice_of(scan, scan.GetDepth() - 1)
    tags.SOPClassUID, tags.Modality = uid.NuclearMedicineImageStorage, "NM"
    tags.ImageType = ["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"]
    tags.set_pixel_data(voxels(scan)[::-1], "MONOCHROME2", 16)
    place = {name: tags.pop(name).value for name in map(pydicom.tag.Tag, (0x200032, 0x200037))}
    tags.DetectorInformationSequence = [item()]
    for tag, value in place.items():
        tags.DetectorInformationSequence[0].add_new(tag, "DS", value)
    tags.SpacingBetweenSlices, tags.SliceVector = -2.5, list(range(1, scan.GetDepth() + 1))
    return tags


def mosaic(scan, downwards=False):
    """Ten slices in four by four tiles."""
    array, tags = voxels(scan), slice_of(scan, 9 if downwards else 0)
    tiles = np.zeros((16, *array.shape[1:]), np.int16)
    tiles[:10] = array[::-1] if downwards else array
    tags.set_pixel_data(
        np.block([list(tiles[n : n + 4]) for n in (0, 4, 8, 12)]), "MONOCHROME2", 16
    )
    tags.ImageType, tags.SpacingBetweenSlices = ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], 2.5
    corner = tags.ImagePositionPatient - 1.5 * GRID.axes[:, :2] @ GRID.extent_mm[:2]
    tags.ImagePositionPatient = corner.round(4).tolist()
    header = _csa(NumberOfImagesInMosaic=("US", [10]), SliceNormalVector=("FD", NORMAL))
    if downwards:
        header = _csa(NumberOfImagesInMosaic=("US", [10]), SliceNormalVector=("FD", -NORMAL))
    tags.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    return tags


def _csa(**fields):
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, (kind, values) in fields.items():
        data += struct.pack(
            "<64si4s3i", name.encode(), len(values), kind.encode(), 0, len(values), 77
        )
        for value in values:
            data += struct.pack("<4i24s", 24, 24, 77, 24, str(value).encode())
    return data


def x_ray(scan):
    tags = slice_of(scan, 4)
    tags.SOPClassUID, tags.Modality = uid.DigitalXRayImageStorageForPresentation, "DX"
    tags.ImagerPixelSpacing = tags.PixelSpacing
    del tags.ImagePositionPatient, tags.ImageOrientationPatient, tags.PixelSpacing
    del tags.SliceThickness, tags.FrameOfReferenceUID
    return tags
