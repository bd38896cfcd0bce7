"""Generated pictures with edges, lines, text and texture, for training, calibration, parity and the demo."""

import string
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

_SUPERSAMPLING = 2


@dataclass(frozen=True)
class Scene:
    """A seeded picture, and how it is exposed."""

    seed: int = 0
    kind: Literal["shapes", "gradient"] = "shapes"
    stops_under: float = 0.0

    def draw(self, height: int, width: int) -> np.ndarray:
        """The well-exposed picture: (height, width, 3) float32 sRGB in [0, 1]."""
        rng = np.random.default_rng(self.seed)
        if self.kind == "gradient":
            ramp = np.add.outer(np.linspace(0, 0.4, height), np.linspace(0.05, 0.5, width))
            return (ramp[..., None] * rng.uniform(0.8, 1.0, 3)).astype(np.float32)
        size = (width * _SUPERSAMPLING, height * _SUPERSAMPLING)
        canvas = cv2.resize(_colours(rng, 9).reshape(3, 3, 3).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)
        for _ in range(12 + height * width // 2500):
            _draw_something(canvas, rng)
        picture = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        return np.clip(picture * _texture(rng, height, width)[..., None], 0, 1)


def _colours(rng: np.random.Generator, count: int) -> np.ndarray:
    """Mostly muted, as in photos, where the channels share their detail."""
    tint = rng.normal(0, 1, (count, 3)) * rng.choice([6, 20, 55], (count, 1))
    return np.clip(rng.uniform(5, 250, (count, 1)) + tint, 0, 255)


def _draw_something(canvas: np.ndarray, rng: np.random.Generator) -> None:
    centre = rng.uniform(0, 1, 2) * canvas.shape[1::-1]
    radius = float(np.exp(rng.uniform(np.log(8), np.log(140))))
    colour, at = _colours(rng, 1)[0].tolist(), (int(centre[0]), int(centre[1]))
    angle = rng.uniform(0, np.pi)
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    match rng.choice(["ellipse", "polygon", "lines", "text"], p=[0.25, 0.35, 0.2, 0.2]):
        case "ellipse":
            axes, outline = (int(radius), int(radius * rng.uniform(0.3, 1))), int(rng.choice([-1, -1, 3, 6]))
            cv2.ellipse(canvas, at, axes, np.degrees(angle), 0, 360, colour, outline, cv2.LINE_AA)
        case "polygon":
            corners = centre + radius * rng.uniform(-1, 1, (rng.integers(3, 6), 2))
            cv2.fillConvexPoly(canvas, cv2.convexHull(corners.astype(np.int32)), colour, cv2.LINE_AA)
        case "lines":
            pitch = rng.uniform(8, 30)
            starts = centre + np.arange(rng.integers(1, 9))[:, None] * pitch * across
            lines = np.stack([starts - radius * along, starts + radius * along], axis=1).astype(np.int32)
            cv2.polylines(canvas, list(lines), False, colour, int(rng.integers(2, int(pitch / 2))), cv2.LINE_AA)
        case "text":
            word = "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(3, 10)))
            scale = rng.uniform(0.9, 2.6)
            cv2.putText(canvas, word, at, int(rng.choice([0, 2, 3])), scale, colour, round(1.6 * scale), cv2.LINE_AA)


def _texture(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """A gain around 1 with a roughly 1/f spectrum, strong in some places and absent in others."""

    def noise(cell: int) -> np.ndarray:
        coarse = rng.standard_normal((height // cell + 2, width // cell + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    return 1 + 0.04 * np.clip(noise(96), 0, 1.5) * sum(noise(cell) for cell in (2, 4, 8, 16, 32))
