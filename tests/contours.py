"""RT structure sets as a planning system writes them, and a plain way to fill them."""

import numpy as np
import pydicom
from matplotlib.path import Path as Polygon
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from segnet.volumes.geometry import apply_map
from tests.scans import GRID


def item(**values):
    made = pydicom.Dataset()
    for keyword, value in values.items():
        setattr(made, keyword, value)
    return made


def placed(grid, z, corners):
    """From x, y in voxels on a slice to millimetres."""
    return apply_map(grid.affine, np.column_stack([corners, np.full(len(corners), z)]))


def box(left, right, top, bottom):
    """Round the pixels [top:bottom, left:right]."""
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)]) - 0.5


def ellipse(centre, radii, points=100):
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre


def clinic_structures(grid, count=40):
    """A body on every slice, and organs on a third of them that overlap only the body."""
    width, height, depth = grid.size
    middle = np.array([width, height]) / 2
    body = ellipse(middle, 0.9 * middle, 1000)
    structures = {"body": [placed(grid, z, body) for z in range(depth)]}
    for number in range(count - 1):
        level, place = divmod(number, 16)
        centre = middle * (0.55 + 0.3 * np.array(divmod(place, 4)))
        outline = ellipse(centre, 0.13 * middle, 200)
        slices = range(level * depth // 3, (level + 1) * depth // 3)
        structures[f"organ {number + 1}"] = [placed(grid, z, outline) for z in slices]
    return structures


def write_rtstruct(path, files, structures, edit=None):
    """`structures` has contours by name: points in mm, or a geometric type and such points."""
    sources = [pydicom.dcmread(file, stop_before_pixels=True) for file in files]
    first, frame = sources[0], sources[0].FrameOfReferenceUID
    images = [
        item(ReferencedSOPClassUID=own.SOPClassUID, ReferencedSOPInstanceUID=own.SOPInstanceUID)
        for own in sources
    ]
    series = item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=images)
    study = item(
        ReferencedSOPInstanceUID=first.StudyInstanceUID, RTReferencedSeriesSequence=[series]
    )
    numbered = list(zip(range(3, 9999, 2), structures.items(), strict=False))
    made = item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(entropy_srcs=[str(path)]),
        Modality="RTSTRUCT",
        PatientID=first.PatientID,
        StudyInstanceUID=first.StudyInstanceUID,
        SeriesInstanceUID=generate_uid(entropy_srcs=[str(path), "series"]),
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
            for number, (name, _) in numbered
        ],
        # They are linked by their numbers, and not by their order.
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=list(map(_contour, contours)))
            for number, (_, contours) in reversed(numbered)
        ],
        RTROIObservationsSequence=[item(ReferencedROINumber=number) for number, _ in numbered],
    )
    made.file_meta = pydicom.dataset.FileMetaDataset()
    made.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    if edit:
        edit(made)
    path.parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path, enforce_file_format=True)
    return path


def _contour(contour):
    kind, points = contour if isinstance(contour, tuple) else ("CLOSED_PLANAR", contour)
    made = item(ContourGeometricType=kind, NumberOfContourPoints=len(points))
    text = "\\".join(f"{number:.3f}" for number in np.ravel(points).tolist()).encode()
    made.add_new(0x30060050, "OB", text + b" " * (len(text) % 2))  # Much faster than numbers.
    return made


def plainly_filled(path, files):
    """By ROI name: the pixels of each of the files that lie in any contour which refers to it."""
    made, sources = pydicom.dcmread(path), [pydicom.dcmread(file) for file in files]
    order = [source.SOPInstanceUID for source in sources]
    names = {roi.ROINumber: roi.ROIName for roi in made.StructureSetROISequence}
    shape = (sources[0].Rows, sources[0].Columns)
    centres = np.indices(shape)[::-1].reshape(2, -1).T
    masks = {name: np.zeros((len(files), *shape), bool) for name in names.values()}
    for roi in made.ROIContourSequence:
        for contour in roi.get("ContourSequence", []):
            z = order.index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
            axes = np.array(sources[z].ImageOrientationPatient, float).reshape(2, 3)
            points = np.array(contour.ContourData, float).reshape(contour.NumberOfContourPoints, 3)
            points -= np.array(sources[z].ImagePositionPatient, float)
            np.testing.assert_allclose(points @ np.cross(*axes), 0, atol=1e-3)
            corners = points @ axes.T / np.array(sources[z].PixelSpacing, float)[::-1]
            inside = Polygon(corners).contains_points(centres).reshape(shape)
            masks[names[roi.ReferencedROINumber]][z] |= inside
    return masks


def as_a_head_ct(tags, z):
    """A gantry tilt, and thicker slices from the fifth on."""
    height = z + 1.3 * max(z - 4, 0)
    place = apply_map(GRID.affine, (0, 0.7 * height, height))
    tags.ImagePositionPatient = place.round(4).tolist()
