"""`check`, and the way of DICOM through a whole job."""

import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import yaml

import segnet
from segnet.data.cache import default_folder
from segnet.data.overview import overview
from tests.data.projects import data_of
from tests.exports import PATIENT, save, slice_of, write_series
from tests.scans import assert_same_grid, dice, make_case, on_grid, voxels, write_cases


def test_check_summarises_prints_the_plan_that_train_takes_and_trains_nothing(cli, project):
    write_cases(Path("scans"), count=3, first=5)
    for path in (Path("scans/Case06.mhd"), Path("scans/Case06_segmentation.mhd")):
        save(on_grid(voxels(path), spacing=(10, 12, 25)), path)
    project.write_text(project.read_text() + "  allow_unusual: Case06\n")
    result = cli("check", "-c", project)
    assert (result.exit_code, result.stderr) == (0, "")
    assert not Path("run").exists()
    said = re.sub("  +", " ", result.stdout)
    volumes = [3 * voxels(make_case(n)[1]).sum() / (1 if n == 6 else 1000) for n in range(8)]
    assert "Size, voxels 22 x 18 x 10\n" in said
    assert "Spacing, mm 1 x 1.2 x 2.5 (1 x 1.2 x 2.5 to 10 x 12 x 25)" in said
    assert f"Class 1, ml {np.median(volumes):.4g} ({min(volumes):.4g} to" in said
    assert "spacing: Case06 (14.4); usually 1.44 mm" in said
    plan = segnet.check(project)
    assert plan in result.stdout and plan in cli("train", "-c", project).stdout
    assert yaml.safe_load(plan)["data"]["spacing_mm"] == [1, 1.2, 2.5]
    assert "holds a run at step 4" in cli("check", "-c", project).stdout
    assert "seed was 0" in cli("check", "-c", project, "--set", "seed=1").stderr


def test_check_and_train_refuse_in_the_same_words(cli, project, refusal):
    Path("scans/Case01.raw").write_bytes(b"")
    result = cli("check", "-c", project)
    assert (result.exit_code, result.stderr) == (2, refusal())


def test_an_unknown_class_to_postprocess_is_refused_before_training_and_on_loading(
    refusal, trained
):
    setting, message = "inference.fill_holes=[liver]", "fill_holes: there is no class 'liver'"
    assert message in refusal(setting)
    with pytest.raises(segnet.UserError, match=message):
        segnet.Model.load(trained.parent / "run", [setting])


@pytest.mark.parametrize("value", ["liver", "[[a]]", "{a: b}", "2"])
def test_postprocessing_is_a_switch_or_a_list(refusal, value):
    assert "true, false, or a list of classes" in refusal(f"inference.largest_component={value}")


def test_check_says_what_a_model_takes_and_gives(cli, trained):
    said = cli("check", "--model", trained.parent / "run").stdout
    assert "Takes: image\nGives: 0 = background, 850 = 850\nWorks at: 1 x 1.2 x 2.5 mm" in said
    assert "60 steps on 4 scans" in said
    assert cli("check").exit_code == cli("check", "--model", ".").exit_code == 2


@pytest.mark.parametrize("suffix", [None, "mha", "nrrd"])
def test_a_dicom_series_gets_a_mask_on_its_grid_and_with_none_of_its_tags(cli, trained, suffix):
    scan, labels = make_case(99)
    for folder in ("export/p1", "export/p2/ST1"):
        write_series(Path(folder), scan)
        write_series(Path(folder), scan[:, :, :2], "survey", "S{}")
    call = ["infer", "--model", trained.parent / "run", "export", "-o", "out"]
    assert "p2 holds 2 series" in cli(*call).stderr
    result = cli(*call, "--set", "data.series=tra", *(["--format", suffix] if suffix else []))
    assert result.exit_code == 0
    for name in ("p1", "p2"):
        mask = sitk.ReadImage(f"out/{name}.{suffix or 'nii.gz'}")
        assert_same_grid(mask, scan)
        assert dice(mask, labels) > 0.9
        assert not any("Secret" in mask.GetMetaData(key) for key in mask.GetMetaDataKeys())


def test_two_series_are_two_channels_and_no_tag_reaches_the_runs_files(cli):
    for number in range(3):
        scan, labels = make_case(number)
        write_series(Path(f"dicom/p{number}"), scan, "t2 of Secret")
        write_series(Path(f"dicom/p{number}"), scan[::2, ::2, :] * -1, "adc of Secret", "B{}")
        save(labels, Path(f"dicom/p{number}/gt.mha"))
    Path("c.yaml").write_text(
        "model_dir: run\ntraining: {steps: 2}\ndata:\n  labels: dicom/{case}/gt.mha\n"
        "  images: {t2: 'dicom/{case}', adc: 'dicom/{case}'}\n"
    )
    assert "'t2 of Secret'  10 slices" in cli("train", "-c", "c.yaml").stderr
    for verb in ("train", "infer"):
        assert cli(verb, "-c", "c.yaml", "--set", "data.series={t2: t2, adc: adc}").exit_code == 0
    tags = ["Secret", PATIENT, "ID4711", slice_of(scan, 0, "t2 of Secret").SeriesInstanceUID]
    files = [f for top in ("run", default_folder()) for f in Path(top).rglob("*") if f.is_file()]
    assert Path("run/train.log") in files
    assert [f for f in files if any(tag.encode() in f.read_bytes() for tag in tags)] == []


def test_a_series_that_was_not_asked_for_is_not_trained_on(cli):
    for number, description in enumerate(["t2 tra", "t2 tra", "adc"]):
        scan, labels = make_case(number)
        write_series(Path(f"dicom/p{number}"), scan, description)
        save(labels, Path(f"p{number}.mha"))
    Path("c.yaml").write_text(
        "model_dir: run\ntraining: {steps: 2}\n"
        "data: {images: 'dicom/{case}', labels: '{case}.mha', series: t2}\n"
    )
    result = cli("check", "-c", "c.yaml")
    assert result.exit_code == 2
    assert "p2 holds no series that data.series fits" in result.stderr
    assert cli("check", "-c", "c.yaml", "--set", "data.series=t2|adc").exit_code == 0


def test_sizes_that_were_only_assumed_are_given_in_voxels(project):
    for header in Path("scans").glob("*.mhd"):
        header.write_text(re.sub("ElementSpacing.*\n", "", header.read_text()))
    said = re.sub("  +", " ", str(overview(data_of(project).dataset)))
    assert "Spacing not in the files" in said and "Class 1, voxels" in said and "mm" not in said
