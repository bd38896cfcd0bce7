"""Choosing the test that suits a network and a folder."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from burstport.description import Description
from burstport.errors import BurstportError, require

from ...runtime.engine import Engine, LoadedBundle
from ...runtime.results import save_evaluation
from ..data import published
from ..data.photos import find_photos, read_photo
from .artefacts import score_grid, score_lamp_halo
from .chart import score_chart
from .float_network import float_network
from .live import score_live2k, score_simulated_clips
from .live_captures import find_captures, score_captures
from .pictures import Track, score_pictures
from .protocols import Judge
from .raw import score_burstsr, score_simulated_bursts, score_synthetic_burst_val
from .scoreboard import NETWORK, REPORT_VERSION, Distance, Options, Scoreboard

log = logging.getLogger(__name__)

MIN_SIDE, MAX_SIDE = 192, 1024

Report = dict[str, Any]


@dataclass(frozen=True)
class Suite:
    """The tests for one kind of capture."""

    model: str  # which the published sets are for
    on_photos: Callable[[Engine, Iterable[np.ndarray], Judge, Options], Scoreboard]
    # How to find a published set's items in a folder, and how to score them.
    data_sets: dict[Callable[[Path], list[Path]], Callable[[Engine, Iterable[Path], Judge], Scoreboard]]
    charts: dict[str, Callable[[Engine, Options], dict[str, float]]] = field(default_factory=dict)
    # How to find a user's own captures in a folder, and how to report on them with no truth.
    own: tuple[Callable[[Path], list[Path]], Callable[[Engine, Iterable[Path], Judge], Report]] | None = None


SUITES = {
    "raw-burst": Suite(
        "mca-ssm",
        score_simulated_bursts,
        {
            published.find_synthetic_burst_val: score_synthetic_burst_val,
            partial(published.find_burstsr, split="val"): score_burstsr,
        },
        {"mtf50": score_chart, "grid": score_grid, "lamp_halo": score_lamp_halo},
    ),
    "live-photo": Suite(
        "lpenet", score_simulated_clips, {published.find_live2k: score_live2k}, own=(find_captures, score_captures)
    ),
}


def evaluate(engine: Engine, folder: Path, options: Options, track: Track = iter) -> Report:
    """The report as plain data. `track` wraps the list of items, to show progress. A bundle keeps a copy."""
    description = engine.description
    if description is None:
        raise BurstportError(
            "Only a network that makes a picture from pictures can be scored (docs/own-pictures.md). "
            "Check others with `burstport verify`."
        )
    score = _score_capture if description.capture in SUITES else _score_own
    report: Report = {"format_version": REPORT_VERSION, "model": description.name}
    report |= score(engine, description, folder, options, lambda items: track(items[: options.limit]))
    if isinstance(engine, LoadedBundle):
        report["evidence"] = engine.runner("forward").evidence
        if warning := save_evaluation(engine.bundle, report):
            log.warning("%s", warning)
    return report


def _score_own(engine: Engine, description: Description, folder: Path, options: Options, track: Track) -> Report:
    assert isinstance(engine, LoadedBundle)
    engines = {NETWORK: engine} | float_network(engine)
    return score_pictures(engines, description, engine.bundle.sizes, folder, _judge(options), track).report()


def _score_capture(engine: Engine, description: Description, folder: Path, options: Options, track: Track) -> Report:
    suite = SUITES[description.capture]
    for other in SUITES.values():
        if other is not suite and any(find(folder) for find in other.data_sets):
            raise BurstportError(
                f"{folder} is a data set for {other.model}, not {description.model}. Give a folder of photos."
            )
    if suite.own and (found := suite.own[0](folder)):
        if description.registered:
            return suite.own[1](engine, track(found), _judge(options))
        log.warning("%s cannot be scored on real captures, so their covers serve as ordinary photos.", description.name)
    score = None
    for find, score_set in suite.data_sets.items():
        if found := find(folder):
            score = score_set
            break
    else:
        found = find_photos(published.find_zurich(folder, "test") or folder)
    judge, items = _judge(options), track(found)
    board = score(engine, items, judge) if score else suite.on_photos(engine, _middles(items), judge, options)
    if not board.scores:
        raise BurstportError(f"{folder} holds no photo to score. Each side needs {MIN_SIDE} pixels.")

    report = board.report()
    for name, measure in () if options.quick else suite.charts.items():
        try:
            report[name] = measure(engine, options)
        except BurstportError as error:
            log.warning("%s is left out, since the network's picture of its chart cannot be measured. %s", name, error)
    return report


def _judge(options: Options) -> Judge:
    return Judge(options.quick, _open_lpips() if options.lpips and not options.quick else None)


def _middles(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        photo = read_photo(path)
        if min(photo.shape[:2]) < MIN_SIDE:
            log.warning("%s is under %d pixels on a side. It is left out.", path, MIN_SIDE)
            continue
        top, left = (max(0, side - MAX_SIDE) // 2 for side in photo.shape[:2])
        yield np.ascontiguousarray(photo[top : top + MAX_SIDE, left : left + MAX_SIDE])


def _open_lpips() -> Distance | None:
    try:
        require("train", "torch", "torchvision")
        import torch

        from ..perceptual import Lpips, fetch_vgg

        device = "cuda" if torch.cuda.is_available() else "cpu"
        lpips = Lpips(fetch_vgg()).to(device)
    except BurstportError as error:
        log.warning("LPIPS is left out. %s", error)
        return None

    @torch.inference_mode()
    def distance(a: np.ndarray, b: np.ndarray) -> float:
        return lpips(*(torch.from_numpy(x).to(device, torch.float32).permute(2, 0, 1)[None] for x in (a, b))).item()

    return distance
