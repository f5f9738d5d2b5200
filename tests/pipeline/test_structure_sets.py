"""A clinic's structure sets, from `check` to `evaluate`."""

import csv
import json
from pathlib import Path

import numpy as np
import pydicom
import pytest

import segnet
from segnet.config.schema import Data
from segnet.data.case import Case
from segnet.data.labels import ReadOptions, read_labels
from segnet.io.reading import read_image, read_segment_styles
from segnet.io.writing import write_mask
from segnet.labels.unwanted import resembles
from segnet.volumes.slices import on_own_slices
from segnet.volumes.volume import LabelMap
from tests.contours import as_a_head_ct, box, ellipse, item, placed, write_rtstruct
from tests.exports import write_series
from tests.hooked import HOOKED
from tests.scans import GRID, make_case

CONFIG = """
model_dir: run
device: cpu
threads: 1
training: {steps: 1}
data:
  images: "{case}/image"
  labels: "{case}/RS*.dcm"
  classes: {parotid_l: 1}
"""


def coded(tags):
    tags.ROIContourSequence[0].ROIDisplayColor = [255, 128, 0]
    observed = tags.RTROIObservationsSequence[-1]
    observed.RTROIInterpretedType = "ORGAN"
    observed.RTROIIdentificationCodeSequence = [
        item(CodeValue="59798", CodingSchemeDesignator="FMA", CodeMeaning="Left parotid gland")
    ]


def write_clinic(names=("Parotid_L", "PAROTID L", "Parotid_L")):
    for number, name in enumerate(names):
        files = write_series(Path(f"p{number}/image"), make_case(number)[0], edit=patient(number))
        body = [placed(GRID, z, ellipse((10.5, 8.5), (10, 8))) for z in range(10)]
        gland = [placed(GRID, z, box(4, 12, 3, 8)) for z in range(3, 7)]
        structures = {"BODY": body, "Parotid_R": body[:2], name: gland}
        write_rtstruct(Path(f"p{number}/RS.dcm"), files, structures, coded)
    Path("config.yaml").write_text(CONFIG)


def patient(number):
    def edit(tags, _):
        tags.PatientID, tags.FrameOfReferenceUID = f"id{number}", f"1.2.3.{number}"

    return edit


def dice(**arguments):
    segnet.evaluate(output="scores", **arguments)
    with Path("scores/cases.csv").open(encoding="utf-8-sig") as table:
        return [float(row["dice"]) for row in csv.DictReader(table)]


@pytest.mark.parametrize(
    ("name", "other", "expected"),
    [
        ("parotid_l", "Lt Parotid", True),
        ("parotid_l", "ParotidLeft_old", True),
        ("parotid_l", "Parotis li", True),
        ("parotid_l", "Parotids", True),
        ("tumour", "Tumor_1", True),
        ("gtv", "GTVp", True),
        ("spinal cord", "Cord", True),
        ("brainstem", "Brain_Stem", True),
        ("parotid_l", "Parotid_R", False),
        ("parotid_l", "Lung_L", False),
        ("rib 3", "Rib_04", False),
        ("gtv", "CTV", False),
        ("lung_l", "Lens_L", False),
        ("liver", "body", False),
    ],
)
def test_which_names_resemble_a_class(name, other, expected):
    assert resembles(name, other) == resembles(other, name) == expected


def test_check_lists_every_name_and_a_misspelt_class_is_no_background(cli):
    write_clinic(["Parotid_L", "Parotid_L", "Lt Parotid"])
    result = cli("check", "-c", "config.yaml", "--set", "data.missing_structures=absent")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert {"BODY 3 cases left out", "Parotid_L 2 cases class parotid_l"} <= set(lines)
    assert result.exit_code == 2 and "1 of 3 cases" in result.stderr
    assert "has no 'parotid_l', but 'Lt Parotid', which" in result.stderr
    for owner in ("parotid_l", "background"):
        settings = [f"data.aliases={{{owner}: [Lt Parotid]}}", "data.missing_structures=absent"]
        segnet.check("config.yaml", overrides=[HOOKED, *settings])


@pytest.mark.parametrize("name", ["all.dcm", "all.seg.nrrd"])
def test_segments_that_are_no_class_are_left_out_of_other_formats_too(name):
    write_series(Path("image"), make_case(0)[0])
    array = np.arange(np.prod(GRID.shape)).reshape(GRID.shape) % 4
    classes = {"background": (0,), "couch": (1,), "liver": (2,), "spleen": (3,)}
    write_mask(LabelMap(array, GRID), Path(name), classes, Path("image"))
    case, data = Case("a", {"ct": Path("image")}, Path(name)), Data(classes={"Liver": 9})
    found = read_labels(case, GRID, ReadOptions.of(data))
    np.testing.assert_array_equal(found.array, 9 * (array == 2))


def test_a_structure_that_was_left_undrawn_gets_a_warning(caplog):
    write_clinic()
    tags = pydicom.dcmread("p1/RS.dcm")
    del tags.ROIContourSequence[0].ContourSequence
    tags.save_as("p1/RS.dcm")
    segnet.check("config.yaml", overrides=[HOOKED])
    assert "parotid_l is drawn in 2 cases, but not in p1" in caplog.text


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.colours={parotid_l: red}", "hexadecimal"),
        ("data.codes={parotid_l: 45289007}", "a scheme, a value and a meaning"),
        ('data.colours={parotid: "#ff0000"}', "no class 'parotid'"),
    ],
)
def test_a_wrong_colour_or_code_is_explained(setting, message):
    write_clinic()
    with pytest.raises(segnet.UserError) as caught:
        segnet.check("config.yaml", overrides=[HOOKED, setting])
    assert message in str(caught.value)


def test_the_set_of_another_patient_is_refused(cli):
    write_clinic()
    Path("p1/RS.dcm").write_bytes(Path("p0/RS.dcm").read_bytes())
    assert "RS.dcm is of another patient" in cli("check", "-c", "config.yaml").stderr


def test_colours_and_codes_go_from_the_labels_through_the_model_into_its_masks():
    write_clinic()
    segnet.train("config.yaml", overrides=["data.codes={parotid_l: {rt_type: avoidance}}"])
    call = {"model": "run", "inputs": ["p0/image"], "output": "out"}
    (mask,) = segnet.infer(**call, format="dicom-seg").values()
    ((_, style),) = read_segment_styles(mask)
    assert (style.colour, style.type.value) == ("#ff8000", "59798")
    # Though both formats end in .dcm, the one is not taken for the other.
    (mask,) = segnet.infer(**call, format="rtstruct").values()
    made = pydicom.dcmread(mask)
    assert made.ROIContourSequence[0].ROIDisplayColor == [255, 128, 0]
    assert made.RTROIObservationsSequence[0].RTROIInterpretedType == "AVOIDANCE"
    weights = json.loads(Path("run/model.json").read_text())["weights_checksum"]
    assert made.StructureSetName == f"segnet {weights[:12]} run"
    own = ['data.colours={parotid_l: "#0000FF"}', "data.codes={parotid_l: SCT 45289007 Parotid}"]
    (mask,) = segnet.infer("config.yaml", format="rtstruct", overrides=own).values()
    ((_, style),) = read_segment_styles(mask)
    assert (style.colour, style.type.meaning) == ("#0000ff", "Parotid")
    assert len(dice(config="config.yaml")) == 1


@pytest.mark.parametrize("kind", ["rtstruct", "dicom-seg", ".nii.gz"])
def test_contours_are_scored_as_labels_and_as_predictions(kind):
    write_clinic(["Parotid_L"])
    array, classes = np.zeros(GRID.shape, np.uint8), {"background": (0,), "parotid_l": (1,)}
    array[3:4, 3:8, 4:12] = 1
    other = Path("masks/p0" + (".nii.gz" if kind == ".nii.gz" else ".dcm"))
    write_mask(LabelMap(array, GRID), other, classes, Path("p0/image"), kind=kind)
    call = {"overrides": ["data.classes={parotid_l: 1}"]}
    if kind != ".nii.gz":
        with pytest.raises(segnet.UserError, match="--images"):
            dice(predictions="masks", labels="{case}/RS.dcm", **call)
        call["images"] = "{case}/image"
    assert dice(predictions="masks", labels="{case}/RS.dcm", **call) == pytest.approx([0.4])
    assert dice(predictions="{case}/RS.dcm", labels="masks", **call) == pytest.approx([0.4])


def test_a_nifti_mask_of_a_tilted_uneven_scan_is_scored_on_its_own_slices():
    write_series(Path("p0/image"), make_case(0)[0], edit=as_a_head_ct)
    grid, classes = read_image(Path("p0/image")).geometry, {"background": (0,), "a": (1,)}
    labels = on_own_slices(LabelMap(np.random.default_rng(0).integers(0, 2, grid.shape), grid))
    write_mask(labels, Path("p0/RS.dcm"), classes, Path("p0/image"), kind="rtstruct")
    write_mask(labels, Path("masks/p0.nii.gz"), classes, Path("p0/image"))
    call = {"images": "{case}/image", "overrides": ["data.classes={a: 1}"]}
    assert dice(predictions="masks", labels="{case}/RS.dcm", **call) == [1]
    assert dice(predictions="{case}/RS.dcm", labels="masks", **call) == [1]
