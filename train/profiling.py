"""Where the time of a training step goes."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity, profile

WARM_UP = 4

# Marked ranges. All that runs inside one counts towards its part.
PARTS = {
    "burstport::data": "data",
    "burstport::update": "optimizer",
    "burstport::scan": "selective scan",
    "burstport::deform": "deformable convolution",
}


def profile_steps(step: Callable[[], object], device: torch.device) -> dict[str, Any]:
    """Milliseconds a step, and shares by part and by operator, forward and backward together.

    On a GPU these are of the kernels' time. Under `torch.compile`, the network counts as the rest.
    """
    on_gpu = device.type == "cuda"
    # Warming up under the profiler too, because its records scatter the heap and fresh pages are slow.
    for _ in range(WARM_UP + 1):
        with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]) as profiler:
            step()
    events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CPU]
    # A backward node carries the sequence number of the forward operator that made it.
    origins = {event.sequence_nr: part for event in events if event.sequence_nr >= 0 and (part := _part(event, {}))}
    parts, operators = Counter[str](), Counter[str]()
    for event in events:
        time = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        parts[_part(event, origins) or "the rest"] += time
        operators[event.name] += time
    total = parts.total()
    return {
        "device": str(device),
        "milliseconds": total / 1000,
        "parts": {name: time / total for name, time in parts.most_common()},
        "operators": {name: time / total for name, time in operators.most_common(12)},
    }


def _part(event: FunctionEvent | None, origins: dict[int, str]) -> str | None:
    while event is not None:
        if event.name in PARTS:
            return PARTS[event.name]
        if event.name.startswith("autograd::engine"):
            return origins.get(event.sequence_nr)
        event = event.cpu_parent
    return None
