import json
from pathlib import Path

import pytest

from segnet import UserError
from segnet.config.schema import Search
from segnet.io.formats import is_scan
from segnet.niftynet.search import find_subjects
from segnet.niftynet.side_files import read_files, read_phases
from tests.niftynet.files import QUICK, edit, refused, succeeds
from tests.scans import edit_voxels, write_cases

REFERENCE = Path("model/histogram_ref_file.txt")
SEARCH = "path_to_search = one, two\nfilename_contains = Case, mhd"


@pytest.mark.parametrize(
    "text", ["007,Training\n8,inference", "007; training;\r\n\r\n8\tinference\r\n"]
)
def test_a_split_file_as_spreadsheets_save_it(text):
    Path("split.csv").write_bytes(text.encode("utf-16"))
    assert read_phases(Path("split.csv")) == {"007": "training", "8": "inference"}


def test_an_empty_split_file_does_not_mean_all_subjects():
    Path("split.csv").touch()
    with pytest.raises(UserError, match="is empty"):
        read_phases(Path("split.csv"))


def test_existing_side_files_are_followed(cli, ini):
    Path("model").mkdir()
    Path("model/dataset_split.csv").write_text(
        "00,Training\n01,training\n02,Validation\n03,inference\n"
    )
    Path("model/histogram_ref_file.txt").write_text("mr " + " ".join(map(str, range(13))))
    assert "2 to train on, 1 to validate" in cli("train", "-c", ini).stdout
    preparation = json.loads(Path("model/model.json").read_text())["model"]["preparation"]
    assert preparation["normalisation"]["histogram"]["reference"] == {"mr": list(range(13))}
    cli("inference", "-c", ini)
    assert [file.name[:13] for file in Path("model/output").glob("*.gz")] == ["window_seg_03"]


def test_subject_ids_are_niftynets(shared):
    known = json.loads((shared / "niftynet/expected/subject_ids.json").read_text())["cases"]
    # In these, NiftyNet takes a hidden file or a .raw file for a subject, and segnet does not.
    on_purpose = ("decathlon_hidden_file", "promise12_without_mhd_keyword")
    for case in (case for case in known if case["name"] not in on_purpose):
        root = Path(case["name"]).absolute()
        for name in case["files"]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        for section, keys in case["sections"].items():
            folders = [str(root / folder) for folder in keys.pop("dirs").split(",")]
            search = Search(path_to_search=folders, **keys)
            if ids := case["ids"][section]:
                expected = {id_: root / name for id_, name in ids.items() if is_scan(root / name)}
                assert find_subjects(section, search) == expected, case["name"]
            else:
                with pytest.raises(UserError):
                    find_subjects(section, search)


def test_a_piece_that_recurs_is_no_id_and_unreadable_scans_are_named(caplog):
    for name in ("1_T1_2.nii", "2_T1_3.nii", "_T1_.nii", "4_T1_.mnc"):
        Path(name).touch()
    found = find_subjects("mr", Search(path_to_search=[Path.cwd()], filename_contains=["_T1_"]))
    assert {subject: file.name for subject, file in found.items()} == {
        "1": "1_T1_2.nii",
        "3": "2_T1_3.nii",
    }
    assert "no subject id" in caplog.text and "4_T1_.mnc" in caplog.text


def test_a_list_keeps_ids_as_text_and_paths_whole(tmp_path):
    Path("list.csv").write_text('007, a b;c.nii\r\n7;"x,y\\z.nii"\r\n,\r\n')
    assert read_files(Path("list.csv")) == {
        "007": tmp_path / "a b;c.nii",
        "7": tmp_path / "x,y/z.nii",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,path\n1,a.nii", "line 1: 'path' is no path"),
        ("1,a.nii\n1,b.nii", "line 2: subject 1 is already on line 1"),
        ("scans/a.nii,1", "put the id first"),
        ("a.nii", "line 1: expected a subject id"),
    ],
)
def test_a_bad_list_names_its_line(text, message):
    Path("list.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_files(Path("list.csv"))


def test_lists_beside_the_config_and_of_an_earlier_search_are_read(cli, ini, tmp_path):
    succeeds(cli("train", "-c", ini, *QUICK))
    assert Path("model/mr.csv").read_text().splitlines()[0] == f"00,{tmp_path}/one/Case00.mhd"
    edit(ini, SEARCH, "")
    assert "all cases (4)" in succeeds(cli("inference", "-c", ini)).stdout
    Path("configs/two.csv").write_text("00, one/Case00.mhd\nnew,two/Case03.mhd\n")
    edit(ini, "[mr]", "[mr]\ncsv_file = two.csv")
    assert "all cases (2)" in succeeds(cli("inference", "-c", ini)).stdout


def test_a_mistyped_list_and_an_unpaired_subject_are_named(cli, ini):
    edit(ini, "[mr]", "[mr]\ncsv_file = lsit.csv")
    Path("two/Case03_segmentation.mhd").unlink()
    result = succeeds(cli("check", "-c", ini, *QUICK))
    assert "lsit.csv does not exist, so path_to_search is searched" in result.stderr
    assert "1 subject with no file in [drawn]: 03" in result.stderr
    assert not Path("model").exists()
    edit(ini, "Case, _segmentation", "Case, segmentation")
    assert "[drawn] has the ids 00_, 01_" in refused(cli("check", "-c", ini))


def test_a_missing_label_section_stops_only_training(cli, ini):
    succeeds(cli("train", "-c", ini, *QUICK))
    succeeds(cli("inference", "-c", ini, "--label", "absent"))
    assert "no input section [absent]" in refused(
        cli("train", "-c", ini, *QUICK, "--label", "absent")
    )


def test_the_split_is_drawn_once_from_the_seed_and_rounded_up(cli, ini):
    write_cases(Path("two"), count=3, value=255, first=4)
    shares = ("--exclude_fraction_for_validation=0.2", "--exclude_fraction_for_inference=0.1")
    for folder in ("model", "again"):
        result = succeeds(cli("train", "-c", ini, *QUICK, *shares, "--model_dir", folder))
    assert "4 to train on, 2 to validate" in result.stdout
    phases = read_phases(Path("model/dataset_split.csv"))
    assert phases == read_phases(Path("again/dataset_split.csv")) and len(phases) == 7
    for wanted in ("", "validation", "Training"):
        succeeds(cli("inference", "-c", ini, f"--dataset_to_infer={wanted}"))
        expected = [s for s, phase in phases.items() if phase == (wanted.lower() or "inference")]
        assert list(read_files(Path("model/output/inferred.csv"))) == expected
    assert "leaves none of 7" in refused(
        cli("check", "-c", ini, "--model_dir=new", "--exclude_fraction_for_validation=0.9")
    )


def test_own_landmarks_do_not_outlive_their_data(cli, ini):
    succeeds(cli("train", "-c", ini, *QUICK))
    first = REFERENCE.read_text()
    assert first.splitlines()[1:] == ["label_drawn-from 0.0 255.0", "label_drawn-to 0 1"]
    edit_voxels("one/Case00.mhd", slice(0, 5), 0)
    succeeds(cli("train", "-c", ini, *QUICK, "--restart"))
    assert REFERENCE.read_text() != first == Path(f"{REFERENCE}.backup").read_text()


def test_a_given_label_mapping_may_merge_values(cli, ini):
    edit_voxels("one/Case00_segmentation.mhd", (0, 0), 7)
    Path("model").mkdir()
    REFERENCE.write_text(mapping := "label_drawn-from 0.0 7.0 255.0\nlabel_drawn-to 0 1 1\n")
    succeeds(cli("train", "-c", ini, *QUICK))
    classes = json.loads(Path("model/model.json").read_text())["model"]["classes"]
    assert classes == {"background": [0], "7": [7, 255]}
    assert REFERENCE.read_text().startswith(f"{mapping}mr 0.0 ")
    assert "the label mapping in" in refused(
        cli(
            "check",
            "-c",
            ini,
            "--model_dir=b",
            "--num_classes=3",
            f"--histogram_ref_file=../{REFERENCE}",
        )
    )
