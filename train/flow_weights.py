"""A user's own weights for MCA-SSM's flow network."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from burstport.errors import BurstportError
from burstport.models.spynet import SpyNet


def load_flow_weights(flow_network: SpyNet, path: Path) -> None:
    """Take the flow network of a Burstport checkpoint, or a SpyNet in BasicSR's layout."""
    try:
        safe = path.suffix.lower() == ".safetensors"
        state: Any = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("params", state)
        if any(key.startswith("basic_module.") for key in state):
            state = _from_basicsr(state, len(flow_network.levels))
        state = {key.removeprefix("flow_network."): value for key, value in state.items()}
        flow_network.min_contrast = torch.zeros(1) if "min_contrast" in state else None
        flow_network.load_state_dict({key: state[key] for key in flow_network.state_dict()})
    except (
        OSError,
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        LookupError,
        AttributeError,
        EOFError,
        ValueError,
    ) as error:
        raise BurstportError(
            f"{path} holds no SpyNet. Give an mca-ssm:paper checkpoint, or a state_dict in BasicSR's layout."
        ) from error


def _from_basicsr(state: dict[str, Tensor], levels: int) -> dict[str, Tensor]:
    """Keep the finest levels, and fold the ImageNet normalization of both pictures into each first layer."""
    matches = [re.fullmatch(r"basic_module\.(\d+)\.basic_module\.(\d+\.\w+)", key) for key in state]
    names = {(int(match[1]), match[2]): match[0] for match in matches if match}
    spare = max(level for level, _ in names) + 1 - levels
    renamed = {f"levels.{level - spare}.{rest}": state[key].float() for (level, rest), key in names.items()}
    mean = torch.tensor([0.485, 0.456, 0.406] * 2 + [0, 0])[:, None, None]
    deviation = torch.tensor([0.229, 0.224, 0.225] * 2 + [1, 1])[:, None, None]
    for level in range(levels):
        weight = renamed[f"levels.{level}.0.weight"] = renamed[f"levels.{level}.0.weight"] / deviation
        renamed[f"levels.{level}.0.bias"] = renamed[f"levels.{level}.0.bias"] - (weight * mean).sum((1, 2, 3))
    return renamed
