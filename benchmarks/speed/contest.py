"""One case: exporting it for each contender, checking their outputs, and measuring them."""

import importlib.util
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from burstport.bundle import Bundle
from burstport.errors import describe_error
from burstport.export import export
from burstport.export.conversion import converter_settings
from burstport.export.eager import run
from burstport.models import load_model
from burstport.runtime.devices import Artifact, Host, Plan, run_artifact
from burstport.runtime.runners import find_runner

from .cases import INT8, workload
from .instructions import count_instructions
from .peers import PEERS
from .stock import stock_export
from .tables import Row
from .timing import medians

SUFFIXES = {"executorch": ".pte", "onnx": ".onnx", "litert": ".tflite", "coreai": ".aimodel"}
MAX_ERROR, MAX_INT8_ERROR = 1e-4, 0.03  # a contender that computes something else is no contender


class Contest:
    """Exports go in `folder`, unless they are there already. An int8 case meets stock export in fp32."""

    def __init__(self, case: str, target: str, folder: Path) -> None:
        self.case, self.target, self.folder = case, target, folder
        self.network = case.removesuffix(INT8)
        module, self.inputs = workload(self.network)
        self.module, self.arrays = module.eval(), [x.numpy() for x in self.inputs]

    @cached_property
    def expected(self) -> np.ndarray:
        return run(self.module, self.inputs)[0]

    @cached_property
    def artifacts(self) -> dict[str, Path]:
        """Without stock export's, if its converter fails, or its runtime cannot load it or gets it wrong."""
        ours, stock = self._path(self.case, self.target), self._path(self.network, self.target + SUFFIXES[self.target])
        if not ours.exists() and self.case != self.network:
            export(load_model(self.network), None, ours, self.target, "int8")
        elif not ours.exists():
            export(self.module, self.inputs, ours, self.target, "fp32")
        paths = {"ours": Bundle.open(ours).artifacts["forward"]}
        try:
            if not stock.exists():
                with converter_settings():
                    stock_export(self.module, self.inputs, self.target, stock)
            self._check("stock", find_runner(self.target)(stock, 1)(self.arrays)[0])
        except Exception as error:
            print(f"Stock export fails on {self.case}: {describe_error(error)}", file=sys.stderr)
            return paths
        return {"stock": stock} | paths

    def peer_artifacts(self, names: Sequence[str]) -> dict[str, Path | None]:
        """None for a peer whose converter fails. One that is not installed is left out."""
        paths: dict[str, Path | None] = {}
        for name in names if self.target == "executorch" else ():
            peer = PEERS[name]
            path, failure = (self._path(self.network, name + suffix) for suffix in (peer.suffix, ".failed"))
            if not all(map(importlib.util.find_spec, peer.packages)):
                print(f"{name} needs {' and '.join(peer.packages)}, so it is left out.", file=sys.stderr)
                continue
            if not path.exists() and not failure.exists():
                try:
                    with converter_settings():
                        peer.convert(self.module, self.inputs, path)
                except Exception as error:
                    failure.write_text(describe_error(error))
            paths[name] = None if failure.exists() else path
        return paths

    def time(self, row: Row, threads: int, peers: Sequence[str]) -> None:
        contenders: dict[str, Callable[[], object]] = {}
        for maker, path in self.artifacts.items():
            runner = find_runner(self.target)(path, threads)
            self._check(maker, runner(self.arrays)[0])
            contenders[maker] = partial(runner, self.arrays)
            fresh = run_artifact(
                Host(), Artifact(self.target, path), [self.arrays], Plan(iterations=1, threads=threads)
            )
            row.megabytes[maker] = fresh.reply.peak_memory_bytes / 1e6
        for name, converted in self.peer_artifacts(peers).items():
            row.ms[name] = None
            if converted and self._peer_is_right(name, converted):
                contenders[name] = partial(PEERS[name].load(converted, threads), self.arrays)
        row.ms |= medians(contenders)

    def count(self, row: Row, *, quick: bool) -> None:
        for maker, path in self.artifacts.items():
            row.instructions[maker], outputs = count_instructions(path, self.arrays, quick=quick)
            if not quick:
                self._check(maker, outputs[0])

    def _peer_is_right(self, name: str, path: Path) -> bool:
        """Try it in a copy of this process, since ncnn can crash on a graph that its converter got wrong."""
        trial = multiprocessing.get_context("fork").Process(
            target=lambda: self._check(name, PEERS[name].load(path, 1)(self.arrays)[0])
        )
        trial.start()
        trial.join()
        return trial.exitcode == 0

    def _check(self, maker: str, output: np.ndarray) -> None:
        limit = MAX_INT8_ERROR if maker == "ours" and self.case != self.network else MAX_ERROR
        error = np.linalg.norm(output.reshape(self.expected.shape) - self.expected) / np.linalg.norm(self.expected)
        if not error <= limit:
            raise ValueError(f"{maker} differs from PyTorch by {error:.1e} on {self.case}")

    def _path(self, case: str, ending: str) -> Path:
        return self.folder / f"{case.replace(':', '-')}-{ending}"
