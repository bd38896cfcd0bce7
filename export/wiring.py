"""Finding how a user's network takes pictures and gives one back, so that it can be run on photos."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import nn

from burstport.bundle import TensorSpec
from burstport.description import Port, Wiring
from burstport.imaging import resize
from burstport.scenes import Scene
from burstport.signature import Meaning, Picture

from .eager import run
from .golden import REJECTIONS
from .recognition import likely_picture

USUAL_RANGES = ((0, 1), (0, 255), (-1, 1))
MAX_HELD_VALUES = 16
# RMS differences, as shares of white, between a scene and what the network makes of it.
ALIKE, NEARLY_EQUAL, FAITHFUL = 0.1, 0.02, 0.003
TRIAL_NOISE = 0.06
BETTER, CLEARLY_BETTER = 0.99, 0.9  # ratios of RMS errors
MAX_SPAN_RATIO = 8  # an output whose range is within this factor of the input's is taken to be encoded like it


class NotWired(Exception):
    """The network does not make a picture from pictures. The message is a clause that says why."""


def find_wiring(
    examples: Sequence[np.ndarray], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], state: Collection[str]
) -> Wiring:
    """Choose the tensors from their shapes and declarations. `state` names those that are fed back."""
    sources = _sources([spec for spec in inputs if spec.name not in state])
    ports = tuple(
        _port(spec, sources[spec.name]) if spec.name in sources else _held(spec, example)
        for spec, example in zip(inputs, examples, strict=True)
    )
    source = next(port for port in ports if port.picture)
    if any(port.planes[1:] != source.planes[1:] for port in ports if port.picture):
        raise NotWired("its input pictures differ in size or channels")
    is_raw = source.picture is not None and source.picture.channels == "RGGB"
    if source.planes[1] not in (1, 3) and not is_raw:
        raise NotWired(f'its input has {source.planes[1]} channels; packed RAW is declared as Picture(channels="RGGB")')

    results = {at: _port(x, picture) for at, x in enumerate(outputs) if (picture := x.as_picture())}
    results = {at: port for at, port in results.items() if _is_enlargement(port, source, is_raw=is_raw)}
    if not results:
        wanted = "an RGB picture at the sensor's size" if is_raw else "a grey or RGB picture at the input's size"
        raise NotWired(f"no output is {wanted}, or at a whole multiple of it")
    # A declared picture comes first, then one that is not state, and then the largest.
    at = max(results, key=lambda at: (not outputs[at].assumed, outputs[at].name not in state, results[at].planes[1:]))
    if is_raw and not outputs[at].assumed and outputs[at].kind != "linear":
        raise NotWired("RAW frames are merged into linear camera RGB, which is declared as Picture(linear=True)")
    return Wiring(ports, results[at], at)


def _sources(specs: Sequence[TensorSpec]) -> dict[str, Picture]:
    declared = {spec.name: spec.picture for spec in specs if spec.picture and not spec.assumed}
    likely = {spec.name: picture for spec in specs if (picture := likely_picture(spec))}
    if not declared and len(likely) != 1:
        raise NotWired("several inputs could be its pictures" if likely else "no input is a picture")
    return declared or likely


def _port(spec: TensorSpec, picture: Picture) -> Port:
    return Port(tuple(spec.shape), spec.dtype, picture)


def _held(spec: TensorSpec, example: np.ndarray) -> Port:
    values = np.unique(example) if example.size > MAX_HELD_VALUES else example.ravel()
    if len(values) > 1 < example.size / MAX_HELD_VALUES or not len(values) or example.dtype.kind == "c":
        raise NotWired(f"a photo cannot supply {spec.name}, and its example is not one value to hold it at")
    return Port(tuple(spec.shape), spec.dtype, values=tuple(map(float, values)))


def _is_enlargement(result: Port, source: Port, *, is_raw: bool) -> bool:
    (channels, height, width), (rows, columns) = result.planes[1:], source.planes[2:]
    zoom = height // rows
    fits = (height, width) == (zoom * rows, zoom * columns)
    return fits and (channels == 3 and zoom % 2 == 0 if is_raw else channels in (1, 3))


def find_encodings(module: nn.Module, wiring: Wiring, *, source: Meaning, result: Meaning) -> tuple[Wiring, bool]:
    """Settle what the declarations of the `source` and the `result` leave open, by showing the network a scene.

    A random example says little about ranges: a restoring network overshoots on it, and its author may not have scaled
    it. But such a network gives back much the same picture, and only in the right ranges. Returns whether this one did.
    """
    first = wiring.source.picture
    assert first is not None
    as_given = _candidates(wiring, result)
    if first.channels == "RGGB":
        return as_given[0], True
    in_other_ranges = []
    if not (isinstance(source, Picture) and source.range) and np.dtype(wiring.source.dtype).kind == "f":
        in_other_ranges = [_candidates(_with_input_range(wiring, span), result)[0] for span in USUAL_RANGES]
    error, best = _closest(module, as_given)
    if error < ALIKE:
        return _best_restorer(module, best, in_other_ranges) if error > FAITHFUL else best, True
    for other in in_other_ranges:
        if _closest(module, [other])[0] < NEARLY_EQUAL:
            return other, True
    found, given = (np.ptp(port.picture.black_and_white) for port in (wiring.output, wiring.source) if port.picture)
    is_like_input = 1 / MAX_SPAN_RATIO < found / given < MAX_SPAN_RATIO or first.is_normalized
    return as_given[0] if is_like_input else _candidates(wiring, result, as_inferred=True)[0], False


def _with_input_range(wiring: Wiring, span: tuple[int, int]) -> Wiring:
    inputs = tuple(replace(x, picture=x.picture and replace(x.picture, range=span)) for x in wiring.inputs)
    return replace(wiring, inputs=inputs)


def _best_restorer(module: nn.Module, usual: Wiring, others: Sequence[Wiring]) -> Wiring:
    """`usual`, unless in another range the network restores a reduced or noisy scene clearly better.

    A network for 0…255 makes a fair picture from 0…1 too. Changing a scene least is no sign of the right range,
    since a residual network hardly changes values that are far too large.
    """
    (height, width), size = usual.source.planes[2:], usual.output.planes[2:]
    truth = scene_frames(usual, *size)
    if size == (height, width):
        frames = (truth + np.random.default_rng(0).normal(0, TRIAL_NOISE, truth.shape)).clip(0, 1).astype(np.float32)
    else:
        frames = np.array([[resize(plane, (height, width)) for plane in frame] for frame in truth])

    def error_in(wiring: Wiring) -> float:
        outputs = _outputs(module, wiring, frames)
        return np.inf if outputs is None else _rms(wiring.decode(outputs).mean(0) - truth[0].mean(0))

    untouched = _rms(resize(frames[0].mean(0), (size[0], size[1]), cv2.INTER_CUBIC) - truth[0].mean(0))
    to_beat = min(BETTER * untouched, CLEARLY_BETTER * error_in(usual))
    errors = {usual: to_beat} | {x: error_in(x) for x in others if x != usual}
    return min(errors, key=errors.__getitem__)


def _rms(difference: np.ndarray) -> float:
    return float(np.nan_to_num(np.sqrt(np.mean(np.square(difference, dtype=float))), nan=np.inf))


def _outputs(module: nn.Module, wiring: Wiring, frames: np.ndarray) -> list[np.ndarray] | None:
    try:
        return run(module, list(map(torch.from_numpy, wiring.encode(frames))))
    except REJECTIONS:
        return None


def _candidates(wiring: Wiring, declared: Meaning, *, as_inferred: bool = False) -> list[Wiring]:
    """`wiring` with each encoding that its output might have, the input's own first."""
    source, found = wiring.source.picture, wiring.output.picture
    assert source is not None and found is not None
    is_as_wide = wiring.source.planes[1] == wiring.output.planes[1]
    if not isinstance(declared, Picture):
        found = replace(found, linear=source.linear, channels=source.channels if is_as_wide else None)
    pictures = [replace(found, range=span) for span in (source.black_and_white, *USUAL_RANGES)]
    if as_inferred or (isinstance(declared, Picture) and declared.range) or np.dtype(wiring.output.dtype).kind != "f":
        pictures = [found]
    elif not isinstance(declared, Picture) and source.is_normalized and is_as_wide:
        pictures.insert(0, replace(pictures[0], mean=source.mean, std=source.std))
    return [replace(wiring, output=replace(wiring.output, picture=picture)) for picture in pictures]


def _closest(module: nn.Module, candidates: Sequence[Wiring]) -> tuple[float, Wiring]:
    """The candidate in which the network changes a scene least, and by how much. All have the same inputs."""
    frames = scene_frames(candidates[0], *candidates[0].source.planes[2:])
    if (outputs := _outputs(module, candidates[0], frames)) is None:
        return np.inf, candidates[0]
    coarse = (max(1, frames.shape[-2] // 4), max(1, frames.shape[-1] // 4))  # so that blur and grain do not count

    def change(wiring: Wiring) -> float:
        before, after = (resize(planes.mean(0), coarse) for planes in (frames[0], wiring.decode(outputs)))
        return _rms(after - before)

    return min(((change(wiring), wiring) for wiring in candidates), key=lambda pair: pair[0])


def scene_frames(wiring: Wiring, height: int, width: int) -> np.ndarray:
    """A still scene, as (frames, channels, height, width) for `wiring.encode`."""
    channels = {1: [1], 3: [0, 1, 2], 4: [0, 1, 1, 2]}[wiring.source.planes[1]]
    return np.moveaxis(Scene(seed=300).draw(height, width), -1, 0)[channels][None].repeat(wiring.frames, axis=0)
