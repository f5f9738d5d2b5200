import io
import logging
import subprocess
import sys

import pytest
from rich.console import Console

import segnet
from segnet.cli.console import TerminalHandler
from segnet.training.logs import Progress


@pytest.mark.parametrize(
    "words", [["--help"], ["train", "--help"], ["infer", "-h"], ["demo", "--help"]]
)
def test_help_imports_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "segnet", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage: net_segment" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "SimpleITK", "monai"}


def test_the_public_names_are_few_and_all_load():
    assert segnet.__all__ == [
        "Model",
        "ScanWarning",
        "UserError",
        "check",
        "convert_config",
        "demo",
        "evaluate",
        "export",
        "infer",
        "init",
        "load_config",
        "train",
    ]
    assert [getattr(segnet, name).__name__ for name in segnet.__all__] == segnet.__all__


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "-c", "absent.yaml"], "absent.yaml: No such file"),
        (
            ["train", "-c", "config.yaml", "--set", "training.stesp=1"],
            "Did you mean 'training.steps'",
        ),
        (["train", "-c", "config.yaml", "--set", "steps"], "expected section.key=value"),
        (["train", "-c", "config.yaml", "--max_iter", "5"], "unknown option --max_iter"),
        (["train", "-c", "config.yaml", "stray"], "unexpected argument stray"),
        (["train", "-c", "config.yaml", "--set", "data.labels="], "'data.labels' is missing"),
        (["train", "-c", "config.yaml", "--set", "model_dir=config.yaml"], "cannot write into"),
        (["train", "-c", "config.yaml", "--set", "device=cuda:99"], "set device: cpu"),
        (["infer"], "either a config, or a model"),
        (["infer", "-c", "config.yaml"], "holds no finished model"),
        (["infer", "--model", "run", "a.mhd"], "either a config, or a model"),
        (["infer", "--model", "run", "-o", "o", "--set", "data.orientation=RAS"], "from the model"),
        (["infer", "-c", "config.yaml", "--format", "pdf"], "unknown format 'pdf'"),
        (["demo", "promise"], "Did you mean 'promise12'"),
        (["demo", "--time", "5"], "expected a time with its unit"),
    ],
)
def test_a_mistake_is_one_block_with_status_2(cli, project, words, message):
    result = cli(*words)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_off_a_terminal_progress_is_plain_lines(cli, project):
    result = cli("train", "-c", project)
    assert "Device: cpu" in result.stdout
    assert "step 4  loss " in result.stdout
    assert "validation Dice" in result.stdout
    assert "\x1b" not in result.stdout and "\r" not in result.stdout


def test_on_a_terminal_progress_is_a_bar_and_names_stay_text():
    screen = io.StringIO()
    terminal = Console(
        file=screen, force_terminal=True, force_interactive=True, width=100, _environ={}
    )
    handler = TerminalHandler(terminal)
    progress = {"progress": Progress(120, 0.4, 0.25, (100, 0.875), 90), "levelno": logging.DEBUG}
    handler.emit(logging.makeLogRecord(progress))
    handler.emit(logging.makeLogRecord({"msg": "[red]Case[/red]", "levelno": logging.INFO}))
    handler.close()
    for part in (
        "━",
        "40%",
        "loss 0.250",
        "validation Dice 0.875",
        "1m30s left",
        "[red]Case[/red]",
    ):
        assert part in screen.getvalue()
