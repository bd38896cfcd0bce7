"""What each precision costs the picture and saves in time and bytes, beside the stock quantizer.

python -m benchmarks.quantization PHOTO_FOLDER [--models M ...] [--targets T ...] [--precisions P ...] [--keep DIR]
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from burstport.bundle import Bundle
from burstport.burst.simulate import simulate_burst
from burstport.description import Description
from burstport.export import export
from burstport.export.eager import run
from burstport.export.quantization.calibration import generated_samples
from burstport.live.simulation import simulate_clip
from burstport.machine import this_machine
from burstport.models import MODELS, Network, load_model
from burstport.runtime import load
from burstport.runtime.engine import Engine, Method
from burstport.runtime.live_pipeline import enhance_clip
from burstport.runtime.parity.cases import completed
from burstport.runtime.parity.gates import GATES, measure, shortfalls
from burstport.runtime.pipeline import pipeline_for
from burstport.runtime.raw_pipeline import merge_registered
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.train.data.photos import find_photos, read_photo
from burstport.train.evaluation.protocols import Judge
from burstport.train.evaluation.raw import MARGIN

from .speed.timing import medians

STOPS = 4
STOCK = "stock"
PRECISIONS = ["fp16", "int8-weights", "int8", STOCK]
HEADER = """\
| network | runtime | precision | loss, dB | tone-mapped | four stops under | ms | speed-up | weight bytes | gate |
|---|---|---|--:|--:|--:|--:|--:|--:|---|"""

Test = Callable[[Engine], dict[str, float]]


def make_test(description: Description, photo: np.ndarray, seed: int, stops: int) -> Test:
    """Simulate one capture. The function that this returns scores an engine on it, against the photo."""
    judge = Judge(quick=True)
    if pipeline_for(description).linear_light:
        burst = simulate_burst(
            photo, frames=description.frames, scale=description.scale, seed=seed, stops_under=stops, margin=MARGIN
        )
        registered = burst.registered()
        return lambda engine: judge.linear(merge_registered(engine, registered), burst.truth, burst.colour)
    clip = simulate_clip(photo * np.float32(2 ** (-stops / 2.2)), seed)
    return lambda engine: judge.display(enhance_clip(engine, clip.frames, clip.cover), clip.truth)


def score(engine: Engine, tests: list[tuple[Test, Test]]) -> np.ndarray:
    """Mean PSNR: linear, tone-mapped, and tone-mapped when underexposed. A Live Photo is tone-mapped already."""
    rows = []
    for normal, dark in ((normal(engine), dark(engine)) for normal, dark in tests):
        rows.append([normal["psnr"], *(scores.get("tone_mapped_psnr", scores["psnr"]) for scores in (normal, dark))])
    return np.mean(rows, axis=0)


@dataclass(frozen=True)
class StockEngine:
    """XNNPACKQuantizer's global default with per-channel weights, on our calibration scenes, simulated in PyTorch."""

    description: Description
    modules: dict[str, torch.nn.Module]
    fixed_size = True

    @classmethod
    def quantize(cls, network: Network) -> StockEngine:
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        modules = {}
        for name, entry in network.entry_points().items():
            samples = generated_samples(network.description, entry, with_truth=False)
            quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(True))
            prepared = prepare_pt2e(torch.export.export(entry.module, samples[0].inputs).module(), quantizer)
            for sample in samples:
                run(prepared, sample.inputs)
            modules[name] = convert_pt2e(prepared)
        return cls(network.description, modules)

    def __getitem__(self, entry_point: str) -> Method:
        return lambda *arrays: run(self.modules[entry_point], list(map(torch.tensor, arrays)))


def weight_bytes(artifact: Path) -> int:
    """Every constant that the file stores: weights, biases, scales and fixed filters."""
    if artifact.suffix == ".onnx":
        import onnx

        return sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(artifact).graph.initializer)
    from burstport.executorch_internals import deserialize_pte_binary

    file = deserialize_pte_binary(artifact.read_bytes())
    outside = sum(len(buffer.storage) for buffer in file.program.constant_buffer)
    return outside + sum(map(len, file.named_data.buffers if file.named_data else []))


def gate(engine: Engine, bundle: Bundle, precision: str) -> str:
    """As `verify` judges, on the bundle's golden inputs."""
    for name, entry in bundle.manifest.entry_points.items():
        for case in (completed(bundle, name, bundle.golden(name, case)) for case in entry.golden):
            for actual, expected, spec in zip(engine[name](*case.inputs), case.outputs, entry.outputs, strict=True):
                if shortfalls(measure(actual, expected, spec.kind), GATES[precision]):
                    return "FAILS"
    return "passes"


def print_rows(model: str, options: argparse.Namespace, folder: Path) -> None:
    network = load_model(model)
    tests = [
        (make_test(network.description, photo, seed, 0), make_test(network.description, photo, seed, STOPS))
        for seed, photo in enumerate(map(read_photo, find_photos(options.photos)[: options.limit]))
    ]
    exact = score(TorchEngine(network), tests)

    def losses(engine: Engine) -> str:
        return " | ".join(f"{loss:z.3f}" for loss in exact - score(engine, tests))

    for target in options.targets:
        bundles = {}
        for precision in ("fp32", *(name for name in options.precisions if name != STOCK)):
            out = folder / f"{network.description.model}-{target}-{precision}"
            bundles[precision] = Bundle.open(out) if out.exists() else export(network, None, out, target, precision)
        engines = {precision: load(bundle, threads=1) for precision, bundle in bundles.items()}
        inputs = bundles["fp32"].golden("forward", "other").inputs
        ms = medians({precision: partial(engine, *inputs) for precision, engine in engines.items()})
        sizes = {precision: sum(map(weight_bytes, bundle.artifacts.values())) for precision, bundle in bundles.items()}
        for precision, engine in engines.items():
            quality = " | ".join(f"({x:.2f})" for x in exact) if precision == "fp32" else losses(engine)
            size = (
                f"{sizes['fp32'] / 1e3:,.0f} kB" if precision == "fp32" else f"{sizes[precision] / sizes['fp32']:.0%}"
            )
            speed = f"{ms[precision]:.1f} | {ms['fp32'] / ms[precision]:.2f}×"
            verdict = gate(engine, bundles[precision], precision)
            print(f"| `{model}` | {target} | {precision} | {quality} | {speed} | {size} | {verdict} |", flush=True)
    if STOCK in options.precisions:
        stock = StockEngine.quantize(network)
        verdict = gate(stock, bundles["fp32"], "int8")
        print(f"| `{model}` | simulated | stock int8 | {losses(stock)} | | | | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photos that the networks were not trained on")
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="names or checkpoints")
    parser.add_argument("--targets", nargs="+", default=["executorch", "onnx"], choices=["executorch", "onnx"])
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--limit", type=int, help="the most photos to use")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the bundles, and reuse them")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{this_machine().chip}, one thread\n\n{HEADER}")
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models:
            print_rows(model, options, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
