"""A bundle's input, PyTorch's output, the export's output and their difference, as pictures for a page."""

import base64
from dataclasses import dataclass

import cv2
import numpy as np

from burstport.bundle import Bundle, TensorSpec
from burstport.imaging import linear_to_srgb
from burstport.signature import Picture

from ..devices import Artifact, Host, Plan, run_artifact
from ..parity.cases import completed

MAX_SIDE = 448  # a crop from the middle, since shrinking would hide the very errors that matter
_RGB = {1: [0, 0, 0], 3: [0, 1, 2], 4: [0, 1, 3]}  # by the number of channels; four are Bayer planes


@dataclass(frozen=True)
class Pictures:
    """Each picture is a data URL."""

    source: str | None
    pytorch: str
    exported: str
    error: str
    largest_error: float  # in 8-bit levels; the error map's brightest colour
    evidence: str


def make_pictures(bundle: Bundle) -> Pictures | None:
    """Run the bundle here, on a golden input that it was not traced with. None if it makes no picture."""
    entry = bundle.entry("forward")
    at = next((at for at, spec in enumerate(entry.outputs) if spec.as_picture()), None)
    if at is None:
        return None
    name = "other" if "other" in entry.golden else next(iter(entry.golden))
    case = completed(bundle, "forward", bundle.golden("forward", name))
    host = Host(in_process=not bundle.changed_files())
    outcome = run_artifact(host, Artifact.of(bundle), [case.inputs], Plan(timed=False))
    spec, produced = entry.outputs[at], outcome.outputs[0]
    if len(produced) <= at or produced[at].shape != case.outputs[at].shape:
        return None
    expected, actual = _as_rgb(case.outputs[at], spec), _as_rgb(produced[at], spec)
    sources = zip(case.inputs, entry.inputs, strict=True)
    source = next((_as_rgb(x, s) for x, s in sources if s.picture or (x.ndim >= 4 and x.shape[-3] in _RGB)), None)
    # Camera RGB is green. Balancing it to grey is enough to look at.
    gains = 0.25 / np.maximum(expected.mean((0, 1)), 1e-6) if entry.outputs[at].kind == "linear" else None
    if source is not None:
        source = cv2.resize(source, expected.shape[1::-1], interpolation=cv2.INTER_NEAREST)

    def shown(picture: np.ndarray) -> np.ndarray:
        top, left = (max(0, side - MAX_SIDE) // 2 for side in picture.shape[:2])
        crop = np.nan_to_num(picture[top : top + MAX_SIDE, left : left + MAX_SIDE])
        return 255 * np.clip(crop if gains is None else linear_to_srgb(crop * gains), 0, 1)

    error = np.abs(shown(actual) - shown(expected)).max(-1)
    heat = cv2.applyColorMap(np.uint8(255 * error / max(error.max(), 1e-30)), cv2.COLORMAP_INFERNO)
    return Pictures(
        None if source is None else _data_url(shown(source)),
        _data_url(shown(expected)),
        _data_url(shown(actual)),
        _data_url(heat[..., ::-1]),
        float(error.max()),
        outcome.evidence,
    )


def _as_rgb(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """Return a tensor's first picture as (H, W, 3), from 0 to 1."""
    planes = (spec.picture or Picture()).to_planes(array)
    first = planes.reshape(-1, *planes.shape[-3:])[0]
    return np.dstack(first[_RGB.get(len(first), _RGB[1])])


def _data_url(rgb: np.ndarray) -> str:
    _, data = cv2.imencode(".png", np.rint(rgb[..., ::-1]).astype(np.uint8))
    return "data:image/png;base64," + base64.b64encode(data.tobytes()).decode()
