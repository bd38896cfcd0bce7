"""A target is data: its limits, the lowerings that it wants, and its converter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch.fx import GraphModule

from burstport.bundle import TensorSpec, UndelegatedOp

from ..lowerings import Lowering
from ..quantization.capabilities import QuantCapabilities


@dataclass(frozen=True)
class ConversionJob:
    """One lowered entry point, and the file to write."""

    program: GraphModule
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    precision: str
    options: dict[str, str]  # the target's own, with its defaults filled in
    path: Path


@dataclass(frozen=True)
class Converted:
    """What a converter reports of its artifact."""

    nodes: dict[str, str]  # the PyTorch module behind each node
    delegate_calls: int | None = None
    outside_delegate: list[UndelegatedOp] = field(default_factory=list)
    arena_bytes: int | None = None
    undelegated_layers: frozenset[str] = frozenset()  # the learned layers in `outside_delegate`, by `layer` tag


@dataclass(frozen=True)
class Target:
    name: str
    extra: str  # the pip extra that installs it
    packages: tuple[str, ...]  # importable names; the manifest records their versions
    suffix: str
    precisions: tuple[str, ...]  # the default first
    lowerings: Sequence[Lowering]
    convert: Callable[[ConversionJob], Converted]
    options: dict[str, tuple[str, ...]] = field(default_factory=dict)  # what a user may choose, the default first
    capabilities: QuantCapabilities = field(default_factory=QuantCapabilities)
    check: Callable[[str, dict[str, str]], None] = lambda precision, options: None  # refuses what cannot work
    tools: Callable[[], dict[str, str]] = dict  # for the manifest: versions of compilers that are not in `packages`
    # Options that choose between forms of one operator: each choice's lowerings go ahead of the rest.
    forms: dict[str, dict[str, Sequence[Lowering]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.options.update({name: tuple(choices) for name, choices in self.forms.items()})

    def lowerings_for(self, options: dict[str, str]) -> list[Lowering]:
        """The lowerings to apply, in order, given the user's choice of forms in `options`."""
        chosen = (choices[options.get(name, next(iter(choices)))] for name, choices in self.forms.items())
        return [rule for rules in (*chosen, self.lowerings) for rule in rules]
