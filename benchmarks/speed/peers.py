"""Other runtimes for phones' CPUs, each through its own converter, in fp32. Install them: pip install ncnn pnnx."""

import contextlib
import importlib
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


@dataclass(frozen=True)
class Peer:
    packages: tuple[str, ...]
    suffix: str
    convert: Callable[[nn.Module, tuple[Tensor, ...], Path], None]
    load: Callable[[Path, int], Runner]


class _Parent(nn.Module):
    """pnnx recognizes a layer such as `DeformConv2d` only as a child."""

    def __init__(self, child: nn.Module) -> None:
        super().__init__()
        self.child = child

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.child(*inputs)


def _convert_for_ncnn(module: nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    traced = path.with_suffix(".pt")
    torch.jit.trace(_Parent(module), inputs, check_trace=False).save(traced)
    shapes = ",".join(str(list(x.shape)).replace(" ", "") for x in inputs)
    files = [f"ncnnparam={path.name}", f"ncnnbin={path.with_suffix('.bin').name}"]
    program = importlib.import_module("pnnx").EXEC_PATH
    command = [program, traced.name, f"inputshape={shapes}", "fp16=0", *files]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)


def _load_in_ncnn(path: Path, threads: int) -> Runner:
    ncnn = importlib.import_module("ncnn")
    network = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(network.opt, f"use_{option}", False)
    network.opt.num_threads = threads
    if network.load_param(str(path)) or network.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("ncnn lacks one of the network's layers")

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """ncnn's tensors have no batch axis."""
        with network.create_extractor() as extractor:
            for at, array in enumerate(inputs):
                extractor.input(f"in{at}", ncnn.Mat(array[0] if len(array) == 1 else array).clone())
            return [np.array(extractor.extract("out0")[1])]

    return run


def _convert_for_litert(module: nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    with contextlib.redirect_stdout(None):
        importlib.import_module("litert_torch").convert(module, inputs).export(str(path))


def _load_in_litert(path: Path, threads: int) -> Runner:
    """The interpreter hands what it can to XNNPACK by default."""
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(str(path), num_threads=threads)
    signature = interpreter.get_signature_runner()
    return lambda inputs: [signature(**{f"args_{at}": array for at, array in enumerate(inputs)})["output_0"]]


PEERS = {
    "ncnn": Peer(("ncnn", "pnnx"), ".param", _convert_for_ncnn, _load_in_ncnn),
    "LiteRT": Peer(("litert_torch", "ai_edge_litert"), ".tflite", _convert_for_litert, _load_in_litert),
}
