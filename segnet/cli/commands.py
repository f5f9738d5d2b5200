"""The commands. They import the rest only when they run, so that --help answers at once."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import segnet
from segnet.cli.console import reporting
from segnet.cli.niftynet import native_arguments, split_options
from segnet.errors import UserError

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


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            words = native_arguments(args, self.commands, net_run=ctx.info_name == "net_run")
        except UserError:
            with reporting(debug=False):
                raise
        return super().parse_args(ctx, words)


app = typer.Typer(
    cls=_Commands,
    help="Train and run segmentation models on medical scans. New here? Try: net_segment demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_WITH_NIFTYNET_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}
_CONFIG = typer.Option("-c", "--config", "--conf", metavar="FILE", help="YAML, or NiftyNet's INI.")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"segnet {segnet.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("-v", "--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    name: Annotated[
        str, typer.Argument(metavar="phantom|promise12", show_default=False)
    ] = "phantom",
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your copy of PROMISE12; else it is downloaded."),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option("--time", metavar="T", help="Time for training, such as 90s or 5m."),
    ] = None,
    output: Output = None,
    restart: Restart = False,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Get scans, train, segment and score held-out cases, and write a report."""
    with reporting(debug):
        segnet.demo(
            name, data=data, time=budget, output=output, restart=restart, overrides=settings or ()
        )


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DATA_DIR", show_default=False)],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The config to write.")
    ] = Path("config.yaml"),
    images: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="The images to take; repeat it for channels."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="The labels to take. For DICOM also rtstruct, dicom-seg, a title, or newest.",
        ),
    ] = None,
    series: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The DICOM series to take: a description or modality."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option(metavar="NAME,NAME", help="The structures to keep.")
    ] = None,
    debug: Debug = False,
) -> None:
    """Look at a folder of scans and label maps, and write a config for it."""
    with reporting(debug):
        segnet.init(
            folder,
            output,
            images=images or (),
            labels=labels or (),
            series=series,
            classes=classes or (),
        )


@app.command(context_settings=_WITH_NIFTYNET_OPTIONS)
def check(
    context: typer.Context,
    config: Annotated[Path | None, _CONFIG] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model's folder, or its .zip.")
    ] = None,
    report: Annotated[
        bool,
        typer.Option(
            "--report", help="Write a page on data, plan and patches. FILE.html may follow."
        ),
    ] = False,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """List all problems of a config and its data, and print the plan.

    It trains nothing. With --model, it prints the model's card.
    """
    with reporting(debug):
        page = next((word for word in context.args if report and word.endswith(".html")), None)
        context.args = [word for word in context.args if word != page]
        overrides = [*_only_options(context), *(settings or ())]
        if config and not model:  # A mistake in it shows at once, without the wait for torch.
            loaded = segnet.load_config(config, overrides)
            segnet.check(loaded, report=page or report)
        else:
            segnet.check(config, model=model, report=report, overrides=overrides)


@app.command(context_settings=_WITH_NIFTYNET_OPTIONS)
def train(
    context: typer.Context,
    config: Annotated[Path, _CONFIG],
    restart: Restart = False,
    add_cases: Annotated[
        bool,
        typer.Option("--add-cases", help="If the cases have changed, go on from the run's model."),
    ] = False,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Train a model, or resume its training.

    With an INI file, NiftyNet's --key value works too.
    """
    started = time.monotonic()
    with reporting(debug):
        overrides = [*_only_options(context), *(settings or ())]
        # A mistake in the config shows at once, without the wait for torch.
        loaded = segnet.load_config(config, overrides)
        segnet.train(loaded, restart=restart, add_cases=add_cases, started=started)


@app.command("inference", hidden=True, context_settings=_WITH_NIFTYNET_OPTIONS)
@app.command(context_settings=_WITH_NIFTYNET_OPTIONS)
def infer(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="SCAN", help="Files or folders, for --model.")
    ] = None,
    config: Annotated[Path | None, _CONFIG] = None,
    cases: Cases = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A model's folder or .zip; repeat it for an ensemble."),
    ] = None,
    images: Annotated[
        list[str] | None,
        typer.Option(metavar="[CHANNEL=]PATTERN", help="Scans by a {case} pattern, for --model."),
    ] = None,
    output: Output = None,
    suffix: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="EXT",
            help="Such as nii.gz, seg.nrrd, dicom-seg or rtstruct. Default: each scan's own.",
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Do all anew, over any file but an input."),
    ] = False,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Write masks, each on its scan's own grid.

    Give either -c, or --model with scans and -o. Also spelt 'inference'.
    """
    with reporting(debug):
        options, inputs = split_options(words or ())
        segnet.infer(
            config,
            cases=cases,
            model=model,
            inputs=inputs,
            images=images or (),
            output=output,
            format=suffix,
            overwrite=overwrite,
            overrides=[*options, *(settings or ())],
        )


def _place(meaning: str) -> Any:
    return typer.Option(metavar="DIR|PATTERN", help=meaning)


@app.command("evaluation", hidden=True, context_settings=_WITH_NIFTYNET_OPTIONS)
@app.command(context_settings=_WITH_NIFTYNET_OPTIONS)
def evaluate(
    context: typer.Context,
    config: Annotated[Path | None, _CONFIG] = None,
    cases: Cases = None,
    predictions: Annotated[Path | None, _place("Any tool's masks; in a folder, CASE.EXT.")] = None,
    labels: Annotated[Path | None, _place("The drawn label maps.")] = None,
    images: Annotated[Path | None, _place("The scans, for the report's pictures.")] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]DIR",
            help="Another model's folder or .zip, or a folder or pattern of masks; repeatable.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Of the first masks. Default: their folder's."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Subgroups by a column of the list; may be repeated."),
    ] = None,
    output: Output = None,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Score and compare masks, and write tables, figures, methods and a report.

    Give either -c, which segments what infer has not, or --predictions, --labels and -o. Also
    spelt 'evaluation'.
    """
    with reporting(debug):
        segnet.evaluate(
            config,
            cases=cases,
            predictions=predictions,
            labels=labels,
            images=images,
            compare=compare,
            name=name,
            by=by or (),
            output=output,
            overrides=[*_only_options(context), *(settings or ())],
        )


@app.command()
def review(
    config: Annotated[Path, typer.Option("-c", "--config", metavar="FILE", help="The config.")],
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Default: 8765, or the next free one."),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the page's address.")
    ] = False,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Look at masks, correct them and train again, in a browser.

    It needs no labels to start from. Only this machine can reach the page.
    """
    with reporting(debug):
        segnet.load_config(config, settings or ())  # A mistake shows without the wait for torch.
        from segnet.review import server

        server.review(config, settings or (), port, browser=not no_browser)


@app.command()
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


@app.command("convert-config", context_settings=_WITH_NIFTYNET_OPTIONS)
def convert_config(
    config: Annotated[Path, typer.Argument(metavar="OLD.ini", show_default=False)],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="NEW.yaml", help="The config to write.")
    ],
    context: typer.Context,
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Write a NiftyNet config's settings as YAML. It needs no data."""
    with reporting(debug):
        segnet.convert_config(config, output, [*_only_options(context), *(settings or ())])


def _only_options(context: typer.Context) -> list[str]:
    options, others = split_options(context.args)
    if others:
        raise UserError(
            f"unexpected argument {others[0]}", remedy=f"see {context.command_path} --help."
        )
    return options


def main() -> None:
    app(prog_name="net_segment")


def net_run() -> None:
    app(prog_name="net_run")
