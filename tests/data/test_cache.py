import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import segnet
from segnet.io import metaimage
from tests.plans import setup_of
from tests.scans import edit_voxels


@pytest.fixture
def reads(monkeypatch):
    """Counts the files that are read, by name."""
    counter, read = Counter(), metaimage.read

    def counting(path, *rest):
        counter.update([path.name])
        return read(path, *rest)

    monkeypatch.setattr(metaimage, "read", counting)
    return counter


def prepared(project, *settings):
    return setup_of(project, "data.validation=0", *settings).loader.cases


def weights(project, folder, *settings):
    model = segnet.train(project, overrides=[f"model_dir={folder}", *settings])
    return (model / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("more", [[], ["data.normalisation.histogram.landmarks=median"]])
def test_a_second_run_reads_no_scan_and_learns_the_same(project, reads, more):
    first = weights(project, "one", *more)
    assert len(reads) == 10 and max(reads.values()) == 2 + len(more)
    reads.clear()
    assert weights(project, "two", *more) == first
    assert not reads


def test_an_edited_file_is_prepared_again_even_with_its_old_size_and_date(project, reads):
    before, file = prepared(project), Path("scans/Case02.raw")
    dates = file.stat()
    file.write_bytes(np.fromfile(file, np.int16)[::-1].tobytes())
    os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    reads.clear()
    after = prepared(project)
    assert set(reads) == {"Case02.mhd", "Case02_segmentation.mhd"}
    np.testing.assert_allclose(
        after[2].image.array.flat, before[2].image.array.flat[::-1], atol=1e-5
    )


def test_another_plan_or_other_classes_get_their_own_entries(project):
    edit_voxels("scans/Case00_segmentation.mhd", np.s_[:2], 5)
    usual = prepared(project)[0]
    assert prepared(project, "data.spacing_mm=[2, 2, 5]")[0].image.geometry.size == (11, 11, 5)
    assert prepared(project, "data.classes={a: [1, 5]}")[0].labels.array.max() == 1
    assert prepared(project, "data.classes={b: 5, a: 1}")[0].labels.array[0].max() == 1
    assert usual.labels.array[0].max() == 2


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")
def test_cases_are_mapped_hold_no_file_open_and_outlive_the_cache(project):
    prepared(project)
    open_files = len(list(Path("/proc/self/fd").iterdir()))
    cases = prepared(project, "cache_dir=elsewhere")
    assert len(list(Path("/proc/self/fd").iterdir())) <= open_files
    lines = [
        line for line in Path("/proc/self/maps").read_text().splitlines() if "elsewhere" in line
    ]
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
    for array in (part.array for case in cases for part in (case.image, case.labels)):
        assert any(start <= array.ctypes.data < end for start, end in spans)
    shutil.rmtree("elsewhere")
    assert cases[4].image.array.std() == pytest.approx(1, abs=0.01)


def test_a_damaged_entry_is_made_anew(project, caplog):
    first = weights(project, "one")
    for entry in Path(".segnet-cache").glob("??/*"):
        entry.write_bytes(entry.read_bytes()[:-50])
    assert weights(project, "two") == first
    assert caplog.text.count("is damaged, and is made anew") == 10


def test_warnings_are_said_once_for_all_cases_and_again_from_the_cache(cli, project):
    for file in Path("scans").glob("Case0?.raw"):
        file.write_bytes(file.read_bytes() + b"spare")
    first, second = (cli("check", "-c", project).stderr for _ in range(2))
    assert first == second and first.count("Warning:") == 1 and first.count("(5 bytes)") == 5


def test_a_cache_that_cannot_be_written_names_cache_dir(refusal):
    assert "set cache_dir" in refusal("cache_dir=config.yaml/cache")
