"""Finding every operator that a target lacks, once an export has failed.

A converter stops at the first, and never sees a network that does not trace. So each operator of an eager run is put
to it apart from the network: all at once, and then by halves.
"""

import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from burstport.bundle import describe_tensors
from burstport.errors import BurstportError
from burstport.torch_internals import map_tensors, tree_leaves

from ..runtime.runners import find_runner, target_runtime
from .blockers import Blocker, Refusal
from .capture import capture
from .conversion import Conversion
from .diagnostic_code import is_diagnostic
from .dry_run import DryRun, draws_random_numbers
from .eager import run
from .graph import OperatorRefused, aten
from .quantization.calibration import Sample
from .request import ExportRequest

MISSING = (
    "uses an operator that is missing: {target} cannot take {operator}. "
    "Write that step with other operators, move it out of the network, or try another target"
)
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}  # blockers of another kind


class Call(NamedTuple):
    operator: Any
    arguments: tuple[Any, dict[str, Any]]
    inputs: list[Tensor]  # those of the arguments that depend on the network's inputs


@contextmanager
def listing_missing_operators(module: nn.Module, inputs: Sequence[Tensor], request: ExportRequest) -> Iterator[None]:
    """Add the operators that the target lacks to a refusal, or to a converter's error that names only one."""
    try:
        yield
    except BurstportError as error:
        if not (isinstance(error, Refusal) or error.__cause__) or not (missing := _find(module, inputs, request)):
            raise
        if isinstance(error, Refusal):
            raise Refusal([*error.blockers, *missing]) from error
        if len({blocker.problem for blocker in missing}) == 1 and isinstance(error, OperatorRefused):
            raise  # it says why, which may be a size or an argument, and not the operator
        cause = str(error).removeprefix("Cannot export: ")
        raise BurstportError(f"{Refusal(missing)}\nThe converter's own error: {cause}") from error


def _find(module: nn.Module, inputs: Sequence[Tensor], request: ExportRequest) -> list[Blocker]:
    recorder = _Recorder(module)
    with torch.no_grad():
        try:
            recorder.run(inputs)
        except Exception:  # the refusal has said so already
            return []
    request = replace(request, precision=request.target.precisions[0], max_drop=None, limits={})

    def refused(kinds: list[Hashable]) -> list[Hashable]:
        if not kinds or _converts([recorder.calls[kind] for kind in kinds], request):
            return []
        return kinds if len(kinds) == 1 else refused(kinds[: len(kinds) // 2]) + refused(kinds[len(kinds) // 2 :])

    x = torch.ones(1, 8)
    if not _converts([Call(aten.relu.default, ((x,), {}), [x])], request):
        return []  # the converter itself is out of order
    # Core ATen operators seldom fail, so they go together.
    core = [kind for kind, call in recorder.calls.items() if torch.Tag.core in call.operator.tags]
    found = {*refused(core), *refused([kind for kind in recorder.calls if kind not in core])}
    return [
        place._replace(problem=MISSING.format(operator=_plain_name(call.operator), target=request.target.name))
        for kind, call in recorder.calls.items()
        if kind in found
        for place in recorder.places[kind]
    ]


def _plain_name(operator: Any) -> str:
    return operator.overloadpacket.__name__.strip("_").removesuffix("_ex")


class _Recorder(DryRun):
    """Keeps the first call of each operator with each set of dtypes, and every place that makes such a call."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network)
        self.calls: dict[Hashable, Call] = {}
        self.places: dict[Hashable, list[Blocker]] = defaultdict(list)
        self._sites: set[Hashable] = set()

    def _follow(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        inputs = list({id(x): x for x in operands if self._varies(x)}.values())
        is_masked = "index" in str(operator) and any(x.dtype == torch.bool for x in operands)
        is_blocker = _READS_VALUES.intersection(operator.tags) or is_masked or draws_random_numbers(operator, args)
        computes = not operator.is_view and any(isinstance(x, Tensor) for x in tree_leaves(result))
        is_resize = "upsample" in str(operator)  # a trace holds another overload, and every one of those is lowered
        if inputs and computes and not is_blocker and not is_resize:
            kind, frames = (operator, *(x.dtype for x in operands)), self._user_frames()
            if (site := (kind, *((frame.f_code, line) for frame, line in frames))) not in self._sites:
                self._sites.add(site)
                if not any(is_diagnostic(frame) for frame, _ in frames):
                    self.calls.setdefault(kind, Call(operator, (args, kwargs), inputs))
                    self.places[kind].append(self._blame(""))
        super()._follow(operator, args, kwargs, result)


class _SideBySide(nn.Module):
    """Makes each of the calls on inputs of its own, and returns each one's first result."""

    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__()
        self.calls = lambda: calls  # torch.export would rebuild a list that it found here, with other tensors

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        supply, results = iter(inputs), []
        for call in self.calls():
            given = {id(x): next(supply) for x in call.inputs}
            args, kwargs = map_tensors(lambda x, given=given: given.get(id(x), x).clone(), call.arguments)  # type: ignore[misc]
            results.append(tree_leaves(call.operator(*args, **kwargs))[0])
        return results


def _converts(calls: Sequence[Call], request: ExportRequest) -> bool:
    """Whether the target takes all of `calls`. One that cannot be tried apart from its network counts as taken."""
    module, target = _SideBySide(calls), request.target
    inputs = [x.detach().clone(memory_format=torch.contiguous_format) for call in calls for x in call.inputs]
    try:
        results, program = run(module, inputs), capture(module, inputs)
    except Exception:
        return len(calls) == 1
    if any(x.is_complex() for x in inputs) or any(x.dtype.kind == "c" for x in results):
        return len(calls) == 1
    given = describe_tensors((f"input_{at}" for at in range(len(inputs))), (x.numpy() for x in inputs))
    outputs = describe_tensors((f"output_{at}" for at in range(len(results))), results)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe" + target.suffix)
        try:
            conversion = Conversion(program, "probe", request, [Sample(tuple(inputs))], outputs)
            target.convert(conversion.job(program, given, outputs, path))
            if target_runtime(target.name).checked_at_export:
                find_runner(target.name)(path, 1)
        except Exception:
            return False
    return True
