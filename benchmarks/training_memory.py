"""What a recipe's step asks of a GPU, counted on PyTorch's meta device, where nothing is computed.

python -m benchmarks.training_memory
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from burstport.models import build_model
from burstport.torch_internals import watching_operators
from burstport.train.recipes import DEFAULTS


class Footprint(NamedTuple):
    saved_bytes: int  # activations that the backward pass needs, in fp32
    kernels: int  # operator calls, forward and backward, that compute something
    views: int  # those that only reinterpret a tensor


def measure_step(name: str) -> Footprint:
    """Of the network alone, at its recipe's batch and patch."""
    network, recipe = build_model(name), DEFAULTS[name].recipe
    network.description = replace(network.description, tile=recipe.patch)
    inputs = [torch.empty(recipe.batch, *x.shape[1:], device="meta") for x in network.example_inputs()]
    saved, calls = {}, [0, 0]

    def keep(x: Tensor) -> Tensor:
        storage = x.untyped_storage()
        saved[id(storage)] = storage
        return x

    def count(operator: Any, *_: object) -> None:
        calls[operator.is_view] += 1

    network.to("meta")
    with watching_operators(count), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        network(*inputs).sum().backward()
    return Footprint(sum(storage.nbytes() for storage in saved.values()), *calls)


if __name__ == "__main__":
    for name in (name for name in DEFAULTS if not name.endswith(":tiny")):
        step = measure_step(name)
        print(f"| `{name}` | {step.saved_bytes / 1e9:.2f} | {step.kernels:,} | {step.views:,} |")
