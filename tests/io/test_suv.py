"""DICOM PET becomes SUV. Each case holds 2,500 Bq/ml at 11:00, of 350 MBq given to 70 kg at 10:00.

With a half-life of one hour, that is 2,500 x 70,000 / 175,000,000 = 1.
"""

from pathlib import Path

import numpy as np
import pydicom
import pytest

from segnet.io.reading import read_image
from tests.exports import write_series
from tests.scans import on_grid

TAGS = {
    "SOPClassUID": pydicom.uid.PositronEmissionTomographyImageStorage,
    "Modality": "PT",
    "Units": "BQML",
    "DecayCorrection": "START",
    "PatientWeight": 70,
    "SeriesDate": "20240301",
    "SeriesTime": "110000",
    "AcquisitionDate": "20240301",
    "RescaleIntercept": 0,
}
DRUG = {
    "RadionuclideTotalDose": 350e6,
    "RadionuclideHalfLife": 3600,
    "RadiopharmaceuticalStartTime": "100000.00",
}
TIMES = ("110000", "113000", "120000")  # Each slice is a bed position of its own.


def read(tags={}, drug={}, each=lambda *_: None, value=2500):  # noqa: B006
    def edit(own, z):
        own.RadiopharmaceuticalInformationSequence = [pydicom.Dataset()]
        own.RadiopharmaceuticalInformationSequence[0].update(DRUG | drug)
        own.update(TAGS | {"AcquisitionTime": TIMES[z], "RescaleSlope": value / 1000} | tags)
        each(own, z)

    write_series(Path("pet"), on_grid(np.full((3, 4, 5), 1000, np.int16)), edit=edit)
    return read_image(Path("pet")).array[0, :, 0, 0].tolist()


def frame_times(tags, z):
    tags.ActualFrameDuration, tags.FrameReferenceTime = 120_000, z * 1_800_000 + 59_884


def private(tag, kind, value):
    return lambda tags, _: tags.add_new(tag, kind, value)


ALL_ONE = {
    "at the series' start": {},
    "at the injection": {"tags": {"DecayCorrection": "ADMIN"}, "value": 5000},
    "dose in MBq, weight in g": {
        "tags": {"PatientWeight": 70000},
        "drug": {"RadionuclideTotalDose": 350},
    },
    "over midnight": {
        "tags": {"SeriesTime": "003000", "AcquisitionTime": "003000"},
        "drug": {"RadiopharmaceuticalStartTime": "233000"},
    },
    "days later": {
        "drug": {
            "RadionuclideHalfLife": 49 * 3600,
            "RadiopharmaceuticalStartDateTime": "20240228100000",
        }
    },
    "shifted dates": {"drug": {"RadiopharmaceuticalStartDateTime": "20110704100000"}},
    "reconstructed later": {"tags": {"SeriesTime": "150000"}},
    "reconstructed later, and cut": {
        "tags": {"SeriesTime": "150000", "AcquisitionTime": "113000"},
        "each": lambda tags, _: frame_times(tags, 1),
    },
    "GE's own time": {
        "tags": {"SeriesTime": "150000", "AcquisitionTime": "113000", "Manufacturer": "GE MEDICAL"},
        "each": private(0x0009100D, "UN", b"20240301110000.00 "),
    },
    "Philips' counts": {"tags": {"Units": "CNTS"}, "each": private(0x70531000, "DS", "0.0004")},
    "Philips' concentration": {
        "tags": {"Units": "CNTS"},
        "each": private(0x70531009, "DS", "5"),
        "value": 500,
    },
    "SUV already": {"tags": {"Units": "GML", "PatientWeight": None}, "value": 1},
    "by lean mass": {
        "tags": {"Units": "GML", "SUVType": "LBMJAMES128", "PatientSize": 1.75, "PatientSex": "M"},
        "value": 0.8074,  # (77 - 128 x 0.16) / 70
    },
    "by surface": {"tags": {"Units": "CM2ML", "PatientSize": 1.75}, "value": 0.264},  # 1.848 m2
}


@pytest.mark.parametrize("how", ALL_ONE)
def test_pet_becomes_suv_by_body_weight(how, caplog):
    assert read(**ALL_ONE[how]) == pytest.approx([1, 1, 1], rel=1e-3)
    assert not caplog.text


def test_slices_with_no_decay_correction_each_get_their_own():
    minute = 2 ** (59.884 / 3600)  # Up to the mean of a frame of two minutes.
    found = read({"DecayCorrection": "NONE"}, each=frame_times)
    assert found == pytest.approx(minute * np.array([1, 2**0.5, 2]), rel=1e-4)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"tags": {"PatientWeight": 0}}, "no PatientWeight"),
        ({"tags": {"Units": "PROPCNTS"}}, "no concentration"),
        ({"drug": {"RadiopharmaceuticalStartTime": ""}}, "time of injection"),
        ({"drug": {"RadionuclideHalfLife": 282276}}, "time of injection"),
    ],
)
def test_pet_whose_tags_give_no_suv_keeps_its_values(how, cause, caplog):
    assert read(**how) == [2500] * 3
    assert "is not in SUV" in caplog.text and cause in caplog.text


def test_the_sarcoma_scans_are_in_suv_already(shared, caplog):
    folder = min((shared / "data/sarcoma").glob("*/image"))
    slices = [pydicom.dcmread(file) for file in folder.iterdir()]
    highest = max(own.pixel_array.max() * own.RescaleSlope + own.RescaleIntercept for own in slices)
    assert read_image(folder).array.max() == pytest.approx(highest) and not caplog.text
