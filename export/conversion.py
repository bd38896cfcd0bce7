"""From a captured graph to what a target's converter takes: the lowerings, with the precision decided between them."""

import gc
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch.fx import GraphModule

from burstport.allocator import keeping_freed_memory
from burstport.bundle import TensorSpec, is_forward
from burstport.torch_internals import tracing_leanly
from burstport.vectors import Case

from .bounds import mark_reach
from .lowerings import lower
from .lowerings.portable import COMPLEX, PORTABLE
from .quantization.budget import GateMeter
from .quantization.calibration import Sample
from .quantization.choice import PLAIN_LAYERS
from .quantization.plan import PrecisionPlan
from .request import ExportRequest
from .targets.target import ConversionJob

# For every target, before precision is decided.
COMMON_LOWERINGS = (*COMPLEX, *PLAIN_LAYERS, *PORTABLE)


class Conversion:
    """Applies the common lowerings to one entry point's `program`, and decides its precision. Mutates `program`.

    `cases` are those that `verify` will judge.
    """

    def __init__(
        self,
        program: GraphModule,
        entry_point: str,
        request: ExportRequest,
        samples: Sequence[Sample],
        outputs: Sequence[TensorSpec],
        cases: Sequence[Case] = (),
    ) -> None:
        self.request, self.lowerings_used = request, lower(program, COMMON_LOWERINGS)
        mark_reach(program)
        self.plan: PrecisionPlan | None = None
        if request.precision != "fp32":
            # Another entry point runs once a picture: int8 saves it no time, and few pictures cannot span its ranges.
            precision = (
                "int8-weights" if request.precision == "int8" and not is_forward(entry_point) else request.precision
            )
            kinds, gate = [spec.kind for spec in outputs], GateMeter(cases, outputs, request.gate) if cases else None
            self.plan = PrecisionPlan(
                program, precision, request.target.capabilities, samples, kinds, request.max_drop, gate
            )

    def job(
        self, program: GraphModule, inputs: list[TensorSpec], outputs: list[TensorSpec], path: Path
    ) -> ConversionJob:
        """Lower the planned program, or a copy of part of it, for the target, in its precision. Mutates `program`."""
        request = self.request
        self.lowerings_used += lower(program, request.target.lowerings_for(request.options))
        program = self.plan.write(program) if self.plan else program
        return ConversionJob(program, inputs, outputs, request.precision, request.options, path)


@contextmanager
def converter_settings() -> Iterator[None]:
    """Silence the converters' warnings, which are about their own internals, and collect garbage less often.

    Tracing makes millions of objects, and each full collection walks all of PyTorch's.
    """
    log_level, thresholds = logging.root.manager.disable, gc.get_threshold()
    logging.disable(max(log_level, logging.WARNING))
    gc.set_threshold(200_000, 20, 20)
    try:
        with warnings.catch_warnings(action="ignore"), keeping_freed_memory(), tracing_leanly():
            yield
    finally:
        logging.disable(log_level)
        gc.set_threshold(*thresholds)
