"""The `burstport` command. Each command imports its stage only when it runs, so that --help is instant."""

import gc
import importlib.metadata
import sys
from typing import Annotated

import typer

from burstport.errors import user_message

from . import bench, demo, devices, evaluate, export, report, run, train, tune, vectors, verify
from .output import hide_torchao_notice

COMMANDS = (demo, train, evaluate, export, verify, bench, tune, devices, run, report, vectors)

app = typer.Typer(
    help="Train, export, verify and time burst-photography networks for phones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in COMMANDS:
    module.register(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"burstport {importlib.metadata.version('burstport')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    hide_torchao_notice()
    try:
        app()
    except Exception as error:
        message = user_message(error)
        if message is None:  # a fault of ours, whose traceback belongs in a bug report
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python spends a second on its way out, looking for garbage among PyTorch's objects
