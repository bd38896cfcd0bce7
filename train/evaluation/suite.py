"""Choosing the test that suits a network and a folder."""

import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError, require

from ...runtime.engine import Engine
from ..data import published
from ..data.photos import find_photos, read_photo
from .chart import score_chart
from .live import score_live2k, score_simulated_clips
from .protocols import Judge
from .raw import score_burstsr, score_simulated_bursts, score_synthetic_burst_val
from .scoreboard import REPORT_VERSION, Distance, Options

log = logging.getLogger(__name__)

MIN_SIDE, MAX_SIDE = 192, 1024

Track = Callable[[list[Path]], Iterable[Path]]


def evaluate(engine: Engine, folder: Path, options: Options, track: Track = iter) -> dict[str, Any]:
    """The report as plain data. `track` wraps the list of items, to show progress."""
    description = engine.description
    if description is None:
        raise BurstportError("Only mfsr-gan, mca-ssm and lpenet can be scored. Check others with `burstport verify`.")
    raw, clips = description.capture == "raw-burst", published.find_live2k(folder)
    synthetic, real = published.find_synthetic_burst_val(folder), published.find_burstsr(folder, "val")
    if clips if raw else synthetic or real:
        wanted = "lpenet" if raw else "mca-ssm"
        raise BurstportError(f"{folder} is a data set for {wanted}, not {description.model}. Give a folder of photos.")
    found = clips or synthetic or real or find_photos(published.find_zurich(folder, "test") or folder)
    judge = Judge(options.quick, _open_lpips() if options.lpips and not options.quick else None)
    items = track(found[: options.limit])
    if clips or synthetic or real:
        score = score_live2k if clips else score_synthetic_burst_val if synthetic else score_burstsr
        board = score(engine, items, judge)
    else:
        board = (score_simulated_bursts if raw else score_simulated_clips)(engine, _middles(items), judge, options)
    if not board.scores:
        raise BurstportError(f"{folder} holds no photo to score. Each side needs {MIN_SIDE} pixels.")
    report = {"format_version": REPORT_VERSION, "model": description.name} | board.report()
    if raw and not options.quick:
        try:
            report["mtf50"] = score_chart(engine, options)
        except BurstportError:
            log.warning("MTF50 is left out: the chart's edges cannot be found in the network's picture.")
    return report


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
