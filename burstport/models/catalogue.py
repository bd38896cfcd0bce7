"""Networks by name, and their weight files."""

import importlib
import json
import pickle
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from burstport.errors import BurstportError
from burstport.files import whole_file
from burstport.model_names import MODELS, is_built_in
from burstport.models.network import Network

PRESETS = ("mobile", "paper", "tiny")
WEIGHTS_VERSION = 2
SHIPPED = Path(__file__).with_name("weights")


def build_model(name: str, seed: int = 0, like: Path | None = None) -> Network:
    """A network such as "mca-ssm:paper", with seeded, untrained weights, in the shape of the checkpoint `like`."""
    return _build(name, seed, like, *(_read_weights(like) if like else ({}, {})))


def load_model(name: str | Path, weights: str | Path | None = None) -> Network:
    """A network ready for inference, by name or from a checkpoint that `burstport train` wrote.

    Without `weights`, `mobile` has the shipped weights; `paper` and `tiny` are untrained.
    """
    if not is_built_in(name) and Path(name).is_file():
        if weights is not None:
            raise BurstportError(f"{name} already holds weights. Give a model's name with {weights}, or {name} alone.")
        weights, name = name, _read_weights(Path(name))[1].get("model", "")
        if not name:
            raise BurstportError(f"{weights} does not say which model it is for. Name the model, with --weights.")
    model, preset = _parse_name(str(name))
    if weights is None and preset != "mobile":
        network = build_model(str(name))
        _switch_branches_on(network)
        return network.eval()
    path = SHIPPED / f"{model}.safetensors" if weights is None else Path(weights)
    state, header = _read_weights(path)
    network = _build(str(name), 0, path, state, header)
    _load_into(network, path, state)
    return network.eval()


def save_weights(network: Network, path: Path, state: Mapping[str, Tensor] | None = None) -> None:
    """Write the network's weights, or `state` for it, as a checkpoint that `load_model` opens."""
    tensors = {key: value.detach().cpu().contiguous() for key, value in (state or network.state_dict()).items()}
    shape = asdict(network.shape) if network.shape else None
    # One key, because safetensors writes several in a random order and equal weights should be equal files.
    header = json.dumps({"format_version": WEIGHTS_VERSION, "model": network.description.name, "shape": shape})
    with whole_file(path) as scratch:
        save_file(tensors, scratch, {"burstport": header})
        scratch.chmod(0o644)


def _parse_name(name: str) -> tuple[str, str]:
    model, _, preset = name.strip().lower().partition(":")
    preset = preset or "mobile"
    if model not in MODELS:
        raise BurstportError(f"There is no model or file {name!r}. The models are {', '.join(MODELS)}.")
    if preset not in PRESETS:
        raise BurstportError(f"{model} has no preset {preset!r}. The presets are {', '.join(PRESETS)}.")
    return model, preset


def _build(name: str, seed: int, path: Path | None, state: dict[str, Tensor], header: dict) -> Network:
    """The untrained network, in the shape that the checkpoint at `path` has, if there is one."""
    model, preset = _parse_name(name)
    if header.get("model", f"{model}:{preset}") != f"{model}:{preset}":
        raise BurstportError(f"{path} holds weights for {header['model']}, not {model}:{preset}.")
    module = importlib.import_module(MODELS[model])
    try:
        named = msgspec.convert(header.get("shape"), module.Shape | None)
    except ValueError as error:
        raise BurstportError(f"{path} has a damaged header: its shape is not one that {model} can have.") from error
    # Format 1 and a bare state_dict name no shape, so the tensors' names tell.
    for shape in [named] if named or not state else [module.FIRST_SHAPES.get(preset), None]:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = module.build(preset, shape)
        if shape is None or network.state_dict().keys() == state.keys():
            break
    return network


def _switch_branches_on(network: Network) -> None:
    """Training starts some layers at zero. Left so, they would hide all before them from a check of parity."""
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        if parameter.dim() > 1 and not parameter.any():
            parameter.data.normal_(std=0.5 / parameter[0].numel() ** 0.5, generator=generator)


def _read_weights(path: Path) -> tuple[dict[str, Tensor], dict]:
    if not path.is_file():
        raise BurstportError(f"There is no weights file {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {}).get("burstport", "{}"))
                state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 - not a dict
        else:
            state, header = torch.load(path, map_location="cpu", weights_only=True), {}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, ValueError, LookupError, EOFError) as error:
        raise BurstportError(
            f"{path} is damaged, or holds more than tensors. Give a .safetensors file or a bare state_dict."
        ) from error
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise BurstportError(f"{path} is not a bare state_dict. Save the network's state_dict() alone.")
    if not isinstance(header, dict) or not isinstance(header.get("format_version", 0), int):
        raise BurstportError(f"{path} has a damaged header. Use another copy of the checkpoint.")
    if header.get("format_version", 0) > WEIGHTS_VERSION:
        raise BurstportError(f"{path} was written by a newer Burstport. Upgrade to open it.")
    return dict(state), header


def _load_into(network: Network, path: Path, state: dict[str, Tensor]) -> None:
    name = network.description.name
    state, expected = network.adopt_names(state), network.state_dict()
    misfits = sorted(state.keys() ^ expected.keys()) or [
        key for key in state if state[key].shape != expected[key].shape
    ]
    if misfits:
        raise BurstportError(f"{path} does not fit {name}: {len(misfits)} tensors differ, such as {misfits[0]}.")
    broken = [key for key, value in state.items() if not value.isfinite().all()]
    if broken:
        raise BurstportError(f"{path} holds NaN or infinite values in {broken[0]}. Use an earlier checkpoint.")
    network.load_state_dict(state)
    network.trained = True
