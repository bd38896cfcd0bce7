"""The errors that users are meant to see, and the check for optional packages."""

import errno
import importlib.util
import platform
import re

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Native libraries raise general exceptions for these, so only the text tells.
_NO_MEMORY_TEXT = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate|not enough memory|insufficient memory|bad[_ ]alloc", re.IGNORECASE
)
_NO_SPACE_TEXT = re.compile(
    r"no space left on device|quota exceeded|file too large|file write failed|unexpected pos \d+ vs"  # torch.save
    r"|\d+ requested and \d+ written",  # NumPy
    re.IGNORECASE,
)


class BurstportError(Exception):
    """Bad input or a missing tool. The message names the cause and the remedy; the CLI exits 2 with it."""


# Converters that install only on x86-64 Linux and on some Macs: the runtime that each is for, and which Macs.
_LIMITED_BUILDS = {
    "coremltools": ("Core ML", "macOS"),
    "coreai": ("Core AI", "macOS 26 or later"),
    "coreai_torch": ("Core AI", "macOS 26 or later"),
    "litert_torch": ("LiteRT", "macOS"),
}


def require(extra: str, *modules: str) -> None:
    """Refuse with the install command unless every top-level module in `modules` can be imported."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    has_builds = platform.system() == "Darwin" or (platform.system(), platform.machine()) == ("Linux", "x86_64")
    for name in missing:
        if name in _LIMITED_BUILDS and not has_builds:
            runtime, macs = _LIMITED_BUILDS[name]
            raise BurstportError(
                f"This needs {name}, which has builds only for {macs} and x86-64 Linux. Export for {runtime} there."
            )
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


def is_out_of_space(error: BaseException) -> bool:
    """Whether a write failed because the disk, a quota or the limit on a file's size was reached."""
    return getattr(error, "errno", None) in OUT_OF_SPACE or _NO_SPACE_TEXT.search(str(error)) is not None


def user_message(error: Exception) -> str | None:
    """The cause and remedy of an error that a user can mend, or None for a fault in Burstport."""
    if isinstance(error, BurstportError):
        return str(error)
    if isinstance(error, MemoryError) or _NO_MEMORY_TEXT.search(str(error)):
        return (
            f"This computer ran out of memory ({describe_error(error)}). "
            "Close other programs, or ask for less: a smaller tile, batch or crop."
        )
    if is_out_of_space(error):
        return f"The disk is full ({describe_error(error)}). Free some space, or choose another disk."
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename and error.strerror else describe_error(error)
    return None
