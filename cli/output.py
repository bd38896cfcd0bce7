"""Where commands print: results on standard output, progress on standard error."""

import json

from rich.console import Console

# No markup, so that brackets in a file name stay text.
results = Console(markup=False, highlight=False, emoji=False)
progress = Console(stderr=True, markup=False, highlight=False, emoji=False)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
