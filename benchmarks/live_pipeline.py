"""A real Live or Motion Photo through the pipeline: colour, detail, motion, watermark, seams, time and memory.

python -m benchmarks.live_pipeline FILE... [--model BUNDLE] [--watermark TOP LEFT BOTTOM RIGHT] [--only cost]
"""

import argparse
import os
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.raw_pipeline import alone
from burstport.imaging import blur, fit_within, luma, pixel_grid, resize, resize_flow, sample, size_of, to_unit
from burstport.live.choice import choose_frames
from burstport.live.moment import register, thumbnail
from burstport.media.live import LivePhoto, read_live_photo
from burstport.metrics import delta_e, psnr
from burstport.runtime.engine import Engine, Method, open_engine
from burstport.runtime.live_pipeline import enhance_live_photo

OFFSET = 0.5  # seconds before the cover


class Watched:
    """Keeps the network's time apart."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.description, self.seconds = engine, engine.description, 0.0
        self.fixed_size = engine.fixed_size

    def __getitem__(self, entry_point: str) -> Method:
        method = self.engine[entry_point]

        def timed(*arrays: np.ndarray) -> list[np.ndarray]:
            start = time.process_time()
            outputs = method(*arrays)
            self.seconds += time.process_time() - start
            return outputs

        return timed


def cost(path: Path, model: str) -> str:
    cv2.setNumThreads(1)
    engine, start = Watched(open_engine(model, threads=1)), time.process_time()
    photo = enhance_live_photo(engine, read_live_photo(path))
    with tempfile.TemporaryDirectory() as folder:
        photo.save(Path(folder) / "photo.jpg")
    host, peak = time.process_time() - start - engine.seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    size = photo.pixels.size / 3e6
    return (
        f"{size:.1f} MP to a JPEG: host {host:.1f} s, network {engine.seconds:.1f} s, peak {peak * 1024 / 1e6:.0f} MB"
    )


def cover_on(frame: np.ndarray, live: LivePhoto, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """The cover registered to a frame at full size, and a mask of where the scene stood still."""
    cover = live.cover.pixels
    matches = engine["survey"](thumbnail(frame), thumbnail(cover))[1][0]
    seen = register(frame, resize(cover, size_of(frame)), matches)
    first, second = (plane - blur(plane, 8) for plane in (luma(to_unit(frame)), luma(seen.picture)))
    still = (blur(np.abs(first - second), 8) < 0.015) & (cv2.erode(seen.inside, np.ones((15, 15))) > 0)
    positions = pixel_grid(size_of(cover)) + resize_flow(seen.flow, size_of(cover))
    return sample(cover, positions, cv2.INTER_CUBIC), resize(still.astype(np.uint8), size_of(cover)) > 0


def share_of(pattern: np.ndarray, picture: np.ndarray) -> float:
    """The least-squares amount of `pattern` in `picture`."""
    return float(np.vdot(pattern.astype(float), picture) / np.vdot(pattern.astype(float), pattern))


def finest(picture: np.ndarray) -> np.ndarray:
    plane = luma(picture).astype(np.float32)
    return plane - blur(plane, 1.5)


def quality(live: LivePhoto, engine: Engine, watermark: list[int] | None) -> None:
    cover_time = float(live.video.times[choose_frames(live, 0).anchor])
    at, size = max(0.0, cover_time - OFFSET), size_of(live.cover.pixels)
    frame, result = live.frame(live.video.nearest(at)), enhance_live_photo(engine, live, at).pixels
    plain, (cover, still) = resize(frame, size, cv2.INTER_CUBIC), cover_on(frame, live, engine)

    small = [to_unit(resize(picture, fit_within(size, 480))) for picture in (plain, result, cover)]
    print(f"  ΔE against the registered cover: plain {delta_e(*small[::2]):.2f}, result {delta_e(*small[1:]):.2f}")
    shares = [share_of(finest(cover)[still], finest(picture)[still]) for picture in (plain, result)]
    print(f"  the cover's finest detail in the still {still.mean():.0%}: plain {shares[0]:.0%}, result {shares[1]:.0%}")
    if watermark:
        box = np.s_[watermark[0] : watermark[2], watermark[1] : watermark[3]]
        clean = cv2.inpaint(
            cover[box], cv2.dilate(cv2.inRange(cover[box], (245,) * 3, (255,) * 3), np.ones((7, 7))), 5, 0
        )
        mark = (luma(cover[box]) >= 245) & (luma(cover[box]) > luma(clean).astype(int) + 8)
        lifts = [(luma(picture[box]).astype(float) - luma(clean))[mark].mean() for picture in (cover, plain, result)]
        print(
            "  levels above the background in the watermark: cover {:.1f}, plain {:.1f}, result {:.1f}".format(*lifts)
        )

    # Only the cover's own frame has a known answer. So enhance that one, from a cover whose middle has moved.
    frame, middle = (
        live.frame(live.video.nearest(cover_time)),
        np.s_[size[0] // 3 : -size[0] // 3, size[1] // 3 : -size[1] // 3],
    )
    truth = cover_on(frame, live, engine)[0][middle]
    changed = live.cover.pixels.copy()
    changed[middle] = changed[middle][::-1, ::-1]
    result = enhance_live_photo(engine, replace(live, cover=live.cover._replace(pixels=changed)), cover_time).pixels
    scores = [psnr(luma(each[middle]), luma(truth), 255) for each in (resize(frame, size, cv2.INTER_CUBIC), result)]
    print("  PSNR on Y where the cover shows something else: plain {:.2f} dB, result {:.2f} dB".format(*scores))


def seams(live: LivePhoto) -> None:
    """The default tiles against much larger ones, whose seams lie elsewhere. Needs PyTorch, for the two sizes."""
    engine = open_engine("lpenet", threads=1)
    pictures = [enhance_live_photo(engine, live, 0).pixels]
    engine.description = replace(engine.description, tile=1504)  # type: ignore[misc, type-var]
    difference = cv2.absdiff(pictures[0], enhance_live_photo(engine, live, 0).pixels)
    print(f"  two tilings differ in {np.mean(difference > 0):.4%} of the 8-bit values, by at most {difference.max()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", default="lpenet")
    parser.add_argument("--watermark", nargs=4, type=int, help="a box around white writing on the cover")
    parser.add_argument("--only", choices=["cost", "quality", "seams"])
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    # Costs first: a child process starts from its parent's peak memory.
    for path in arguments.files if arguments.only in (None, "cost") else ():
        print(f"{path.name}: {alone(cost, path, arguments.model)}")
    for path in arguments.files if arguments.only != "cost" else ():
        print(path.name)
        if arguments.only != "seams":
            quality(read_live_photo(path), open_engine(arguments.model, threads=1), arguments.watermark)
        if arguments.only != "quality":
            seams(read_live_photo(path))


if __name__ == "__main__":
    main()
