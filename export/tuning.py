"""Trying lowerings, tile sizes and thread counts on a device, one at a time, and keeping the fastest that is right."""

import copy
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from burstport.bundle import Bundle, Trial, Tuning, write_manifest
from burstport.errors import BurstportError
from burstport.models import Network
from burstport.signature import Signature

from ..runtime import bench, verify
from ..runtime.devices import Device, Host
from ..runtime.results import Benchmark, Verification, save_result, without_paths
from .bounds import mark_reach
from .capture import capture
from .cuda_packages import substituted
from .destination import whole_bundle
from .eager import eval_mode
from .examples import ExampleInputs
from .exporter import export
from .golden import SCENES, TRACED
from .lowerings import lower
from .quantization.calibration import Calibration
from .request import check_request
from .subject import describe
from .targets import Target
from .tile_size import with_tile

MIN_GAIN = 0.03  # a smaller gain is noise, and the plainer setting stays
TILE_FACTORS = (0.6, 0.8, 1.25, 1.6)
THREAD_COUNTS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Candidate:
    """A bundle that passed `verify`, and its benchmark."""

    bundle: Bundle
    parity: Verification
    speed: Benchmark

    @property
    def cost(self) -> float:
        return self.speed.ms_per_megapixel or self.speed.entry_points["forward"].median_ms

    @property
    def tile(self) -> int | None:
        description = self.bundle.manifest.description
        return description.tile if description and not description.wiring else None


@dataclass
class Tuner:
    """Exports, verifies and times one setting after another, and remembers the fastest as `best`."""

    make: Callable[[Path, dict[str, str], int | None], Bundle]
    device: Device
    folder: Path
    say: Callable[[str], object]
    trials: list[Trial] = field(default_factory=list)

    def start(self, options: dict[str, str]) -> None:
        self.say("Trying the defaults")
        self.best = self._measure(self.make(self.folder / "defaults", options, None), None)

    def try_export(self, options: dict[str, str], tile: int | None) -> None:
        self.say(f"Trying {', '.join(map('='.join, options.items()))}" + (f", tile {tile}" if tile else ""))
        try:
            bundle = self.make(self.folder / str(len(self.trials)), options, tile)
            self._keep_if_faster(self._measure(bundle, None))
        except BurstportError as error:
            self.trials.append(Trial(options, tile, None, None, None, without_paths(str(error), self.folder)))

    def try_threads(self, threads: int) -> None:
        self.say(f"Trying {threads} threads")
        self._keep_if_faster(self._measure(self.best.bundle, threads))

    def _measure(self, bundle: Bundle, threads: int | None) -> Candidate:
        parity = verify(bundle, device=self.device, threads=threads, save=False)
        if not parity.passed:
            raise BurstportError(f"It fails parity: {parity.problems[0]}")
        found = Candidate(bundle, parity, bench(bundle, device=self.device, threads=threads, profile=False, save=False))
        times = found.speed.entry_points["forward"].median_ms, found.speed.ms_per_megapixel
        self.trials.append(Trial(bundle.manifest.options, found.tile, found.speed.threads, *times, None))
        return found

    def _keep_if_faster(self, candidate: Candidate) -> None:
        if candidate.cost < (1 - MIN_GAIN) * self.best.cost:
            self.best = candidate


def tune(
    module: nn.Module,
    example_inputs: ExampleInputs | None,
    out: str | Path,
    target: str = "executorch",
    precision: str | None = None,
    *,
    signature: Signature | None = None,
    device: Device | None = None,
    tiles: Sequence[int] | None = None,
    threads: Sequence[int] | None = None,
    calibration: Calibration | None = None,
    overwrite: bool = False,
    say: Callable[[str], object] = lambda _: None,
    **options: Any,
) -> Bundle:
    """Like `export`, but with the fastest settings on `device`. The manifest's `tuning` lists every trial.

    `tiles` and `threads` replace the candidates, and an option that is given is not varied.
    """
    out, calibrated = Path(out), calibration is not None
    request = check_request(out, target, precision, overwrite=overwrite, options=options, calibrated=calibrated)
    tiles = _tile_sizes(module, example_inputs, tiles)

    def make(folder: Path, chosen: dict[str, Any], tile: int | None) -> Bundle:
        sized = _resized(module, tile) if tile else module
        inputs = None if tile else example_inputs
        return export(sized, inputs, folder, target, precision, signature=signature, calibration=calibration, **chosen)

    with tempfile.TemporaryDirectory() as scratch:
        tuner = Tuner(make, device or Host(), Path(scratch), say)
        tuner.start(request.options)
        for name, choice in _other_forms(module, example_inputs, request.target, fixed=options):
            tuner.try_export(tuner.best.bundle.manifest.options | {name: choice}, tuner.best.tile)
        for tile in [tile for tile in tiles if tile != tuner.best.tile]:
            tuner.try_export(tuner.best.bundle.manifest.options, tile)
        if usual := tuner.best.speed.threads:
            for count in sorted(set(threads or (n for n in THREAD_COUNTS if n <= 2 * usual)) - {usual}):
                tuner.try_threads(count)
        return _keep(tuner, out, overwrite)


def _keep(tuner: Tuner, out: Path, overwrite: bool) -> Bundle:
    bundle, speed = tuner.best.bundle, tuner.best.speed
    tuning = Tuning(speed.machine.chip, speed.evidence, speed.threads, tuner.trials)
    manifest = replace(bundle.manifest, tuning=tuning)
    with whole_bundle(out, overwrite=overwrite) as folder:
        shutil.copytree(bundle.folder, folder, dirs_exist_ok=True)
        write_manifest(folder, manifest)
        save_result(Bundle(folder, manifest), tuner.best.parity)
        save_result(Bundle(folder, manifest), speed)
    return Bundle(out, manifest)


def _resized(module: nn.Module, tile: int) -> Network:
    assert isinstance(module, Network)
    network = copy.deepcopy(module)
    with_tile(network, tile)
    return network


def _tile_sizes(module: nn.Module, example_inputs: object, asked: Sequence[int] | None) -> list[int]:
    if not isinstance(module, Network) or example_inputs is not None:
        if asked:
            raise BurstportError("Tiles are for the built-in networks. Yours is exported at its example inputs' size.")
        return []
    if asked is not None:
        return [_resized(module, tile).description.tile for tile in asked]
    usual = module.description
    sizes = {round(usual.tile * factor / usual.multiple) * usual.multiple for factor in TILE_FACTORS}
    return sorted(size for size in sizes if size >= 2 * usual.halo + usual.multiple)


def _other_forms(module: nn.Module, inputs: Any, target: Target, fixed: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each (option, choice) that gives this network a graph that no earlier choice of that option gives."""
    with eval_mode(module), substituted(module):
        entry = describe(module, inputs).entry_points["forward"]
        captured = capture(entry.module, entry.make_inputs(SCENES[TRACED]))
    mark_reach(captured)
    for name in sorted(target.forms.keys() - fixed.keys()):
        seen: list[dict[str, int]] = []
        for choice, rules in target.forms[name].items():
            used = lower(copy.deepcopy(captured), rules)
            if seen and used not in seen:
                yield name, choice
            seen.append(used)
