"""`init`, whose config must pass the checks of `train` with no edit."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from segnet.data.find import find_sets
from tests.data.projects import data_of
from tests.exports import save, write_segmentation, write_series
from tests.hooked import HOOKED
from tests.scans import make_case, on_grid, voxels

DATA = Path("my data [1]")
NUMBERS = (1, 2, 10, 11)


def make(images, labels, numbers=NUMBERS):
    """In each name, # stands for the case's number."""
    for number in numbers:
        scan, drawn = make_case(number)
        for channel, name in enumerate([images] if isinstance(images, str) else images):
            save(scan + channel, DATA / name.replace("#", str(number)))
        if labels:
            save(drawn, DATA / labels.replace("#", str(number)))


def loaded():
    return data_of("config.yaml", "threads=1")


@pytest.fixture
def started(cli):
    """Runs init and the checks, and gives what init said, the `data` section, and its cases."""

    def run():
        result = cli("init", DATA)
        assert result.exit_code == 0, result.output
        data = loaded().settings
        return result.stdout, data, find_sets(data, True)

    return run


@pytest.fixture
def ambiguity(cli):
    def run():
        result = cli("init", DATA)
        assert result.exit_code == 2 and "Next:" in result.stderr, result.output
        assert not Path("config.yaml").exists()
        return result.stderr

    return run


def files(cases):
    return {tuple(file.relative_to(DATA.absolute()).as_posix() for file in c.files) for c in cases}


def expected(*names, numbers=NUMBERS):
    return {tuple(name.replace("#", str(number)) for name in names) for number in numbers}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("a#.mhd", "a#_segmentation.mhd"),
        ("a#.nii.gz", "mask_a#.nii.gz"),
        ("volume-#.nii", "segmentation-#.nii"),
        ("a#_mr.mha", "a#.mha"),
        ("Müller #.nrrd", "Müller #-label.nrrd"),
        ("a#.mha", "a#.nii.gz"),
        ("images/a#.mha", "labels/a#.mha"),
        ("x/#.mha", "y/#.mha"),
        ("img/img000#.nii.gz", "label/label000#.nii.gz"),
        ("p#/t2.mha", "p#/truth.mha"),
        ("p_#/p_#_t2.mha", "p_#/p_#_seg.mha"),
        (["p#/adc.mha", "p#/flair.mha", "p#/t1.mha", "p#/t1ce.mha", "p#/t2.mha"], "p#/seg.mha"),
        (["adc/p#.mha", "t2/p#.mha"], "gt/p#.mha"),
        (["imagesTr/p#_0000.mha", "imagesTr/p#_0001.mha"], "labelsTr/p#.mha"),
        (["p#/adc.mha", "p#/p#_t2.mha"], "p#/p#_seg.mha"),
        (["images/7#/#_9_adc.mha", "images/7#/#_9_t2.mha"], "labels/#_9.mha"),
        ("p#x.mha", "p#xMask.mha"),
    ],
)
def test_layouts_that_pair_by_name(started, images, labels):
    make(images, labels)
    said, _, sets = started()
    assert files(sets.pool) == expected(*([images] if isinstance(images, str) else images), labels)
    assert "Paired for training: 4 cases" in said and "Nothing is left over" in said
    assert len(Path("config.yaml").read_text().splitlines()) < 16


def test_what_is_left_over_is_said_and_set_aside(started):
    make("a#.mha", "a#_gt.mha")
    make("a#.mha", None, range(20, 29))
    make([], "a#_gt.mha", [3])
    make("notes/atlas#.nii", None, [7])
    (DATA / "._a1.mha").write_text("")
    said, data, _ = started()
    assert "no label map, and skipped (9): a20, a21" in said
    assert "an image missing, and excluded (1): a3" in said
    assert "in no case (1): notes/atlas7.nii" in said
    assert (data.unlabelled, data.exclude) == ("skip", ("a3",))


def test_a_decathlon_data_set_keeps_its_names(started):
    make("imagesTr/x_#.nii.gz", "labelsTr/x_#.nii.gz")
    make("imagesTs/x_#.nii.gz", None, [5])
    fields = {"modality": {"0": "MRI"}, "labels": {"0": "background", "1": "no"}}
    (DATA / "dataset.json").write_text(json.dumps(fields))
    _, data, sets = started()
    assert data.classes == {"no": (1,)}
    assert files(sets.test) == {("imagesTs/x_5.nii.gz",)}


def test_an_nnunet_data_set_keeps_its_channels_regions_and_ignore_label(started):
    make(["imagesTr/x_#_0000.nrrd", "imagesTr/x_#_0001.nrrd"], None)
    for number in NUMBERS:
        array = voxels(make_case(number)[1])
        array[4:6] *= 2
        array[0] = 3
        save(on_grid(array), DATA / f"labelsTr/x_{number}.nrrd")
    labels = {"background": 0, "whole tumour": [1, 2], "core": 2, "ignore": 3}
    fields = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels, "file_ending": ".nrrd"}
    (DATA / "dataset.json").write_text(json.dumps(fields))
    _, data, _ = started()
    assert {name: path.name for name, path in data.images.items()} == {
        "T2": "{case}_0000.nrrd",
        "ADC": "{case}_0001.nrrd",
    }
    assert (data.classes, data.ignore_label) == ({"label_1": (1,), "core": (2,)}, 3)
    assert data.regions == {"whole tumour": ("label_1", "core")}
    assert loaded().dataset.scheme.scored["whole tumour"] == [1, 2]
    assert segnet.load_config("config.yaml").training.targets == "regions"


@pytest.mark.parametrize("session", ["", "ses-a"])
@pytest.mark.parametrize("ending", ["dseg", "T2w_label-gland_mask", "T2w_lesion"])
def test_bids(started, session, ending):
    for own in {session, session.replace("a", "b")}:
        folder, name = Path("sub-0#", own, "anat"), "_".join(filter(None, ["sub-0#", own]))
        make(f"{folder}/{name}_T2w.nii.gz", f"derivatives/manual/{folder}/{name}_{ending}.nii.gz")
        make(f"{folder.parent}/func/{name}_task-rest_bold.nii.gz", None)
        make(f"derivatives/n4/{folder}/{name}_desc-n4_T2w.nii.gz", None)
    (DATA / "dataset_description.json").write_text("{}")
    _, _, sets = started()
    assert len(sets.pool) == (8 if session else 4)
    assert {case.patient for case in sets.pool} == {f"sub-0{number}" for number in NUMBERS}
    for case in sets.pool:
        name = case.name.removesuffix("_T2w")
        assert [f.name for f in case.files] == [f"{name}_{e}.nii.gz" for e in ("T2w", ending)]


@pytest.mark.parametrize(
    ("series", "labels"),
    [
        ("dicom/p#", "labels/p#.nii.gz"),
        ("p#/DICOM/SE0", "p#/mask.nrrd"),
        ("p#", "p#/Segmentation-label.nrrd"),
        ("export/p#/1.2.840.#7/5.#3", "masks/p#_seg.mha"),
    ],
)
@pytest.mark.parametrize("others", [False, True])
def test_dicom_exports_and_the_series_that_the_labels_were_drawn_on(
    started, series, labels, others
):
    make([], labels)
    for number in NUMBERS:
        folder, scan = DATA / series.replace("#", str(number)), make_case(number)[0]
        write_series(folder, scan)
        if others:
            write_series(folder, scan[::2, ::2, :], "adc", "B{}")
    said, data, sets = started()
    assert [case.name for case in sets.pool] == ["p1", "p10", "p11", "p2"]
    assert data.series == ("t2_tse_tra" if others else None)
    assert "Nothing is left over" in said


def test_series_on_one_grid_are_not_guessed_at(ambiguity):
    for number in NUMBERS:
        for name in ("early", "late"):
            write_series(DATA / f"p{number}", make_case(number)[0], name, name + "{}")
    make([], "p#/gt.mha")
    assert "'late'  10 slices" in ambiguity()


def test_a_file_for_each_structure_with_one_inside_another(started):
    make("p#/ct.nii.gz", "p#/segmentations/liver.nii.gz")
    for number in NUMBERS:
        for name, box in (("tumour", np.s_[4:6, 8:10, 9:12]), ("left kidney", np.s_[:1, :4, :4])):
            array = np.zeros_like(voxels(make_case(0)[1]))
            array[box] = 1
            save(on_grid(array), DATA / f"p{number}/segmentations/{name}.nii.gz")
    _, data, _ = started()
    assert data.classes == {"left kidney": (1,), "liver": (2,), "tumour": (3,)}
    assert not data.priority  # It would cut the tumour out of the liver that is scored against.


def test_slicer_scenes_whose_files_have_names_of_their_own(started):
    for number, name in zip(NUMBERS, ["5 T2 tra", "701 tse", "Unnamed Series", "3"], strict=True):
        scan, labels = make_case(number)
        save(scan, DATA / f"patient{number}/{name}.nrrd")
        path = DATA / f"patient{number}/Segmentation{'_1' * (number == 2)}.seg.nrrd"
        write_segmentation(path, [labels[2:20, 2:17, :] * number], {"Gland": (0, number)})
    _, data, sets = started()
    assert data.classes == {"Gland": (1,)} and len(sets.pool) == 4


@pytest.mark.parametrize("colour", [False, True])
def test_pictures_train_and_get_masks_in_their_format(started, colour):
    for number in NUMBERS:
        scan, labels = (voxels(volume)[5] for volume in make_case(number))
        array = np.stack([scan // 2, scan // 3, scan // 4], -1) if colour else scan // 2
        save(sitk.GetImageFromArray(array.astype("u1"), colour), DATA / f"images/{number}.png")
        save(sitk.GetImageFromArray((255 * labels).astype("u1")), DATA / f"masks/{number}.tif")
    assert started()[1].orientation == "file"
    segnet.train("config.yaml", overrides=["training.steps=1", HOOKED])
    (mask,) = segnet.infer("config.yaml", overrides=[HOOKED]).values()
    assert mask.suffix == ".png" and voxels(mask).shape == (18, 22)
    assert set(np.unique(voxels(mask))) <= {0, 255}


@pytest.mark.parametrize("labelled", [False, True])
def test_a_test_folder_never_trains_even_with_the_same_names(started, labelled):
    make("train/a#.mha", "train/a#_gt.mha")
    make("test/a#.mha", "test/a#_gt.mha" if labelled else None, (1, 5))
    save(make_case(1)[0] + 1, DATA / "test/a1.mha")  # Another patient's scan.
    _, _, sets = started()
    assert files(sets.pool) == expected("train/a#.mha", "train/a#_gt.mha")
    assert files(sets.test) == expected(
        *["test/a#.mha", "test/a#_gt.mha"][: 1 + labelled], numbers=(1, 5)
    )


def test_cases_in_several_places_get_a_list(started):
    for folder, numbers in (("Part1", (1, 2)), ("Part2", (3, 4, 5)), ("val", (1, 7))):
        make(f"{folder}/a#.mha", f"{folder}/a#_gt.mha", numbers)
    save(make_case(1)[0] + 1, DATA / "val/a1.mha")  # Another patient's scan.
    _, data, sets = started()
    assert data.cases.name == "config-cases.csv" and len(files(sets.pool)) == 7
    assert loaded().split.validation == ("a7", "validation2_a1")


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (([], "a#_rater2.mha"), "look like two versions of one mask"),
        (("a#.nii", None), "could both be the same case's file"),
        (("other/a#.mha", "other/a#_rater1.mha"), "ambiguous"),
    ],
)
def test_an_ambiguous_folder_says_why_and_gets_no_config(ambiguity, second, reason):
    make("a#.mha", "a#_rater1.mha")
    make(*second)
    message = ambiguity()
    assert reason in message and "labels: {case}_rater1.mha  (4 cases)" in message


def test_folders_with_nothing_to_pair_say_what_they_hold(ambiguity):
    DATA.mkdir()
    assert "holds no scan" in ambiguity()
    make(["a#_t1.mha", "a#_t2.mha"], None)
    save(make_case(0)[1], DATA / "drawn.mha")
    message = ambiguity()
    assert "8 scans like a#_t#" in message and "give --images alone" in message


@pytest.mark.parametrize(
    ("images", "count", "channels"),
    [
        ("scans/case_#.nii.gz", 4, ["image"]),
        ("p#/ct.mha", 4, ["image"]),
        (["a#_t1.mha", "a#_t2.mha"], 4, ["t1", "t2"]),
        (["p#_frame01.mha", "p#_frame12.mha"], 8, ["image"]),
        (["north/#.mha", "south/deep/#.mha"], 8, ["image"]),
    ],
)
def test_a_folder_without_labels_gets_a_config_for_review(cli, images, count, channels):
    make(images, None)
    result = cli("init", DATA)
    assert "Next: net_segment review -c config.yaml" in result.stdout, result.output
    cases = find_sets(segnet.load_config("config.yaml").data, labels_needed=False).pool
    assert len(cases) == count and all(list(case.images) == channels for case in cases)
    assert "net_segment review" in cli("check", "-c", "config.yaml").stderr or count == 8


def test_init_replaces_no_file_and_its_config_moves_with_the_data(cli):
    make("a#.mha", "a#_gt.mha")
    config = segnet.init(DATA, "configs/mine.yaml")
    text = config.read_text()
    assert cli("init", DATA, "-o", config).exit_code == 2 and config.read_text() == text
    assert "images: '../my data [1]/{case}.mha'" in text


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cases"), [("promise12", 36), ("hippocampus", 260)])
def test_the_real_data_sets(shared, name, cases):
    segnet.init(shared / "data" / name)
    split = loaded().split
    assert len(split.training + split.validation) == cases


def found():
    data = segnet.load_config(segnet.init(DATA)).data
    return data, find_sets(data, True)


def test_a_patients_folder_may_hold_several_cases():
    for number, frame in zip(NUMBERS, (7, 7, 8, 9), strict=True):
        for name in ("p#/p#_frame01", f"p#/p#_frame0{frame}"):
            make(f"{name}.mha", f"{name}_gt.mha", [number])
    pool = found()[1].pool
    assert [case.patient for case in pool] == [case.name.partition("_")[0] for case in pool]
    assert len(pool) == 8 and all(case.label.name == f"{case.name}_gt.mha" for case in pool)


def test_scans_in_the_parts_of_a_download_pair_with_one_folder_of_labels():
    make("part1/volume-#.mha", "masks/segmentation-#.mha", (1, 2))
    make("part2/volume-#.mha", "masks/segmentation-#.mha", (3, 4))
    assert [case.images["image"].parent.name[-1] for case in found()[1].pool] == list("1122")


def test_a_name_keeps_its_closing_bracket():
    make("benign (#).mha", "benign (#)_mask.mha", (1, 2))
    assert [case.name for case in found()[1].pool] == ["benign (1)", "benign (2)"]


def test_a_single_test_case_keeps_its_label_map():
    make("train/images/a#.mha", "train/labels/a#.mha")
    make("test/images/a#.mha", "test/labels/a#.mha", [5])
    assert files(found()[1].test) == {("test/images/a5.mha", "test/labels/a5.mha")}


def test_scans_with_no_noise_are_told_from_structures_by_name():
    for number in (1, 2):
        drawn = make_case(number)[1]
        for name, image in {"ct": drawn * 50, "liver": drawn > 0, "lung": drawn == 0}.items():
            save(image, DATA / f"p{number}/{name}.mha")
    data, sets = found()
    assert data.classes == {"liver": (1,), "lung": (2,)}
    assert sets.pool[0].images["image"].name == "ct.mha"


def test_a_dataset_json_further_down_is_read_unless_there_are_two(ambiguity):
    for home in ("Dataset001", "Dataset002"):
        make([f"{home}/imagesTr/a#_000{n}.mha" for n in (0, 1)], f"{home}/labelsTr/a#.mha")
        (DATA / home / "dataset.json").write_text('{"labels": {"background": 0, "liver": 1}}')
    assert "it holds 2 data sets" in ambiguity()
    (DATA / "Dataset002/dataset.json").unlink()
    data, _ = found()
    assert (data.classes, list(data.images)) == ({"liver": (1,)}, ["image_0", "image_1"])


@pytest.mark.parametrize("value", ["1.5", "Infinity", "null"])
def test_a_label_in_dataset_json_must_be_a_whole_number(ambiguity, value):
    make("imagesTr/a#.mha", "labelsTr/a#.mha", (1, 2))
    (DATA / "dataset.json").write_text(f'{{"labels": {{"liver": {value}}}}}')
    assert f"{value}, under labels, is no whole number" in ambiguity()


def test_formats_that_are_not_read_are_named(ambiguity):
    DATA.mkdir()
    (DATA / "a.NPY").touch()
    assert "1 .npy file, which segnet does not read" in ambiguity()


def test_a_wildcard_for_numbered_folders_never_takes_the_test_folder():
    for frame in "ab":
        make(f"#/#_{frame}.mha", f"#/#_{frame}_gt.mha", (1, 2))
    make("test/#_a.mha", "test/#_a_gt.mha", (3, 4))
    assert [case.name for case in found()[1].pool] == ["1_a", "1_b", "2_a", "2_b"]


@pytest.mark.parametrize(("name", "factor"), [("a2.mha", 0), ("a2_seg.mha", 1)])
def test_one_odd_file_does_not_hide_the_layout(name, factor):
    make("seg_study/a#.mha", "seg_study/a#_seg.mha", (1, 2, 3))
    save(make_case(2)[0] * factor, DATA / "seg_study" / name)
    assert [case.label.name for case in found()[1].pool] == [f"a{n}_seg.mha" for n in (1, 2, 3)]


@pytest.mark.parametrize(("taken", "draft"), [("labels", "scribbles"), ("l/final", "l/original")])
def test_finished_label_maps_win_over_drafts(started, taken, draft):
    make("images/a#.mha", f"{taken}/a#.mha")
    make([], f"{draft}/a#.mha")
    said, _, sets = started()
    assert files(sets.pool) == expected("images/a#.mha", f"{taken}/a#.mha")
    assert f"by their names: {draft}/" in said
