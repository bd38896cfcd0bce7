"""Naming the first layer at which a bundle departs from PyTorch, without looking inside its runtime.

The artifact's weights are checked against their fingerprints, and its rounding is replayed in PyTorch beside the float
graph. A fault in the runtime's own kernels shows in neither: export/layer_check.py finds those.
"""

import math
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from burstport.bundle import Bundle, Entry, Fingerprint
from burstport.vectors import Case

from ..results import Gate
from .cases import can_run_reference
from .gates import gate_of, judge, measure
from .reference import Step, read_graph

ANCHOR_BYTES = 16
FAR_OFF = 3  # times the relative error that the gate allows an output
# Runtimes keep a kernel as it is, channels last, or with a depthwise kernel's channels innermost.
_KERNEL_LAYOUTS = ((0, 1, 2, 3), (0, 2, 3, 1), (1, 2, 3, 0))
_SIEVE = 2**20


def first_diverging_layer(bundle: Bundle, entry_point: str, case: Case | None, gate: Gate | None = None) -> str | None:
    """Return the name of the module to blame for a failed `case`. Pass None for an artifact that did not run at all.

    Returns None if the weights and the rounding are both sound, which leaves the runtime itself at fault.
    """
    entry = bundle.entry(entry_point)
    stored = _read(bundle.path(entry.artifact))
    holds = [_holds(stored, weights) for weights in entry.fingerprints]
    if stored and not all(holds):
        return entry.fingerprints[holds.index(False)].module or bundle.manifest.name
    can_replay, gate = can_run_reference(bundle), gate or gate_of(bundle)
    return _replay(bundle, entry, entry.simulation, case, gate) if case and entry.simulation and can_replay else None


def take_fingerprints(artifact: Path, weights: Iterable[tuple[str, np.ndarray]]) -> list[Fingerprint]:
    """Checksum the (module, weights) pairs that the artifact holds unchanged. Constant arrays are skipped."""
    stored, found, near = _read(artifact), [], 0
    forms = [(module, list(map(array.transpose, _layouts(array)))) for module, array in weights]
    present = _words_in(stored, [form.flat[:8].tobytes()[:8] for _, each in forms for form in each])
    for module, each in forms:
        for form in (form for form in each if form.flat[:8].tobytes()[:8] in present):
            data = form.tobytes()
            if len(data) < ANCHOR_BYTES or np.ptp(np.frombuffer(data[:ANCHOR_BYTES], form.dtype)) == 0:
                continue
            if (at := stored.find(data, near)) >= 0 or (at := stored.find(data)) >= 0:
                found.append(Fingerprint(module, data[:ANCHOR_BYTES].hex(), len(data), zlib.crc32(data)))
                near = at
                break
    return found


def _layouts(array: np.ndarray) -> Iterable[tuple[int, ...]]:
    return _KERNEL_LAYOUTS if array.ndim == 4 else [tuple(range(array.ndim))]


def _words_in(stored: bytes, words: list[bytes]) -> set[bytes]:
    """Those `words` of eight bytes that `stored` holds, in one pass. A search that fails reads the whole file."""
    wanted = np.frombuffer(b"".join(word for word in words if len(word) == 8), "<u8")
    is_likely, found = np.zeros(_SIEVE, bool), set[bytes]()
    is_likely[wanted % _SIEVE] = True
    everywhere = np.ndarray(max(0, len(stored) - 7), "<u8", stored, strides=(1,))
    for start in range(0, len(everywhere), _SIEVE):
        part = everywhere[start : start + _SIEVE]
        likely = part[is_likely[(part & (_SIEVE - 1)).view(np.int64)]]
        found.update(word.tobytes() for word in np.intersect1d(likely, wanted))
    return found


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Compare two intermediate tensors. Unlike outputs, these may hold infinities, as an attention mask does."""
    is_finite = np.isfinite(expected)
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return math.inf
    error = measure(actual[is_finite], expected[is_finite], "tensor")["relative_error"]
    return math.inf if math.isnan(error) else error


def _read(artifact: Path) -> bytes:
    return b"".join(path.read_bytes() for path in (artifact, *sorted(artifact.rglob("*"))) if path.is_file())


def _holds(stored: bytes, weights: Fingerprint) -> bool:
    at = -1
    while (at := stored.find(bytes.fromhex(weights.start), at + 1)) >= 0:
        if zlib.crc32(stored[at : at + weights.length]) == weights.crc32:
            return True
    return False


def _replay(bundle: Bundle, entry: Entry, simulation: str, case: Case, gate: Gate) -> str | None:
    """Return the first module whose simulated result is far off, or else the one that adds the most error."""
    wanted: dict[str, Any] = {}
    read_graph(bundle.path(entry.reference)).run(case.inputs, lambda step, x: wanted.update({step.name: x}))
    errors: list[tuple[str, float]] = []

    def compare(step: Step, x: Any) -> None:
        if step.op.startswith(("quantized_decomposed", "aten._to_copy")) and step.args[0]["node"] in wanted:
            wanted.setdefault(step.name, wanted[step.args[0]["node"]])
        expected: Any = wanted.get(step.name)
        if getattr(expected, "shape", ()) == getattr(x, "shape", None) and x.is_floating_point():
            errors.append((step.module, relative_error(x.numpy(), expected.numpy())))

    with fast_fp16():
        outputs = read_graph(bundle.path(simulation)).run(case.inputs, compare)
    if not any(check.problems for check in judge("", entry.outputs, case, outputs, gate)):
        return None
    highest = np.maximum.accumulate([0, *(error for _, error in errors)])
    far_off = np.flatnonzero(highest[1:] > FAR_OFF * gate.relative_error)
    return errors[far_off[0] if len(far_off) else np.diff(highest).argmax()][0] or bundle.manifest.name


def fast_fp16() -> Any:
    """A context in which fp16 products are done in fp32 and rounded. Most processors have no fast kernel for them."""
    import torch

    products = (torch.ops.aten.convolution.default, torch.ops.aten.linear.default, torch.ops.aten.bmm.default)

    class Widening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function in products and args[0].dtype == torch.float16:
                return function(*(x.float() if isinstance(x, torch.Tensor) else x for x in args)).half()
            return function(*args, **kwargs or {})

    return Widening()
