import os
import shutil
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import segnet
from segnet.cli.commands import app
from tests.charts import leave_out_curves, leave_out_figures
from tests.scans import write_project


@pytest.fixture(autouse=True, scope="session")
def _home_of_shared_fixtures(tmp_path_factory):
    """Fixtures that outlive a test must not fill the developer's own cache either."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("XDG_CACHE_HOME", raising=False)
        yield


@pytest.fixture(autouse=True)
def _apart_from_the_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path.parent / "matplotlib"))  # One font cache.
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)
    torch.set_num_threads(1)  # Tiny tensors gain nothing from more, and a busy machine loses much.


@pytest.fixture(autouse=True)
def _without_charts(request, monkeypatch):
    """The report's own tests keep them."""
    if request.path.parent.name not in ("report", "demos"):
        leave_out_curves(monkeypatch)
    is_slow = request.node.get_closest_marker("slow")
    if request.path.name != "test_figures.py" and not (
        is_slow and request.path.parent.name == "report"
    ):
        leave_out_figures(monkeypatch)


@pytest.fixture
def cli():
    return lambda *words: CliRunner().invoke(app, [str(word) for word in words])


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path)


@pytest.fixture
def refusal(cli, project):
    """What `train` says when it refuses the project, with these settings, before its first step."""

    def run(*settings):
        result = cli("train", "-c", project, *(f"--set={setting}" for setting in settings))
        assert result.exit_code == 2, result.output
        assert "Next:" in result.stderr
        assert not Path("run/metrics.csv").exists()
        return result.stderr

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The config of a finished run whose label value is 850. Tests must not change its folder."""
    config = write_project(tmp_path_factory.mktemp("trained"), steps=60, value=850)
    segnet.train(config)
    return config


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # A card's machine need not have it.

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "niftynet").is_dir():
        pytest.skip("the reference files in ../shared are not here")
    return folder
