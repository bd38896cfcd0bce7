"""Naming the first layer at which a bundle departs from PyTorch.

A delegate shows none of its intermediate tensors. So the artifact's weights are checked against their fingerprints,
and its rounding is replayed in PyTorch, layer by layer, beside the float graph.
"""

import importlib.util
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from burstport.bundle import Bundle, Case, Entry, Fingerprint

from .gates import GATES, measure, shortfalls
from .reference import Step, load_reference

ANCHOR_BYTES = 16
DIVERGED = 3  # times the relative error that the gate allows an output
# Runtimes keep a kernel as it is, channels last, or with a depthwise kernel's channels innermost.
_KERNEL_LAYOUTS = ((0, 1, 2, 3), (0, 2, 3, 1), (1, 2, 3, 0))


def first_diverging_layer(bundle: Bundle, entry_point: str, case: Case | None) -> str | None:
    """The PyTorch name of the module, for a `case` that failed its gate, or None for an artifact that did not run.

    Returns None where weights and rounding are both sound, and so the runtime itself is at fault.
    """
    entry = bundle.entry(entry_point)
    stored = _read(bundle.path(entry.artifact))
    holds = [_holds(stored, weights) for weights in entry.fingerprints]
    if stored and not all(holds):
        return entry.fingerprints[holds.index(False)].module or bundle.manifest.name
    can_replay = importlib.util.find_spec("torch") and not bundle.changed_files("reference/")
    return _replay(bundle, entry, entry.simulation, case) if case and entry.simulation and can_replay else None


def take_fingerprints(artifact: Path, weights: Iterable[tuple[str, np.ndarray]]) -> list[Fingerprint]:
    """Of those (module, weights) that the converter stored unchanged, and that are not one value repeated."""
    stored, found, near = _read(artifact), [], 0
    for module, array in weights:
        for layout in _KERNEL_LAYOUTS if array.ndim == 4 else (None,):
            data = array.transpose(layout).tobytes()
            if len(data) < ANCHOR_BYTES or np.ptp(np.frombuffer(data[:ANCHOR_BYTES], array.dtype)) == 0:
                continue
            if (at := stored.find(data, near)) >= 0 or (at := stored.find(data)) >= 0:
                found.append(Fingerprint(module, data[:ANCHOR_BYTES].hex(), len(data), zlib.crc32(data)))
                near = at
                break
    return found


def _read(artifact: Path) -> bytes:
    return b"".join(path.read_bytes() for path in (artifact, *sorted(artifact.rglob("*"))) if path.is_file())


def _holds(stored: bytes, weights: Fingerprint) -> bool:
    at = -1
    while (at := stored.find(bytes.fromhex(weights.start), at + 1)) >= 0:
        if zlib.crc32(stored[at : at + weights.length]) == weights.crc32:
            return True
    return False


def _replay(bundle: Bundle, entry: Entry, simulation: str, case: Case) -> str | None:
    """The first module whose result is far off; failing that, the one that adds the most error."""
    gate = GATES[bundle.manifest.precision]
    wanted: dict[str, Any] = {}
    load_reference(bundle.path(entry.reference), lambda step, x: wanted.update({step.name: x}))(*case.inputs)
    errors: list[tuple[str, float]] = []

    def compare(step: Step, x: Any) -> None:
        if step.op.startswith(("quantized_decomposed", "aten._to_copy")) and step.args[0]["node"] in wanted:
            wanted.setdefault(step.name, wanted[step.args[0]["node"]])
        expected: Any = wanted.get(step.name)
        if getattr(expected, "shape", ()) == getattr(x, "shape", None) and x.is_floating_point():
            error = (x - expected).nan_to_num(np.inf).where(x != expected, 0).norm()
            errors.append((step.module, float(error / expected.nan_to_num(0, 0, 0).norm().clamp(min=1e-20))))

    with _fast_halves():
        outputs = load_reference(bundle.path(simulation), compare)(*case.inputs)
    results = zip(outputs, case.outputs, entry.outputs, strict=True)
    if not any(not np.isfinite(x).all() or shortfalls(measure(x, y, spec.kind), gate) for x, y, spec in results):
        return None
    highest = np.maximum.accumulate([0, *(error for _, error in errors)])
    far_off = np.flatnonzero(highest[1:] > DIVERGED * gate.relative_error)
    return errors[far_off[0] if len(far_off) else np.diff(highest).argmax()][0] or bundle.manifest.name


def _fast_halves() -> Any:
    """A context in which fp16 products are done in fp32 and rounded. Most processors have no fast kernel for them."""
    import torch

    products = (torch.ops.aten.convolution.default, torch.ops.aten.linear.default, torch.ops.aten.bmm.default)

    class Widening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function in products and args[0].dtype == torch.float16:
                return function(*(x.float() if isinstance(x, torch.Tensor) else x for x in args)).half()
            return function(*args, **kwargs or {})

    return Widening()
