"""Choosing the test that suits a network and a folder."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError, require

from ...runtime.engine import Engine
from ..data.photos import find_photos, read_photo
from .chart import score_chart
from .protocols import Judge
from .raw import score_simulated_bursts
from .scoreboard import REPORT_VERSION, Distance, Options

log = logging.getLogger(__name__)

SMALLEST_SIDE, LARGEST_SIDE = 192, 1024

Track = Callable[[list[Path]], Iterable[Path]]


def evaluate(engine: Engine, folder: Path, options: Options, track: Track = iter) -> dict[str, Any]:
    """The report as plain data. `track` wraps the list of items, to show progress."""
    description = engine.description
    if description is None:
        raise BurstportError("Only mfsr-gan, mca-ssm and lpenet can be scored. Check others with `burstport verify`.")
    paths = find_photos(folder)[: options.limit]
    judge = Judge(options.quick, _open_lpips() if options.lpips and not options.quick else None)
    board = score_simulated_bursts(engine, _middles(track(paths)), judge, options)
    if not board.scores:
        raise BurstportError(f"{folder} holds no photo to score. Each side needs {SMALLEST_SIDE} pixels.")
    report = {"format_version": REPORT_VERSION, "model": description.name} | board.report()
    if description.capture == "raw-burst" and not options.quick:
        report["mtf50"] = score_chart(engine, options)
    return report


def _middles(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        photo = read_photo(path)
        if min(photo.shape[:2]) < SMALLEST_SIDE:
            log.warning("%s is under %d pixels on a side. It is left out.", path, SMALLEST_SIDE)
            continue
        top, left = (max(0, side - LARGEST_SIDE) // 2 for side in photo.shape[:2])
        yield np.ascontiguousarray(photo[top : top + LARGEST_SIDE, left : left + LARGEST_SIDE])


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
