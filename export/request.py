"""Refusing, before any work, an export that cannot succeed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from burstport.errors import BurstportError, require
from burstport.files import check_writable

from ..runtime.parity.gates import find_gate
from ..runtime.results import Gate
from .destination import replaceable_files
from .quantization.capabilities import INTEGER
from .targets import Target, find_target

# What comes closest to each precision, best first.
NEAREST = {
    "fp32": ("fp16", "int8-weights", "int8"),
    "fp16": ("fp32", "int8-weights", "int8"),
    "int8-weights": ("int8", "fp16", "fp32"),
    "int8": ("int8-weights", "fp16", "fp32"),
    "palettized": ("int8-weights", "int8", "fp16", "fp32"),
}


@dataclass(frozen=True)
class ExportRequest:
    target: Target
    precision: str
    options: dict[str, str]
    max_drop: float | None
    limits: dict[str, float] = field(default_factory=dict)  # the user's own figures for the gate

    @property
    def gate(self) -> Gate:
        return find_gate(self.precision, self.limits)


def check_request(
    out: Path,
    target: str,
    precision: str | None,
    *,
    overwrite: bool,
    options: Mapping[str, object] | None = None,
    calibrated: bool = False,
    max_drop: float | None = None,
    gate: Mapping[str, float] | None = None,
) -> ExportRequest:
    """Refuse what cannot be exported to `out`, or return the request with the target's defaults filled in."""
    chosen = find_target(target)
    precision = chosen.precisions[0] if precision is None else precision
    if precision not in chosen.precisions:
        nearest = next((f" The nearest is {x}." for x in NEAREST.get(precision, ()) if x in chosen.precisions), "")
        raise BurstportError(
            f"{target} has no precision {precision!r}.{nearest} It has: {', '.join(chosen.precisions)}."
        )
    if max_drop is not None and precision not in INTEGER:
        raise BurstportError(f"--max-drop is for {' and '.join(INTEGER)}, not {precision}. Leave it out.")
    if max_drop is not None and not 0 <= max_drop < math.inf:
        raise BurstportError(f"--max-drop is the decibels that may be lost, such as 0.1; not {max_drop}.")
    if calibrated and precision == "fp32":
        raise BurstportError("fp32 needs no calibration. Leave it out, or choose --precision int8.")
    find_gate(precision, gate or {})
    request = ExportRequest(chosen, precision, _fill_options(chosen, options or {}), max_drop, dict(gate or {}))
    require(chosen.extra, *chosen.packages, *["torchao"] * (precision in INTEGER))
    chosen.check(precision, request.options)
    replaceable_files(out, overwrite=overwrite)
    check_writable(out)
    return request


def _fill_options(target: Target, given: Mapping[str, object]) -> dict[str, str]:
    options = {name: values[0] for name, values in target.options.items()}
    for name, choice in given.items():
        name = name.replace("-", "_")
        if name not in target.options:
            raise BurstportError(f"{target.name} has no option {name!r}. It has: {', '.join(options) or 'none'}.")
        spellings = {allowed.lower(): allowed for allowed in target.options[name]}
        if str(choice).lower() not in spellings:
            raise BurstportError(f"{name} cannot be {choice}. Choose from {', '.join(spellings.values())}.")
        options[name] = spellings[str(choice).lower()]
    return options
