"""One eager run before tracing, which records wherever the network's Python code reads a tensor's values.

Tracing has no values, so it would stop at the first `if` or `.item()`. It is given the recorded answers instead. An
answer is always right if it comes from constants, or if it is only printed or asserted. Any other is a blocker, and
tracing still goes on, so that all blockers are found at once.
"""

import copy
import itertools
import sys
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from burstport.torch_internals import map_tensors, operator_schema, tree_leaves, watching_operators

from . import blockers
from .blockers import Blocker, is_users_file, locate, source_line
from .diagnostic_code import is_diagnostic
from .graph import aten

# Makes a call's result while tracing, from the function, its arguments and its keywords.
Answer = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

# These read a tensor's memory without calling an operator.
_MEMORY_READERS = {"tolist", "numpy", "__array__", "__repr__", "__format__"}
_SHAPE_READERS = {
    aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like,
    aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full,
}  # fmt: skip
_INDEXING = {"__getitem__", "__setitem__"}


class _CallCounter(TorchFunctionMode):
    """Names each PyTorch call by its line and its turn there, which are the same when running and when tracing."""

    def __init__(self, caller: FrameType) -> None:
        super().__init__()
        self.caller = caller  # this frame and those outside it are no part of the network
        self.turns: Counter[Hashable] = Counter()

    def identify(self, function: Any) -> tuple[Hashable, str]:
        """A key for this call, and its source line. A network of PyTorch's own layers has none."""
        frame = sys._getframe(1)
        while not (found := is_users_file(frame.f_code.co_filename)) and frame.f_back and frame is not self.caller:
            frame = frame.f_back
        site = (frame.f_code.co_filename, frame.f_lineno) if found else None, _name(function)
        self.turns[site] += 1
        return (site, self.turns[site]), source_line(*site[0]) if site[0] else ""


class DryRun(_CallCounter):
    """Runs `network`, and keeps the answers and the blockers.

    `suspects` are calls that tracing judges better, if it gets that far: those with random or data-sized results.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__(sys._getframe(1))
        self.network = network
        self.answers: dict[Hashable, Answer] = {}
        self.blockers: list[Blocker] = []
        self.suspects: list[Blocker] = []
        self._varying: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()  # memory that depends on the inputs
        self._read: list[Tensor] = []  # by the current call, as numbers
        self._sizing: list[Tensor] = []  # by the current call, to find the size of its result

    def run(self, inputs: Sequence[Tensor]) -> None:
        self.caller, inputs = sys._getframe(), [x.clone() for x in inputs]
        self._mark_varying(inputs)
        with watching_operators(self._follow), self:
            self.network(*inputs)

    def kept_state(self) -> list[str]:
        """The buffers that the run left depending on its inputs."""
        return [name for name, buffer in self.network.named_buffers() if self._varies(buffer)]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        key, source = self.identify(function)
        name, self._read, self._sizing = _name(function), [], []
        result = function(*args, **kwargs or {})
        read, sizing = self._read, self._sizing
        if name in _MEMORY_READERS or (read and name != "__setitem__" and not _tensors(result)):
            if self._varies([args, kwargs]) and not any(is_diagnostic(frame) for frame, _ in self._user_frames()):
                self.blockers.append(
                    self._blame(blockers.BRANCH if isinstance(result, bool) else blockers.PYTHON_VALUE)
                )
            self.answers[key] = _returning(copy.deepcopy(result))
        elif self._varies(sizing):
            self.suspects.append(self._blame(blockers.DYNAMIC_SHAPE))
        elif name in _INDEXING and (masks := self._constant_masks(args)):
            self.answers[key] = _indexing_by_positions(masks)
        elif sizing and not self._varies([args, kwargs]):
            self.answers[key] = _returning(map_aggregate(result, _cloned))
        elif sizing and name == "repeat_interleave":
            axis = args[2] if len(args) > 2 else (kwargs or {}).get("dim") or 0
            size = result.shape[axis]
            self.answers[key] = lambda function, args, kwargs: function(*args, **kwargs | {"output_size": size})
        elif self._varies(read):
            self._mark_varying(result)
        elif read:
            self.answers[key] = _passing_numbers([args, kwargs or {}], read)
        if name == "__setitem__":  # `x[mask] = f(x[mask])` has a fixed shape after all
            self.suspects = [x for x in self.suspects if (x.source, x.problem) != (source, blockers.DYNAMIC_SHAPE)]
        return result

    def _follow(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Pass the dependence on the inputs through one operator, and note what it read."""
        operands = _tensors([args, kwargs])
        if draws_random_numbers(operator, args):
            self.suspects.append(self._blame(blockers.RANDOM))
            self._mark_varying(result)
        elif operator.overloadpacket not in _SHAPE_READERS and self._varies(operands):
            self._mark_varying(args[0] if result is None else result)
        if torch.Tag.data_dependent_output in operator.tags:
            self._read += operands
        elif operator is aten.index.Tensor:
            self._sizing += filter(_is_mask, args[1])
        elif torch.Tag.dynamic_output_shape in operator.tags and kwargs.get("output_size") is None:
            self._sizing += operands

    def _constant_masks(self, args: Any) -> dict[int, tuple[Tensor, ...]]:
        """The positions that each constant mask in an index selects. Filling with one value needs none."""
        if len(args) > 2 and not (isinstance(args[2], Tensor) and args[2].dim()):
            return {}
        masks = {at: part for at, part in enumerate(_parts(args[1])) if _is_mask(part) and not self._varies(part)}
        return {at: mask.nonzero(as_tuple=True) for at, mask in masks.items()}

    def _varies(self, tree: Any) -> bool:
        return any(x.untyped_storage() in self._varying for x in _tensors(tree) if x.layout == torch.strided)

    def _mark_varying(self, tree: Any) -> None:
        self._varying.update(x.untyped_storage() for x in _tensors(tree) if x.layout == torch.strided)

    def _frames(self) -> list[tuple[FrameType, int]]:
        """The calls from the network's `forward` down to here."""
        stack = traceback.walk_stack(sys._getframe())
        return list(itertools.takewhile(lambda entry: entry[0] is not self.caller, stack))[::-1]

    def _user_frames(self) -> list[tuple[FrameType, int]]:
        return [entry for entry in self._frames() if is_users_file(entry[0].f_code.co_filename)]

    def _blame(self, problem: str) -> Blocker:
        return locate(problem, self._frames(), self.network)


class Replay(_CallCounter):
    """While tracing: gives a dry run's answers, follows `.data`, and marks each operator with its source line."""

    def __init__(self, answers: dict[Hashable, Answer]) -> None:
        super().__init__(sys._getframe(1))
        self.answers = answers
        self._assigned: dict[int, tuple[Tensor, Tensor]] = {}  # holds the old tensor too, so that its id stays taken

    def current(self, tree: Any) -> Any:
        """Replace each tensor whose `.data` was assigned by what it was assigned."""
        return map_tensors(lambda x: self._assigned.get(id(x), (x, x))[1], tree) if self._assigned else tree

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        key, source = self.identify(function)
        if function == Tensor.data.__set__:  # type: ignore[attr-defined]
            self._assigned[id(args[0])] = args[0], self.current(args[1])
            return None
        args, kwargs = self.current((args, kwargs or {}))
        with torch.fx.traceback.annotate({"source": source}):
            if function == Tensor.data.__get__:  # type: ignore[attr-defined]
                return args[0].detach()  # the same values, but tracing can follow them
            return self.answers[key](function, args, kwargs) if key in self.answers else function(*args, **kwargs)


def draws_random_numbers(operator: Any, args: Sequence[Any]) -> bool:
    """Attention is tagged as random for its dropout, which is off at a rate of 0."""
    if torch.Tag.nondeterministic_seeded not in getattr(operator, "tags", ()):
        return False
    settings = {part.name: given for part, given in zip(operator_schema(operator).arguments, args, strict=False)}
    return bool(settings.get("dropout_p")) if "attention" in str(operator) else settings.get("train", True)


def _name(function: Any) -> str:
    return getattr(function, "__name__", "")


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool and index.dim() > 0


def _parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _cloned(x: Any) -> Any:
    return x.clone() if isinstance(x, Tensor) else x


def _returning(result: Any) -> Answer:
    return lambda *_: map_aggregate(result, _cloned) if _tensors(result) else result


def _indexing_by_positions(masks: dict[int, tuple[Tensor, ...]]) -> Answer:
    def answer(function: Any, args: Sequence[Any], _: Any) -> Any:
        index = tuple(part for at, given in enumerate(_parts(args[1])) for part in masks.get(at, (given,)))
        return function(args[0], index, *args[2:])

    return answer


def _passing_numbers(arguments: Any, read: list[Tensor]) -> Answer:
    """Pass numbers for those of the call's tensors that it read as numbers, as in `x[:n]` or `torch.zeros(n)`."""
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    numbers = [x.item() if any(x is tensor for tensor in read) else None for x in leaves]

    def answer(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        supply = iter(numbers)
        args, kwargs = map_aggregate((args, kwargs), lambda x: x if (number := next(supply)) is None else number)
        return function(*args, **kwargs)

    return answer
