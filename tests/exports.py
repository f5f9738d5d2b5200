"""Generated scans as scanners and 3D Slicer write them."""

import gzip

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from tests.scans import voxels

PATIENT = "Secret^Person"


def _dataset(kind, *identity):
    tags = pydicom.Dataset()
    tags.file_meta = pydicom.dataset.FileMetaDataset()
    tags.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    tags.SOPClassUID = kind
    tags.SOPInstanceUID = generate_uid(entropy_srcs=list(map(str, identity)))
    tags.PatientName, tags.PatientID = PATIENT, "ID4711"
    return tags


def slice_of(scan, z, description="t2_tse_tra"):
    array, axes = voxels(scan)[z], np.reshape(scan.GetDirection(), (3, 3))
    tags = _dataset(MRImageStorage, description, z, array.sum())
    tags.Modality, tags.SeriesDescription = "MR", description
    tags.StudyInstanceUID, tags.FrameOfReferenceUID = "1.2.3.4711", "1.2.3.4711.1"
    tags.SeriesInstanceUID = generate_uid(entropy_srcs=[description, str(voxels(scan).sum())])
    tags.ImagePositionPatient = [round(n, 5) for n in scan.TransformIndexToPhysicalPoint((0, 0, z))]
    tags.ImageOrientationPatient = np.round(axes.T[:2].ravel(), 8).tolist()
    tags.PixelSpacing, tags.SliceThickness = list(scan.GetSpacing()[1::-1]), 1
    tags.set_pixel_data(array.astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
    return tags


def write_series(folder, scan, description="t2_tse_tra", name="IM{}", edit=None):
    """The files' names run against the slices' order. Returns them from the bottom slice up."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / name.format(scan.GetDepth() + 3 - z) for z in range(scan.GetDepth())]
    for z, file in enumerate(files):
        tags = slice_of(scan, z, description)
        if edit:
            edit(tags, z)
        tags.save_as(file, enforce_file_format=True)
    return files


def write_enhanced(folder, scan):
    """One file whose ten frames are out of order."""

    def group(**sequences):
        item = pydicom.Dataset()
        for name, fields in sequences.items():
            setattr(item, name, [pydicom.Dataset()])
            getattr(item, name)[0].update(fields)
        return item

    tags, order = slice_of(scan, 0), [3, 1, 2, 0, 9, 8, 7, 6, 5, 4]
    tags.SOPClassUID = pydicom.uid.EnhancedMRImageStorage
    tags.set_pixel_data(voxels(scan)[order], "MONOCHROME2", 16)
    tags.SharedFunctionalGroupsSequence = [
        group(
            PixelMeasuresSequence={"PixelSpacing": tags.pop("PixelSpacing").value},
            PlaneOrientationSequence={"ImageOrientationPatient": tags.pop(0x00200037).value},
        )
    ]
    places = (slice_of(scan, z).ImagePositionPatient for z in order)
    tags.PerFrameFunctionalGroupsSequence = [
        group(PlanePositionSequence={"ImagePositionPatient": place}) for place in places
    ]
    del tags.ImagePositionPatient
    folder.mkdir()
    tags.save_as(folder / "all.dcm", enforce_file_format=True)


def write_segmentation(path, layers, segments):
    """`layers` are SimpleITK images; `segments` maps a name to its layer and value."""
    first, several = layers[0], len(layers) > 1
    steps = (np.reshape(first.GetDirection(), (3, 3)) * first.GetSpacing()).T.tolist()
    vectors = [str(tuple(vector)).replace(" ", "") for vector in (*steps, first.GetOrigin())]
    lines = [
        "NRRD0004",
        "type: unsigned char",
        f"dimension: {3 + several}",
        "space: left-posterior-superior",
        f"sizes: {f'{len(layers)} ' * several}{' '.join(map(str, first.GetSize()))}",
        f"space directions: {'none ' * several}{' '.join(vectors[:3])}",
        f"kinds: {'list ' * several}domain domain domain",
        "encoding: gzip",
        f"space origin: {vectors[3]}",
        "Segmentation_MasterRepresentation:=Binary labelmap",
    ]
    for number, (name, (layer, value)) in enumerate(segments.items()):
        lines += [f"Segment{number}_ID:=Segment_{number}", f"Segment{number}_Name:={name}"]
        if value:
            lines += [f"Segment{number}_Layer:={layer}", f"Segment{number}_LabelValue:={value}"]
    array = np.stack([voxels(layer) for layer in layers], axis=-1).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join([*lines, "", ""]).encode() + gzip.compress(array.tobytes()))


def write_dicom_seg(path, files, planes, names, kind="BINARY", **options):
    """As another program would. `planes` holds segment numbers, or has a last axis of segments."""
    sources = [pydicom.dcmread(file) for file in files]
    for keyword in [
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "StudyDate",
        "StudyTime",
    ]:
        setattr(sources[0], keyword, None)
    tissue = codes.SCT.Tissue
    segments = [
        highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(names, start=1)
    ]
    identity = generate_uid(entropy_srcs=[str(path)]), 1, generate_uid(entropy_srcs=names), 1
    made = highdicom.seg.Segmentation(
        sources, planes, kind, segments, *identity, "maker", "editor", "1", "1", **options
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path)
    return path


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path
