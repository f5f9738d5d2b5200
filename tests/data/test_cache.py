import gc
import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from segnet.data.cache import Cache, default_folder
from segnet.io import metaimage
from tests.plans import setup_of
from tests.scans import edit_voxels, make_case, voxels


@pytest.fixture
def reads(monkeypatch):
    """Counts the files that are read, by name."""
    counter, read = Counter(), metaimage.read

    def counting(source):
        counter.update([source.path.name])
        return read(source)

    monkeypatch.setattr(metaimage, "CODEC", replace(metaimage.CODEC, read=counting))
    return counter


def prepared(project, *settings):
    return setup_of(project, "data.validation=0", *settings).loader.cases


def contents(project, *settings):
    cases = prepared(project, *settings)
    return [(case.image.array.tobytes(), case.labels.array.tobytes()) for case in cases]


def entries():
    return set(default_folder().glob("??/*.safetensors"))


@pytest.mark.parametrize("more", [[], ["data.normalisation.histogram.landmarks=median"]])
def test_a_second_run_reads_no_scan_and_gets_the_same(project, reads, more):
    first = contents(project, *more)
    assert len(reads) == 10 and max(reads.values()) == 2 + len(more)
    reads.clear()
    assert contents(project, "model_dir=other", *more) == first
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
def test_only_some_cases_are_mapped_at_a_time_and_all_outlive_the_cache(project, tmp_path):
    for number in range(80):
        scan, labels = (voxels(volume)[5] for volume in make_case(number))
        Image.fromarray((scan // 2).astype("u1")).save(f"{number}.png")
        Image.fromarray(labels.astype("u1")).save(f"{number}_gt.png")
    open_files = len(list(Path("/proc/self/fd").iterdir()))
    cases = prepared(project, "data.images={case}.png", "data.labels={case}_gt.png")
    before = [case.image.array.tobytes() for case in cases]
    assert len(list(Path("/proc/self/fd").iterdir())) < open_files + 10
    assert 0 < Path("/proc/self/maps").read_text().count(str(default_folder())) < 70
    shutil.rmtree(default_folder())
    assert [case.image.array.tobytes() for case in cases] == before


def test_a_damaged_entry_is_made_anew(project, caplog):
    first = contents(project)
    for entry in default_folder().glob("??/*"):
        if entry.stat().st_size > 50:
            entry.write_bytes(entry.read_bytes()[:-50])
    assert contents(project) == first
    assert caplog.text.count("is damaged, and is made anew") == 10


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_scans_are_private_and_none_stays_beside_the_model(project):
    Cache(Path(".segnet-cache")).get(".json", "old", lambda: b"a scan", Path.read_bytes)
    prepared(project)
    assert default_folder().is_relative_to(Path.home()) and len(entries()) == 5
    assert not default_folder().stat().st_mode & 0o077
    assert not any(path.stat().st_mode & 0o077 for path in default_folder().glob("??/**/*"))
    assert not Path(".segnet-cache").exists()
    prepared(project, "cache_dir=.segnet-cache")
    assert len(list(Path(".segnet-cache").glob("??/*.safetensors"))) == 5


def test_the_entries_unused_the_longest_are_evicted_and_no_file_of_the_users():
    def use(cache, key):
        return cache.get(".json", key, lambda: bytes(100), lambda path: path.resolve(strict=True))

    paths = [use(Cache(Path("cache")), key) for key in "abcd"]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    use(Cache(Path("cache")), "a")
    (own := paths[1].with_name("notes.json")).write_bytes(bytes(999))
    (leftover := paths[2].with_name(f".partial-{paths[2].name}")).write_bytes(b"cut")
    Cache(Path("cache")).trim(250)
    assert [path.exists() for path in (*paths, own, leftover)] == [1, 0, 0, 1, 1, 0]


def test_eviction_spares_the_cases_of_a_run_until_it_ends(project):
    running, first = prepared(project), entries()
    other = ["cache_limit_gb=0", "data.spacing_mm=[2, 2, 5]"]
    prepared(project, *other)
    assert first < entries()
    del running
    gc.collect()
    prepared(project, *other)
    assert len(entries()) == 5 and not first & entries()


def test_warnings_are_said_once_for_all_cases_and_again_from_the_cache(cli, project):
    for file in Path("scans").glob("Case0?.raw"):
        file.write_bytes(file.read_bytes() + b"spare")
    first, second = (cli("check", "-c", project).stderr for _ in range(2))
    assert first == second and first.count("Warning:") == 1 and first.count("(5 bytes)") == 5


def test_a_cache_that_cannot_be_written_names_cache_dir(refusal):
    assert "set cache_dir" in refusal("cache_dir=config.yaml/cache")
