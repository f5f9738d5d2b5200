import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import segnet
from segnet import UserError
from segnet.config.schema import Data
from segnet.data.cache import Cache
from segnet.data.case import Case
from segnet.data.case_stats import case_stats
from segnet.data.labels import ReadOptions
from segnet.data.table import read_cases
from tests.exports import save, write_series
from tests.scans import make_case
from tests.strategies import seeded

CLEAN = (
    "case,image,label,patient,set\n"
    "007,scans/Müller 1.mha,scans/Müller 1_gt.mha,no,train\n"
    "1e3,scans/b.mha,,Zoë,test\n"
)


def read(text, encoding="utf-8"):
    Path("lists").mkdir(exist_ok=True)
    Path("lists/cases.csv").write_bytes(text.encode(encoding))
    return read_cases(Path("lists/cases.csv"))


def test_cells_stay_text_and_paths_start_at_the_list():
    first, second = read(CLEAN)
    assert (first.name, first.patient, first.subset) == ("007", "no", "training")
    assert first.images == {"image": Path("lists/scans/Müller 1.mha")}
    assert first.label == Path("lists/scans/Müller 1_gt.mha")
    assert (second.name, second.label, second.subset) == ("1e3", None, "test")


def test_a_pasted_list_loses_its_fence_and_unseen_marks():
    pasted = CLEAN.replace("scans/b.mha", "\u202ascans/b.mha\u00a0")
    assert read(f"```csv\n{pasted}```\n") == read(CLEAN)


EDITS = [
    lambda text: text.replace("case,image,label", "Case,IMAGE,Label"),
    lambda text: text.replace("scans/", "scans\\"),
    lambda text: text.replace("\n", ",,\n"),
    lambda text: text.replace("\n", "\n,,,,\n\n"),
    lambda text: text.replace(",", " , "),
    lambda text: text.replace("007", '"007"'),
    lambda text: "The cases of our study,,\nExported in May\n" + text,
    lambda text: text.rstrip("\n"),
]


@seeded
@given(
    st.sets(st.sampled_from(range(len(EDITS)))),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_lists_as_people_save_them_give_the_same_cases(edits, delimiter, newline, encoding):
    text = CLEAN
    for number in sorted(edits):
        text = EDITS[number](text)
    assert read(text.replace(",", delimiter).replace("\n", newline), encoding) == read(CLEAN)


@seeded
@given(st.text('ab.,;"\n\r\0/$~{} '))
def test_any_rows_give_cases_or_a_plain_error(rows):
    try:
        assert all(case.name for case in read("case,image,label\n" + rows))
    except UserError as error:
        assert "cases.csv" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n007,c.mha,,,\n", "line 5: case 007 is already on line 2"),
        (CLEAN.replace("test", "tset"), "line 3: set is 'tset'"),
        (CLEAN.replace("1e3", "../x"), "'../x' cannot be a case's name"),
        (CLEAN.replace("Zoë", "Doe, Zoë"), "line 3 has more cells than the header"),
        (CLEAN.replace("patient", "Label"), "two columns 'label'"),
        (CLEAN.partition("\n")[2], "no header with a column 'case'"),
        (CLEAN.partition("\n")[0], "lists no case"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(text)


def test_columns_of_scans_are_channels_but_never_beside_image(caplog):
    (case,) = read("case,T2,Sex,adc,label,pateint\na,a.nii,F,b.nii,c.nii,x\n")
    assert (list(case.images), case.columns) == (["t2", "adc"], {"Sex": "F", "pateint": "x"})
    (warning,) = caplog.messages
    assert "pateint is only copied into the scores. Did you mean 'patient'?" in warning
    (case,) = read("case,image,old_mask,label\na,a.nii,b.nii,c.nii\n")
    assert list(case.images) == ["image"] and "no channels: old_mask" in caplog.text


def test_a_list_gives_sets_series_and_structures():
    rows = ["case;image;label;series;set"]
    for number, subset in enumerate(["train", "", "Validation", "test"]):
        scan, labels = make_case(number)
        write_series(Path(f"p{number}"), scan, f"t2 {number}")
        write_series(Path(f"p{number}"), scan[:, :, :2], "survey", "S{}")
        save(labels, Path(f"masks/{number}/gland.mha"))
        rows.append(f"00{number};p{number};masks\\{number}\\{{class}}.mha;t2 {number};{subset}")
    Path("cases.csv").write_text("\n".join(rows))
    Path("c.yaml").write_text("model_dir: run\ndata: {cases: cases.csv}\ntraining: {steps: 2}")
    segnet.train("c.yaml")
    split = json.loads(Path("run/split.json").read_text())
    assert split == {"training": ["000", "001"], "validation": ["002"]}
    assert segnet.infer("c.yaml") == {"003": Path.cwd() / "run/predictions/test/003.nii.gz"}
    with pytest.raises(UserError, match=r"either this list, or data\.images"):
        segnet.load_config("c.yaml", ["data.images=a/{case}.mha"])


def listed_cases(text):
    Path("list.csv").write_text(text)
    return read_cases(Path("list.csv").absolute())


def test_a_column_of_masks_is_the_label_and_a_long_note_is_no_channel():
    (case,) = listed_cases(f"case,t2,Mask,notes\na,a.mha,m.mha,{'x' * 300}\n")
    assert (list(case.images), case.label.name) == (["t2"], "m.mha")


def test_a_scan_is_not_its_own_label_map():
    with pytest.raises(UserError, match=r"line 2: a\.mha is both the scan and the label map"):
        listed_cases("case,image,label\na,a.mha,a.mha\n")


@pytest.mark.parametrize(
    "header",
    [
        "case,image,label,PatientID,Split",
        "Case ID,Image,Mask,patient_id,partition",
        "case_id,images,labels,Subject,cohort",
        "case,image,label,participant-id,Subset",
    ],
)
def test_columns_are_known_under_their_usual_names(header, caplog):
    assert read(header + "\n" + CLEAN.partition("\n")[2]) == read(CLEAN)
    assert not caplog.text


def test_fold_numbers_are_no_sets_and_a_placeholder_is_no_patient():
    (case,) = read("case,image,split,PatientID\na,a.mha,3,N/A\n")
    assert (case.subset, case.patient) == (None, None)
    with pytest.raises(UserError, match="line 2: set is 'tset'"):
        read("case,image,split\na,a.mha,tset\n")


def test_a_mask_among_the_channels_gets_a_warning():
    scan, drawn = make_case(0)
    case = Case("a", {"t2": save(scan, Path("a.mha")), "old": save(drawn, Path("m.mha"))})
    (notice,) = case_stats(case, ReadOptions.of(Data()), Cache(Path("cache"))).notices
    assert "may be blank, or a mask" in notice.finding
