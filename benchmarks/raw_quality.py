"""What the host's steps cost a RAW network in quality: tiles against one pass, and estimated against true motion.

python -m benchmarks.raw_quality PHOTO... [--models mfsr-gan mca-ssm]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from burstport.burst.colour import CameraColour, develop, exposed
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst
from burstport.burst.selection import register_burst
from burstport.burst.simulate import SimulatedBurst, simulate_burst
from burstport.description import Description
from burstport.metrics import psnr
from burstport.models import load_model
from burstport.runtime.raw_pipeline import merge_registered
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.runtime.tiling import plan_tiles
from burstport.scenes import Scene


def register(simulated: SimulatedBurst) -> RegisteredBurst:
    return register_burst(map(Frame.from_planes, simulated.frames), len(simulated.frames))


def merge(engine: TorchEngine, burst: RegisteredBurst, tile: int) -> np.ndarray:
    engine.description = replace(engine.description, tile=tile)
    return merge_registered(engine, burst)


def seam_step(tiled: np.ndarray, whole: np.ndarray, colour: CameraColour, description: Description) -> float:
    """The largest step across any seam that one pass does not have, in 8-bit levels of the finished photo."""
    with_tiles, without = (develop(cv2.merge(list(merged)), colour, np.uint16) / 257 for merged in (tiled, whole))
    change, zoom = with_tiles - without, 2 * description.scale
    tiles = plan_tiles(change.shape[0] // zoom, change.shape[1] // zoom, description)
    seams = np.array(sorted({zoom * tile.rows.keep.start for tile in tiles} - {0}))
    return max(float(np.abs(side[seams] - side[seams - 1]).max()) for side in (change, change.swapaxes(0, 1)))


def measure_seams(engine: TorchEngine, picture: np.ndarray, stops_under: float) -> tuple[float, float]:
    """The worst step and the PSNR lost, over two tiles a side. The picture is mirrored to fill them."""
    description = engine.description
    cells = description.tile + 3 * description.multiple
    side = 2 * description.scale * cells
    picture = np.pad(picture, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]
    simulated = simulate_burst(picture, frames=description.frames, scale=description.scale, stops_under=stops_under)
    burst = register(simulated)
    whole, tiled = merge(engine, burst, cells), merge(engine, burst, description.tile)
    colour = exposed(
        CameraColour(simulated.colour.white_balance, simulated.colour.to_srgb), burst.views[0].frame.sample()
    )
    return seam_step(tiled, whole, colour, description), psnr(whole, simulated.truth) - psnr(tiled, simulated.truth)


def measure_registration(engine: TorchEngine, picture: np.ndarray, seed: int) -> tuple[float, float]:
    """The motion's RMS error in sensor pixels, and the PSNR lost against the true motion and noise."""
    description = engine.description
    crop = picture[:432, :432]
    simulated = simulate_burst(crop, frames=description.frames, scale=description.scale, seed=seed, margin=24)
    burst, cells = register(simulated), np.arange(simulated.frames.shape[-1])
    misses = np.stack([view.flow.at(cells, cells) for view in burst.views]) - simulated.flows
    ideal, real = (psnr(merge(engine, each, len(cells)), simulated.truth) for each in (simulated.registered(), burst))
    return float(2 * np.sqrt(np.mean((misses[1:] ** 2).sum(axis=1)))), ideal - real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+", help="at least 432 pixels a side")
    parser.add_argument("--models", nargs="+", default=["mfsr-gan", "mca-ssm"])
    options = parser.parse_args()
    photos = [np.asarray(Image.open(path).convert("RGB")) for path in options.photos]
    gradient = Scene(kind="gradient").draw(1024, 1024)
    for model in options.models:
        engine = TorchEngine(load_model(model), threads=1)
        for name, picture, stops in (("gradient", gradient, 0), ("dark sky", gradient, 4), ("photo", photos[0], 0)):
            step, loss = measure_seams(engine, picture, stops)
            print(f"{model}, {name}: worst step at a seam {step:.2f} levels, tiling costs {loss:.3f} dB", flush=True)
        errors, losses = np.array([measure_registration(engine, photo, seed) for seed, photo in enumerate(photos)]).T
        print(f"{model}: median registration error {np.median(errors):.3f} pixels, which costs {losses.mean():.2f} dB")


if __name__ == "__main__":
    main()
