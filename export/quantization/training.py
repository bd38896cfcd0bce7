"""Quantization-aware training: the layers that export will run in int8 round their values as it will."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from burstport.models import Network
from burstport.scenes import Scene

from ..capture import capture
from ..eager import eval_mode
from ..graph import module_name
from ..lowerings import lower
from .capabilities import QuantCapabilities
from .choice import PLAIN_LAYERS, choose_int8
from .equalization import channel_peaks, input_gains, reads_floats
from .keep_fp32 import tag_protected
from .observers import Inputs
from .ranges import MIN_SCALE, QParams, best_range, channel_scales, histogram
from .region import find_region


@dataclass(frozen=True)
class _Role:
    """Where a layer stands in the exported graph."""

    reads_floats: bool  # so export may equalize its input
    before_relu: bool  # so its result is quantized to the ReLU's range


class _FakeQuantize:
    """Rounds an activation to int8 and back. Gradients pass straight through, except where a value is clipped."""

    def __init__(self, samples: list[Tensor], gains: Tensor | float = 1.0) -> None:
        low, high = best_range([histogram(x * gains) for x in samples], symmetric=False)
        self.gains, self.qparams = gains, QParams.starting_at(low, max((high - low) / 255, MIN_SCALE))

    def __call__(self, x: Tensor) -> Tensor:
        scale, zero_point = self.qparams.scale, self.qparams.zero_point
        rounded = torch.fake_quantize_per_tensor_affine(x.float() * self.gains, scale, zero_point, -128, 127)
        return (rounded / self.gains).to(x.dtype)


def _fake_quantize_weight(weight: Tensor) -> Tensor:
    scales = channel_scales(weight.detach(), 127)
    zero_points = torch.zeros_like(scales, dtype=torch.int32)
    return torch.fake_quantize_per_channel_affine(weight, scales, zero_points, 0, -127, 127)


@contextmanager
def fake_quantize(network: Network, batches: Sequence[Inputs]) -> Iterator[None]:
    """Make `network` simulate int8 inside this context, calibrated on `batches`. Its state_dict keeps its keys."""
    roles = _int8_layers(network)
    inputs, results = _record(network, roles, batches)
    with ExitStack() as hooks:
        for layer, role in roles.items():
            if inputs[layer]:
                _simulate(layer, role, inputs[layer], results[layer], hooks)
        del inputs, results
        yield


def _int8_layers(network: Network) -> dict[nn.Module, _Role]:
    roles: dict[nn.Module, _Role] = {}
    spare = copy.deepcopy(network).cpu().eval()
    for entry, own in zip(spare.entry_points().values(), network.entry_points().values(), strict=True):
        program = capture(entry.module, entry.make_inputs(Scene()))
        lower(program, PLAIN_LAYERS)
        tag_protected(program)
        chosen = choose_int8(program, "int8", QuantCapabilities())
        region = find_region(program, {layer for layer in chosen if chosen[layer] == "int8"}, QuantCapabilities())
        for node in region.layers:
            if isinstance(layer := own.module.get_submodule(module_name(node)), nn.Conv2d | nn.Linear):
                roles[layer] = _Role(reads_floats(node, region), node not in region.writes)
    return roles


def _record(
    network: Network, roles: dict[nn.Module, _Role], batches: Sequence[Inputs]
) -> tuple[dict[nn.Module, list[Tensor]], dict[nn.Module, list[Tensor]]]:
    inputs, results = ({layer: list[Tensor]() for layer in roles} for _ in range(2))

    def keep(layer: nn.Module, args: tuple[Tensor, ...], result: Tensor) -> None:
        inputs[layer].append(args[0].float())
        results[layer].append(result.float().relu() if roles[layer].before_relu else result.float())

    with ExitStack() as hooks, eval_mode(network), torch.no_grad():
        for layer in roles:
            hooks.enter_context(layer.register_forward_hook(keep))
        for batch in batches:
            network(*batch)
    return inputs, results


def _simulate(layer: nn.Module, role: _Role, inputs: list[Tensor], results: list[Tensor], hooks: ExitStack) -> None:
    weight = layer.get_parameter("weight")
    gains = input_gains(list(map(channel_peaks, inputs)), weight.detach()) if role.reads_floats else None
    gain = 1.0 if gains is None else gains
    round_input, round_result = _FakeQuantize(inputs, gain), _FakeQuantize(results)

    def before(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        vars(layer)["weight"] = _fake_quantize_weight(weight / gain) * gain  # hides the parameter for this one call
        return round_input(args[0])

    def after(_: nn.Module, args: tuple[Tensor, ...], result: Tensor | None) -> Tensor | None:
        vars(layer).pop("weight", None)
        return None if result is None else round_result(result)

    hooks.enter_context(layer.register_forward_pre_hook(before))
    hooks.enter_context(layer.register_forward_hook(after, always_call=True))
