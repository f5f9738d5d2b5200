"""The command `export`."""

from pathlib import Path
from typing import Annotated

import typer

import segnet
from segnet.cli.console import reporting
from segnet.cli.options import Debug, Settings


def export(
    model: Annotated[Path, typer.Option(metavar="DIR", help="A model's folder, or its .zip.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="It ends in .zip or .onnx.")
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that is in the way.")
    ] = False,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Write a model as one file: .zip to hand on, .onnx for other runtimes."""
    with reporting(debug):
        segnet.export(model, output, overwrite=overwrite, overrides=settings or ())
