"""What keeps a network from being exported: where it is, and a remedy in plain words."""

import importlib.util
import os
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from torch import nn

from burstport import torch_internals
from burstport.errors import BurstportError

from .graph import describe_origin

BRANCH = (
    "branches on the values in a tensor. Compute both sides and choose with torch.where, "
    "or export with --branches traced to keep the side that the example inputs take"
)
CONTROL_FLOW = "branches or loops on its data. Compute both sides and choose with torch.where"
PYTHON_VALUE = "turns a tensor into a Python number or a NumPy array. Keep it a tensor, and use PyTorch operators on it"
DYNAMIC_SHAPE = "makes a size from its data, as x[mask] and nonzero do. Keep the shape fixed, and use torch.where"
RANDOM = "draws random numbers, so no export could match it. Take the noise as an input"
STATE = (
    "changes {} as it runs, and a bundle keeps no state between calls. "
    "Take that tensor as an input, and return its new value"
)

_SPECS = filter(None, map(importlib.util.find_spec, ("torch", "torchvision", "einops", "numpy", "burstport.ops")))
_FOLDERS = (Path(__file__).parent, *(Path(str(spec.origin)).parent for spec in _SPECS))
_LIBRARIES = (torch_internals.__file__, *(f"{folder}{os.sep}" for folder in _FOLDERS))
_STANDARD_LIBRARY, _PACKAGES = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")


class Blocker(NamedTuple):
    module: str
    source: str  # the file and line
    problem: str  # the rest of a sentence that begins with the module, and then the remedy

    @property
    def place(self) -> str:
        return describe_origin({"module": self.module, "source": self.source})


class Refusal(BurstportError):
    """One error that lists all `blockers`. A line that many layers share is listed once."""

    def __init__(self, blockers: Iterable[Blocker]) -> None:
        distinct: dict[tuple[str, str], Blocker] = {}
        for blocker in blockers:
            distinct.setdefault((blocker.source, blocker.problem), blocker)
        self.blockers = list(distinct.values())
        super().__init__(self.blockers)

    def __str__(self) -> str:
        sentences = [f"{blocker.place} {blocker.problem}." for blocker in self.blockers]
        if len(sentences) > 1:
            return "\n- ".join([f"Cannot export, for {len(sentences)} reasons:", *sentences])
        return f"Cannot export: {sentences[0]}"


def is_users_file(path: str) -> bool:
    """Whether a line in this file is worth pointing at, unlike one inside PyTorch or Python."""
    is_standard = path.startswith((_STANDARD_LIBRARY, "<frozen")) and not path.startswith(_PACKAGES)
    return not is_standard and not path.startswith(_LIBRARIES)


def source_line(path: str, line: int | str) -> str:
    return f"{os.path.basename(path)}:{line}"  # noqa: PTH119 - called for every operator, and Path is slow


def locate(problem: str, frames: Iterable[tuple[FrameType, int]], network: nn.Module) -> Blocker:
    """Blame the innermost module and line of the user's code among `frames`, which come outermost first."""
    names = {id(module): name for name, module in network.named_modules()}
    module, source = "", ""
    for frame, line in frames:
        module = names.get(id(frame.f_locals.get("self")), module)
        if is_users_file(frame.f_code.co_filename):
            source = source_line(frame.f_code.co_filename, line)
    return Blocker(module, source, problem)
