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


def describe_error(error: BaseException) -> str:
    """Return a library's exception as a phrase for a message: one line, never empty, and never a bare key."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    phrase = lines[0].strip()[:300].rstrip(".: ")
    return f"{type(error).__name__}: {phrase}" if isinstance(error, KeyError) or " " not in phrase else phrase
