"""A run's folder: the weights for users, and the state that a killed run resumes from."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch
from filelock import FileLock, Timeout

from burstport.errors import BurstportError
from burstport.files import whole_file

STATE_VERSION = 2
STATE, WEIGHTS = "state.pt", "model.safetensors"
_DAMAGED = (pickle.UnpicklingError, RuntimeError, LookupError, EOFError, ValueError, TypeError, OSError)


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> object: ...


def fingerprint(module: torch.nn.Module) -> str:
    """A short digest of the parameters."""
    digest = hashlib.sha256()
    for parameter in module.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:12]


def read_identity(folder: Path) -> dict[str, str]:
    """The settings of the run that `folder` holds, or none. A damaged state is for `RunFolder.resume` to report."""
    try:
        return dict(torch.load(folder / STATE, map_location="cpu", weights_only=True, mmap=True)["identity"])
    except _DAMAGED:
        return {}


class RunFolder:
    """`identity` has all the settings that decide the result. A folder resumes only under the same."""

    def __init__(self, folder: Path, identity: dict[str, str], parts: dict[str, Stateful]) -> None:
        self.folder, self.identity, self.parts = folder, identity, parts
        self.state, self.weights = folder / STATE, folder / WEIGHTS

    def resume(self) -> bool:
        """Load the saved state into the parts, if there is one."""
        if self.folder.exists() and not self.folder.is_dir():
            raise BurstportError(f"{self.folder} is a file. Give a folder for the run.")
        if not self.state.exists():
            if self.weights.exists():
                raise BurstportError(f"Training would replace {self.weights}. Choose another folder for the run.")
            return False
        try:
            saved = torch.load(self.state, map_location="cpu", weights_only=True)
            self._check(saved["format_version"], saved["identity"])
            for name, part in self.parts.items():
                part.load_state_dict(saved["parts"][name])
        except _DAMAGED as error:
            raise BurstportError(
                f"{self.state} is damaged or is not this network's. Start a run in another folder, "
                f"with --weights {self.weights} to keep what was learned."
            ) from error
        return True

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second run out of the folder. The system lets go of the lock if this one is killed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise BurstportError(
                f"Another run is training in {self.folder}. Stop it, or choose another folder."
            ) from error
        with lock:
            yield

    def save(self) -> None:
        for path in (self.state, self.weights):
            for leftover in self.folder.glob(f".partial-*{path.suffix}"):  # of a run that was killed while it saved
                leftover.unlink()
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        with whole_file(self.state) as scratch:
            torch.save({"format_version": STATE_VERSION, "identity": self.identity, "parts": parts}, scratch)

    def _check(self, version: int, identity: dict[str, str]) -> None:
        if version > STATE_VERSION:
            raise BurstportError(f"{self.state} was written by a newer Burstport. Upgrade to resume it.")
        # Version 1 knew its data by the folder alone. Now a digest decides, so the folder may move.
        for name, value in self.identity.items():
            if identity.get(name, value) != value and (name != "data" or version == 1):
                raise BurstportError(
                    f"{self.folder} holds a run whose {name} is {identity[name]}, not {value}. Repeat its command, "
                    f"with the same files, to resume it, or fine-tune in another folder with --weights {self.weights}."
                )
