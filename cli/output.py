"""Where commands print: results on standard output, progress on standard error."""

import json
import logging

from rich.console import Console

from burstport.torch_internals import PYTREE_LOGGER

# No markup, so that brackets in a file name stay text.
results = Console(markup=False, highlight=False, emoji=False)
progress = Console(stderr=True, markup=False, highlight=False, emoji=False)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def hide_torchao_notice() -> None:
    """Importing torchao logs a deprecation of its own, which users can do nothing about."""
    logging.getLogger(PYTREE_LOGGER).addFilter(lambda record: "Enum subclass" not in record.getMessage())
