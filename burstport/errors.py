"""The errors that users are meant to see, and the check for optional packages."""

import errno
import importlib.util
import platform
import re
import sys
from typing import NamedTuple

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


class _Builds(NamedTuple):
    """Where a converter can be installed: on some Macs, and on x86-64 Linux."""

    runtime: str
    macs: str
    newest_python: int | None = None  # the minor version

    def covers_this_computer(self) -> bool:
        has_system = platform.system() == "Darwin" or (platform.system(), platform.machine()) == ("Linux", "x86_64")
        return has_system and (self.newest_python is None or sys.version_info[1] <= self.newest_python)

    def where(self) -> str:
        return f"{self.macs} and x86-64 Linux" + f" with Python 3.{self.newest_python} or earlier" * bool(
            self.newest_python
        )


_CORE_AI = _Builds("Core AI", "macOS 26 or later")
_LIMITED_BUILDS = {
    "coremltools": _Builds("Core ML", "macOS", 13),
    "coreai": _CORE_AI,
    "coreai_torch": _CORE_AI,
    "litert_torch": _Builds("LiteRT", "macOS", 13),
}


def require(extra: str, *modules: str) -> None:
    """Refuse with the install command unless every top-level module in `modules` can be imported."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    for name in missing:
        if name in _LIMITED_BUILDS and not _LIMITED_BUILDS[name].covers_this_computer():
            builds = _LIMITED_BUILDS[name]
            raise BurstportError(
                f"This needs {name}, which has builds only for {builds.where()}. Export for {builds.runtime} there."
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
