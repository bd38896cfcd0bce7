"""The `burstport` command. Each command imports its stage only when it runs, so that --help is instant."""

import logging
import sys

import typer

from burstport.errors import BurstportError

from . import bench, demo, devices, evaluate, export, report, run, train, tune, verify

COMMANDS = (demo, train, evaluate, export, verify, bench, tune, devices, run, report)

app = typer.Typer(
    help="Train, export, verify and time burst-photography networks for phones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in COMMANDS:
    module.register(app)


def main() -> None:
    # Importing torchao logs a deprecation of its own, which users can do nothing about.
    logging.getLogger("torch.utils._pytree").addFilter(lambda record: "Enum subclass" not in record.getMessage())
    try:
        app()
    except (BurstportError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
