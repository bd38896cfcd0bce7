"""Classical answers that the network has to beat."""

import cv2
import numpy as np

from burstport.imaging import Size, resize, size_of, to_bytes, to_unit
from burstport.live.colour import fit_colour_map


def bicubic(frames: np.ndarray, size: Size) -> np.ndarray:
    """The middle one of (F, h, w, 3) frames, enlarged: (H, W, 3) float32."""
    return np.clip(resize(to_unit(to_bytes(frames[len(frames) // 2])), size, cv2.INTER_CUBIC), 0, 1)


def bicubic_with_best_colour(frames: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Bicubic through the polynomial colour map that best fits the answer itself, which no real method may see."""
    picture = bicubic(frames, size_of(truth))
    step = 1 + picture.size // 3_000_000
    colours, wanted = picture.reshape(-1, 3)[::step], truth.reshape(-1, 3)[::step]
    return fit_colour_map(colours, wanted, np.ones(len(colours)), stiffness=1e-9)(picture)
