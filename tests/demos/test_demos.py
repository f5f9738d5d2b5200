import hashlib
import shutil
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import segnet
from segnet.demos import promise12
from segnet.demos.phantom import make_phantom
from tests.scans import voxels, write_cases

QUICK = ("--set", "training.steps=2", "--set", "threads=1", "--set", "device=cpu")


@pytest.mark.parametrize("seed", [0, 21])
def test_phantoms_are_oblique_and_anisotropic_and_no_threshold_finds_the_gland(seed):
    scan, labels = make_phantom(seed)
    assert scan.GetSpacing()[2] > 2 * scan.GetSpacing()[0]
    assert not np.allclose(scan.GetDirection(), np.eye(3).ravel(), atol=0.01)
    image, gland = voxels(scan), voxels(labels) > 0
    levels = np.percentile(image, range(0, 101, 5))
    bands = [(low <= image) & (image <= high) for low in levels for high in levels]
    assert max(2 * (band & gland).sum() / (band.sum() + gland.sum()) for band in bands) < 0.5


def test_the_phantom_demo_says_what_it_is_and_where_its_files_are(cli):
    result = cli("demo", "--time", "10m", *QUICK, "--set", "data.spacing_mm=[5, 5, 8]")
    assert result.exit_code == 0
    assert "synthetic" in result.stdout
    assert "Mean Dice on 4 held-out cases" in result.stdout
    assert str(Path.cwd() / "runs/demo-phantom/model/predictions/test") in result.stdout
    assert segnet.load_config("runs/demo-phantom/config.yaml").model_dir.is_dir()


@pytest.mark.slow
def test_the_phantom_demo_learns():
    settings = ["training.time=", "training.steps=250", "training.window_voxels=[32, 32, 16]"]
    assert fmean(segnet.demo(overrides=[*settings, "threads=1"]).values()) > 0.85


def test_the_demo_leaves_a_users_config_alone(cli, project):
    assert "is not the demo's own" in cli("demo", "-o", ".").stderr


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves two small archives that number their cases as the official ones do."""
    sums, asked = {}, []
    for name, count in (("training_data", 4), ("test_data", 2)):
        write_cases(Path(name), count)
        Path(name, "LICENSE.TXT").touch()
        if name == "test_data":  # The same names, but other scans.
            for number in range(count):
                raw = Path(f"test_data/Case0{number}.raw")
                raw.write_bytes((np.fromfile(raw, np.int16) + 1).tobytes())
        archive = shutil.make_archive(f"site/files/{name}", "zip", name)
        sums[name] = hashlib.md5(Path(archive).read_bytes()).hexdigest()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if (busy := tmp_path / "site/busy").exists():
                busy.unlink()
                self.send_error(503)
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(promise12, "RECORD", f"http://127.0.0.1:{site.server_port}")
        monkeypatch.setattr(promise12, "ARCHIVES", sums)
        monkeypatch.setattr(promise12, "RETRIES", 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        site.shutdown()


def test_promise12_is_downloaded_once_and_scored_on_its_test_cases(cli, server):
    result = cli("demo", "promise12", *QUICK)
    assert "Segmenting the test cases (2)" in result.stdout, result.output
    assert "Mean Dice on 2 held-out cases" in result.stdout
    promise12.download(Path("data/PROMISE12"))
    assert server == ["/files/training_data.zip?download=1", "/files/test_data.zip?download=1"]


def test_a_failed_download_is_tried_again_and_a_cut_file_is_unpacked_again(server, monkeypatch):
    monkeypatch.setattr(promise12, "RETRIES", 1)
    Path("site/busy").touch()
    promise12.download(Path("got"))
    Path("got/test_data/Case01.raw").write_bytes(b"cut")
    promise12.download(Path("got"))
    assert len(server) == 3
    assert (
        Path("got/test_data/Case01.raw").read_bytes() == Path("test_data/Case01.raw").read_bytes()
    )


def test_a_wrong_archive_is_refused_and_not_kept(cli, server):
    Path("site/files/training_data.zip").write_bytes(b"something else")
    result = cli("demo", "promise12")
    assert result.exit_code == 2
    assert "is not the published archive" in result.stderr
    assert not list(Path("data/PROMISE12").iterdir())


def test_a_missing_archive_and_a_missing_network_say_what_to_do(cli, server, monkeypatch):
    Path("site/files/test_data.zip").unlink()
    assert "404" in cli("demo", "promise12").stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(promise12, "RECORD", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        result = cli("demo", "promise12")
    assert result.exit_code == 2
    assert "no connection" in result.stderr
    assert "--data" in result.stderr


def test_a_copy_without_test_cases_is_scored_on_held_out_ones(cli):
    for number, folder in enumerate(["TrainingData_Part1", "TrainingData_Part3"]):
        write_cases(Path("copy", folder), count=3, first=10 * number)
    result = cli("demo", "promise12", "--data", "copy", *QUICK)
    assert "5 to train on, 1 to validate" in result.stdout
    assert "Mean Dice on 1 held-out case" in result.stdout
    flat = Path("copy/TrainingData_Part1")
    assert promise12.find_folders(flat) == promise12.Folders(flat, None)


def test_a_folder_without_promise12_is_refused(cli):
    assert "holds no PROMISE12 cases" in cli("demo", "promise12", "--data", ".").stderr
