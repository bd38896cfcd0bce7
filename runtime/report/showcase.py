"""Before-and-after pictures of a real photograph, through a simulated camera and the same host steps as `run`."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from burstport.errors import require
from burstport.imaging import resize, to_unit

from ..engine import Engine
from ..pipeline import pipeline_for

CREDIT = "A simulated capture, at 200%, of a photograph by danielbuechele on Flickr (CC BY 2.0)."
ZOOM = 2
_CAPTION_HEIGHT = 28
_REDUCED_SIZE = (288, 432)  # two thirds of the JPEG's, which averages its blocks away
_DETAIL = np.s_[24:216, 36:236]  # the tower


@dataclass(frozen=True)
class Showcase:
    picture: np.ndarray  # uint8 RGB: the baseline, the network and the truth, side by side
    baseline: str
    gain: float  # decibels over the baseline, on the whole photograph


def make_showcase(engine: Engine) -> Showcase:
    """Restore a simulated capture of the photograph, and show a detail of each result, enlarged without smoothing."""
    assert engine.description is not None
    baseline, pictures, scores = pipeline_for(engine.description).before_and_after(engine, _photograph())
    captions = [f"{baseline}: {scores[0]:.1f} dB", f"{engine.description.model}: {scores[1]:.1f} dB", "the photograph"]
    details = [picture[_DETAIL].repeat(ZOOM, 0).repeat(ZOOM, 1) for picture in pictures]
    row = np.hstack(list(map(_framed, details, captions, strict=True)))
    return Showcase(np.vstack([row, _caption(CREDIT, row.shape[1], 0.42)]), baseline, scores[1] - scores[0])


def _photograph() -> np.ndarray:
    """Found without importing scikit-learn, which takes a second."""
    require("all", "sklearn")
    package = importlib.util.find_spec("sklearn")
    assert package is not None and package.origin is not None
    with Image.open(Path(package.origin).parent / "datasets" / "images" / "china.jpg") as image:
        return resize(to_unit(np.asarray(image)), _REDUCED_SIZE)


def _framed(picture: np.ndarray, caption: str) -> np.ndarray:
    picture = np.pad(picture, ((0, 0), (2, 2), (0, 0)))
    return np.vstack([_caption(caption, picture.shape[1], 0.55), picture])


def _caption(text: str, width: int, size: float) -> np.ndarray:
    strip = np.zeros((_CAPTION_HEIGHT, width, 3), np.uint8)
    return cv2.putText(strip, text, (8, 20), cv2.FONT_HERSHEY_SIMPLEX, size, (255, 255, 255), 1, cv2.LINE_AA)
