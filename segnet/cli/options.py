"""The options that commands share, so that a command can live in a module of its own."""

from pathlib import Path
from typing import Annotated

import typer

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting; may be repeated."),
]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")
]
Cases = Annotated[
    str | None,
    typer.Option(metavar="test|validation|all", help="With -c. Default: the first there is."),
]
Restart = Annotated[bool, typer.Option("--restart", help="Set the old run aside and start anew.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show every frame of a failure.")]
