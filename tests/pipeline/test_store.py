"""The folder of masks: it loses nothing, and says what is doubtful."""

import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import segnet
from tests import exports, processes
from tests.hooked import HOOKED, Hooked, write_model
from tests.scans import edit_voxels, make_case, voxels
from tests.tables import table


@pytest.fixture
def infer(cli):
    write_model("m")
    return lambda *words, out="out", model="m": cli(
        "infer", "--model", model, "--set", HOOKED, "-o", out, *words
    )


def save(path, seed):
    return exports.save(make_case(seed)[0], Path(path))


def notes(folder="out"):
    return [(row["case"], row["note"]) for row in table(f"{folder}/volumes.csv")]


def infer_from_python(inputs, output="out"):
    return segnet.infer(model="m", inputs=inputs, output=output, overrides=[HOOKED])


def test_a_call_that_runs_within_another_loses_no_row(infer, monkeypatch):
    for seed, name in enumerate(["x/a", "x/b", "y/c", "y/d"]):
        save(f"{name}.mha", seed)
    monkeypatch.setattr(Hooked, "hooks", [lambda: None, lambda: infer_from_python("y")])
    assert len(infer_from_python("x")) == 2
    assert notes() == [(name, "") for name in "abcd"]
    assert "Skipped 4 scans" in infer("x", "y").stdout


def test_of_two_calls_with_namesakes_the_later_leaves_the_earliers_mask(infer, monkeypatch):
    save("x/a.mha", 1)
    save("y/a.mha", 2)
    monkeypatch.setattr(Hooked, "hooks", [lambda: infer_from_python("y")])
    with pytest.raises(segnet.UserError, match="from another scan"), pytest.warns(UserWarning):
        infer_from_python("x")
    assert "Skipped 1 scan" in infer("y").stdout
    assert [bool(note) for _, note in notes()] == [False, True]


@pytest.mark.slow
def test_two_processes_in_one_folder_lose_no_row(infer):
    names = [save(f"{half}/{half}{n:02}.mha", n).stem for half in "xy" for n in range(40)]
    call = ("infer", "--model", "m", "--set", HOOKED, "--set", "threads=1", "-o", "out")
    started = [processes.start(*call, half) for half in "xy"]
    assert [processes.finish(process).returncode for process in started] == [0, 0]
    assert notes() == [(name, "") for name in names]
    assert "Skipped 80 scans" in infer("x", "y").stdout


@pytest.mark.parametrize("replaces", [False, True])
def test_a_kill_at_any_moment_is_made_good_by_the_same_command(infer, monkeypatch, replaces):
    """A copy of the folder, before each step that changes it, is what a kill there would leave."""
    save("a.mhd", 1)
    call = ("a.mhd", "--set", "inference.probabilities=true")
    if replaces:
        assert infer(*call, model=write_model("older", threshold=-0.3)).exit_code == 0
    left = []

    def copying(step):
        def copy_and_step(*arguments):
            if Path("out").exists():
                left.append(shutil.copytree("out", f"killed{len(left)}"))
            return step(*arguments)

        return copy_and_step

    with monkeypatch.context() as watched:
        for name in ("replace", "fsync"):
            watched.setattr(os, name, copying(getattr(os, name)))
        assert infer(*call).exit_code == 0
    assert len(left) > 12
    for folder in map(Path, left):
        if (folder / "volumes.csv").exists():  # It never describes a mask that is gone.
            (row,) = table(folder / "volumes.csv")
            assert int(row["voxels"]) == voxels(folder / "a.mhd").sum()
        result = infer(*call, out=folder)
        assert (result.exit_code, result.stderr) == (0, "")
        assert sorted(os.listdir(folder)) == sorted(os.listdir("out"))  # noqa: PTH208
        for name in ("a.raw", "a_probabilities.nii.gz", "volumes.csv"):
            assert (folder / name).read_bytes() == Path("out", name).read_bytes()


def test_a_line_of_the_journal_that_a_kill_cut_harms_no_other(infer):
    assert infer(save("a.mha", 1)).exit_code == 0
    with Path("out/.segnet-masks.jsonl").open("a") as journal:
        journal.write('\n["b.mha", "12')
    assert infer(save("b.mha", 2)).exit_code == 0
    assert "Skipped 2 scans" in infer("a.mha", "b.mha").stdout


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="it counts bytes as Linux does")
def test_ten_times_the_scans_move_at_most_eleven_times_the_bytes(infer):
    def bytes_moved(count):
        def total():
            return sum(int(n) for n in Path("/proc/self/io").read_text().split()[1:4:2])

        for number in range(count):
            save(f"in{count}/{number}.mha", 1)
        before = total()
        infer_from_python(f"in{count}", f"out{count}")
        return total() - before

    bytes_moved(1)  # It imports what is needed.
    assert bytes_moved(60) <= 11 * bytes_moved(6)


def test_a_series_means_nothing_to_a_file_and_may_be_named_in_any_words(infer):
    save("in/a.nii.gz", 1)
    exports.write_series(Path("in/b"), make_case(2)[0], "t2_tse_tra")
    assert infer("in").exit_code == 0
    for series in ("t2", "tse"):
        result = infer("in", "--set", f"data.series={series}")
        assert result.exit_code == 0 and "a.nii.gz  (done before)" in result.stdout
    assert infer("in").exit_code == 0
    assert notes() == [("a", ""), ("b", "")]


def test_another_series_of_the_folder_is_another_scan(infer):
    for seed, name in enumerate(["t2", "adc"]):
        exports.write_series(Path("b"), make_case(seed)[0], name, name + "{}")
    assert infer("b").exit_code == 2
    assert infer("b", "--set", "data.series=t2").exit_code == 0
    assert notes() == [("b", "")]
    assert "from another scan" in infer("b", "--set", "data.series=adc").stderr


def test_a_changed_scan_is_known_after_the_project_or_the_scans_have_moved(infer):
    assert infer(save("p/in/a.mha", 1), out="p/out").exit_code == 0
    Path("p").rename("q")
    assert infer(save("q/in/a.mha", 2), out="q/out").exit_code == 0
    Path("q/in").rename("elsewhere")
    assert "Skipped 1 scan" in infer("elsewhere", out="q/out").stdout
    assert infer(save("elsewhere/a.mha", 3), out="q/out").exit_code == 0
    np.testing.assert_array_equal(voxels("q/out/a.mha"), voxels(make_case(3)[1]))


def test_probabilities_never_stay_behind_their_mask(infer):
    save("a.mha", 1)
    other = write_model("other", threshold=-0.3)
    wanted = "--set=inference.probabilities=true"
    infer("a.mha", wanted)
    infer("a.mha", model=other)
    infer("a.mha", wanted, model=other, out="fresh")
    name = "a_probabilities.nii.gz"
    assert Path("out", name).read_bytes() == Path("fresh", name).read_bytes()


def test_rows_of_another_model_and_of_corrected_masks_say_so(infer):
    infer(save("a.mha", 1), save("b.mha", 2))
    edit_voxels("out/b.mha", (0, 0, 0), 1)
    infer(save("c.mha", 3), model=write_model("other", threshold=1.0))
    a, b, c = table("out/volumes.csv")
    assert "another model" in a["note"] and int(a["voxels"]) and not c["note"]
    assert "changed after segnet wrote it" in b["note"] and b["voxels"] == b["volume_ml"] == ""


def test_a_users_table_stays_and_the_new_one_has_every_row(infer):
    infer(save("a.mha", 1))
    Path("out/volumes.csv").write_text("mine")
    for seed, name in enumerate(["a.mha", "b.mha"]):
        assert "The new one is volumes.2.csv" in infer(save(name, 5 + seed)).stderr
    assert Path("out/volumes.csv").read_text() == "mine"
    assert [row["case"] for row in table("out/volumes.2.csv")] == ["a", "b"]


def test_a_failed_scan_has_a_row_with_no_path_until_it_succeeds(infer):
    infer(save("in/a.mha", 1))
    Path("in/a.mha").write_text("no scan")
    assert infer("in", "typo.mha").exit_code == 2
    assert [case for case, note in notes() if note.startswith("failed")] == ["a", "typo"]
    assert {row["voxels"] for row in table("out/volumes.csv")} == {""}
    for name in ("volumes.csv", ".segnet-masks.jsonl"):
        assert Path.cwd().name not in Path("out", name).read_text()
    infer(save("b.mha", 2))
    assert [case for case, note in notes() if note.startswith("failed")] == ["a"]
    infer(save("in/a.mha", 3))
    assert notes() == [("a", ""), ("b", "")]


def test_doubts_are_in_the_table_in_pythons_warnings_and_once_on_the_terminal(infer):
    blind = write_model("blind", threshold=100.0)
    header = save("a.mhd", 1)
    lines = header.read_text().splitlines(True)
    header.write_text("".join(line for line in lines if "ElementSpacing" not in line))
    for _ in ("made", "kept"):
        with warnings.catch_warnings(record=True, action="always") as leaked:
            said = infer(header, model=blind).stderr
        assert said.count("empty mask") == said.count("ElementSpacing") == 1 and not leaked
        (row,) = table("out/volumes.csv")
        assert "empty mask" in row["note"] and "ElementSpacing" in row["note"]
    model = segnet.Model.load(blind, [HOOKED])
    with pytest.warns(segnet.ScanWarning) as caught:
        model.predict(header)
    with pytest.warns(segnet.ScanWarning) as from_infer:
        segnet.infer(model=blind, inputs=header, output="out", overrides=[HOOKED])
    assert " ".join(str(w.message).removeprefix("a.mhd ") for w in caught) == row["note"]
    assert " ".join(str(w.message).removeprefix("a ") for w in from_infer) == row["note"]


def test_python_is_warned_of_a_failed_scan_and_of_each_repeat(infer):
    Path("a.mha").write_text("no scan")
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(2):
            with pytest.raises(segnet.UserError):
                infer_from_python("a.mha")
    assert [str(w.message)[:8] for w in caught if w.category is segnet.ScanWarning] == [
        "a failed"
    ] * 2


def test_an_assumed_size_gives_voxels_and_no_millilitres(infer):
    header = save("a.mhd", 1)
    lines = header.read_text().splitlines(True)
    header.write_text("".join(line for line in lines if "ElementSpacing" not in line))
    sitk.WriteImage(make_case(1)[0][:, :, 5], "flat.mha")
    infer(header, "flat.mha", "--set", "inference.allow_unlike=true")
    rows = table("out/volumes.csv")
    assert [row["volume_ml"] for row in rows] == ["", ""] and int(rows[0]["voxels"]) > 100


def test_a_scan_whose_mask_can_only_be_wrong_fails_alone_unless_it_is_allowed(cli, trained):
    exports.save(make_case(1)[0] * 5 - 1500, Path("in/ct.mha"))
    save("in/mr.mha", 92)
    call = ("infer", "--model", trained.parent / "run", "in", "-o", "out")
    assert cli(*call).exit_code == 2
    assert [path.name for path in Path("out").glob("*.mha")] == ["mr.mha"]
    (_, refused), sound = notes()
    assert refused.startswith("failed") and "CT" in refused and sound == ("mr", "")
    assert cli(*call, "--set", "inference.allow_unlike=true").exit_code == 0
    assert [note[:9] for _, note in notes()] == ["is unlike", ""]


def test_what_post_processing_changed_is_said_also_of_a_kept_mask(infer):
    edit_voxels(save("a.mha", 1), np.s_[0, 0, :2], 300)
    for _ in ("made", "kept"):
        said = infer("a.mha", "--set", "inference.largest_component=true").stdout
        assert "Post-processing removed 1 smaller piece of class 1 (2 voxels)" in said


def test_a_model_refuses_probabilities_since_it_cannot_give_them():
    with pytest.raises(segnet.UserError, match=r"model\.segment\(image, probabilities=True"):
        segnet.Model.load(write_model("m"), [HOOKED, "inference.probabilities=true"])
