"""The one error that users are meant to see, and the check for optional packages."""

import importlib.util


class BurstportError(Exception):
    """Bad input or a missing tool. The message names the cause and the remedy; the CLI exits 2 with it."""


def require(extra: str, *modules: str) -> None:
    """Refuse with the install command unless every top-level module in `modules` can be imported."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise BurstportError(
            f"This needs {', '.join(missing)}, which is not installed. "
            f'In your Burstport checkout, run: pip install -c constraints.txt ".[{extra}]"'
        )
