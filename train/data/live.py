"""LPENet's examples, from Live2K, from a folder of Live Photos, or from ordinary photos through a simulated clip.

Codecs and registration run on the CPU, so examples are prepared ahead and held on the training device.
A batch is then only cut, turned and varied there.
"""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstport.errors import BurstportError
from burstport.imaging import blur, resize, sample, size_of, to_unit
from burstport.live.hardships import Hardships, draw_hardships
from burstport.live.moment import GUIDANCE_STRIDE, NEIGHBOURS, Moment, prepare_clip
from burstport.live.simulation import Clip, simulate_clip
from burstport.models.lpenet.mobile import match_thumbnails
from burstport.scenes import Scene

from .engine import Batch, DataRequest, Engines, hold_out
from .live_pairs import has_video, real_pair
from .photos import find_photos, read_photo
from .published import find_live2k, read_live2k
from .sensor import on_device
from .shards import Shards

log = logging.getLogger(__name__)

SIDE = 512  # of a prepared example, unless the patch is larger
EXAMPLES_PER_FILE = 6
FILES_AT_ONCE = 128  # about 4.5 GB
SHARD_REUSE = 16  # preparing a shard takes minutes, so it serves this many times the usual number of steps
SCENE_SHARE = 0.15
SHADING_SIGMA = 10
MAX_MISREGISTRATION = 0.3  # σ in pairs of output pixels

# Tensors by name. Those that lie over the picture have sides that are a whole fraction of the truth's.
Example = dict[str, Tensor]
_THUMBNAILS = ("frame_thumbnail", "cover_thumbnail")
_REGISTERED_INPUTS = ("frame", "detail", "trust", "neighbours", "place", *_THUMBNAILS)
_PUBLISHED_INPUTS = ("frames", "cover")


def open_live_pairs(request: DataRequest) -> Engines:
    def find(folder: Path) -> list[Path]:
        return find_live2k(folder) or find_photos(folder)

    files = find(request.folder)
    training, held = (files, find(request.validation)) if request.validation else hold_out(files)
    return Engines(LivePairs(training, request, varied=True), LivePairs(held, request, varied=False))


class LivePairs:
    def __init__(self, files: list[Path], request: DataRequest, *, varied: bool) -> None:
        self.files, self.request, self.varied = files, request, varied
        self.inputs = _REGISTERED_INPUTS if request.description.registered else _PUBLISHED_INPUTS
        other_teacher = request.teacher and request.teacher.registered != request.description.registered
        self.teacher_inputs = (
            () if not other_teacher else (_PUBLISHED_INPUTS if request.description.registered else _REGISTERED_INPUTS)
        )
        # On a CPU, preparing ahead would only take the cores from training.
        own, ahead = request.processes.share(files) if varied else files, varied and request.device.type != "cpu"
        self.shards = Shards(own, self._prepare, FILES_AT_ONCE, ahead)

    def batch(self, size: int, rng: np.random.Generator, step: int) -> Batch:
        files = self.shards.at(step // SHARD_REUSE)
        chosen = [files[index] for index in rng.integers(len(files), size=size)]
        crops = [self._crop(examples[rng.integers(len(examples))], rng) for examples in chosen]
        batch = {name: torch.stack([crop[name] for crop in crops]).float() for name in crops[0]}
        if self.varied and self.inputs == _REGISTERED_INPUTS:
            _misregister(batch, rng)
            _withhold(batch, rng)
        batch = {
            name: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for name, x in batch.items()
        }
        teacher_inputs = tuple(batch[name] for name in self.teacher_inputs) or None
        return Batch(tuple(batch[name] for name in self.inputs), batch["truth"], teacher_inputs=teacher_inputs)

    def _crop(self, example: Example, rng: np.random.Generator) -> Example:
        side, patch = example["truth"].shape[-1], self.request.patch
        top, left = GUIDANCE_STRIDE * rng.integers((side - patch) // GUIDANCE_STRIDE + 1, size=2)
        flips, transposed = [axis for axis in (-2, -1) if rng.random() < 0.5], rng.random() < 0.5
        crop = dict(example)
        for name in example.keys() - _THUMBNAILS:  # `place` turns with the crop, so the thumbnails need not
            step = side // example[name].shape[-1]
            cut = example[name][..., top // step : (top + patch) // step, left // step : (left + patch) // step]
            crop[name] = cut.flip(flips).mT if transposed else cut.flip(flips)
        return crop

    def _prepare(self, path: Path) -> list[Example]:
        seed = self.request.seed if self.varied else 0
        rng = np.random.default_rng([zlib.crc32(path.name.encode(errors="replace")), self.files.index(path), seed])
        count = EXAMPLES_PER_FILE if self.varied else 2
        if path.is_dir():
            return list(self._examples(Clip(*read_live2k(path)), count, rng))
        if has_video(path):
            try:
                return list(self._examples(real_pair(path, self.files), count, rng))
            except BurstportError as error:
                log.warning("%s Its cover is used as an ordinary photo.", error)
        photo = read_photo(path)
        return [example for _ in range(count) for example in self._examples(self._simulate(photo, rng), 1, rng)]

    def _simulate(self, photo: np.ndarray, rng: np.random.Generator) -> Clip:
        side = max(self.request.patch, min(SIDE, *size_of(photo)) // 32 * 32)
        if self.varied and rng.random() < SCENE_SHARE:
            photo = Scene(int(rng.integers(2**31))).draw(side, side)
        # A phone's cover is softer, pixel for pixel, than a reduced photo, so half of the crops are enlarged.
        span = rng.uniform(0.45, 1) if self.varied and rng.random() < 0.5 else rng.uniform(1, 2)
        span = min(round(span * side), *size_of(photo))
        top, left = (rng.integers(length - span + 1) for length in size_of(photo))
        photo = np.clip(resize(photo[top : top + span, left : left + span], (side, side), cv2.INTER_LANCZOS4), 0, 1)
        if self.varied and rng.random() < 0.3:
            photo = photo * np.float32(rng.uniform(0.3, 1))
        scale = rng.uniform(1, 4.5) if self.varied and rng.random() < 0.2 else None
        hardships = _crisper(draw_hardships(rng), rng) if self.varied else draw_hardships(rng)
        return simulate_clip(photo, rng, "h264" if rng.random() < 0.5 else "hevc", scale, hardships=hardships)

    def _examples(self, clip: Clip, count: int, rng: np.random.Generator) -> Iterator[Example]:
        size = size_of(clip.truth)
        side = min(max(SIDE, self.request.patch), *size) // GUIDANCE_STRIDE * GUIDANCE_STRIDE
        if side < self.request.patch:
            raise BurstportError(f"A pair of {size[1]}×{size[0]} is smaller than --patch {self.request.patch}.")
        gated = self.request.description.gated or bool(self.request.teacher and self.request.teacher.gated)
        moment = prepare_clip(_match_only, clip.frames, clip.cover, gated=gated)
        for _ in range(1 if max(size) < side + GUIDANCE_STRIDE else count):
            corners = [(int(rng.integers(size[0] - side + 1)), int(rng.integers(size[1] - side + 1))) for _ in range(8)]
            if clip.known is not None:
                corners.sort(key=lambda at: -clip.known[at[0] : at[0] + side, at[1] : at[1] + side].mean())  # type: ignore[index]
            (top, left), arrays = corners[0], dict[str, np.ndarray]()
            window = (top, left, side, side)
            if "frame" in self.inputs + self.teacher_inputs:
                pictures = (*moment.tile(*window), moment.place(*window), *(each[0] for each in moment.thumbnails))
                arrays |= dict(zip(_REGISTERED_INPUTS, pictures, strict=True))
            if "frames" in self.inputs + self.teacher_inputs:
                arrays |= _published_inputs(clip, moment, window)
            arrays["truth"] = clip.truth[top : top + side, left : left + side].transpose(2, 0, 1)
            if self.request.description.gated:
                arrays["truth"] = _shaded_like(arrays["truth"], arrays["frame"])
            yield {
                name: torch.from_numpy(array).to(self.request.device, torch.float16) for name, array in arrays.items()
            }


def _crisper(hardships: Hardships, rng: np.random.Generator) -> Hardships:
    """With video that is less often softer than its truth. Otherwise the network oversharpens real clips."""
    defocus, smear = (amount * (rng.random() < 0.4) for amount in (hardships.defocus, hardships.smear))
    if rng.random() < 0.3:
        return replace(
            hardships, defocus=defocus * (rng.random() < 0.4), smear=smear, lens=hardships.lens + rng.uniform(0, 0.8)
        )
    return replace(hardships, defocus=defocus, smear=smear)


def _shaded_like(truth: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """The (3, H, W) truth with the frame's shading. The network cannot know another, and a guess would be a stain."""
    return truth - np.stack([blur(plane, SHADING_SIGMA) for plane in truth - frame])


def _match_only(frame: np.ndarray, cover: np.ndarray) -> list[np.ndarray]:
    """The survey without its guidance, which is learned and so computed at each step."""
    return [np.zeros((1, 0)), match_thumbnails(torch.from_numpy(frame), torch.from_numpy(cover)).numpy()]


def _published_inputs(clip: Clip, moment: Moment, window: tuple[int, int, int, int]) -> dict[str, np.ndarray]:
    """Plain frames at half the cover's resolution, and the window of the cover that shows most nearly the same."""
    at = moment.positions(window, 2, size_of(clip.frames[0]))
    frames = np.stack([to_unit(sample(frame, at)) for frame in clip.frames])
    shift = np.median(sample(moment.flow, at), axis=(0, 1))[::-1]
    top, left = np.clip(window[:2] + shift, 0, np.subtract(moment.size, window[2:])).round().astype(int)
    cover = to_unit(clip.cover[top : top + window[2], left : left + window[3]])
    return {"frames": frames.transpose(0, 3, 1, 2), "cover": cover.transpose(2, 0, 1)}


def _misregister(batch: Example, rng: np.random.Generator) -> None:
    """Move each neighbour by a small, smooth flow, to first order. Real video registers worse than simulated."""
    neighbours = batch["neighbours"]
    size, device = len(neighbours), neighbours.device
    spread = rng.uniform(0, MAX_MISREGISTRATION, size) * (rng.random(size) < 0.7)
    knots = on_device(rng.standard_normal((size, 2 * NEIGHBOURS, 3, 3)) * spread[:, None, None, None], device)
    down, across = F.interpolate(knots, neighbours.shape[2:], mode="bilinear").chunk(2, 1)
    slopes = torch.gradient(F.avg_pool2d(batch["frame"].mean(1, keepdim=True), 2), dim=(2, 3))
    admitted = F.max_pool2d(neighbours.abs(), 5, 1, 2).mul_(400).clamp_(max=1)
    neighbours += (down * slopes[0] + across * slopes[1]) * admitted


def _withhold(batch: Example, rng: np.random.Generator) -> None:
    """Take away some examples' neighbours or cover, as a short clip or a turned camera does."""
    size = len(batch["truth"])
    kept = np.where(rng.random(size) < 0.12, rng.integers(-3, NEIGHBOURS, size), NEIGHBOURS)
    fate = rng.random((size, 1))
    masks = {"neighbours": np.arange(NEIGHBOURS) < kept[:, None], "detail": fate > 0.12, "trust": fate > 0.12}
    for name, mask in masks.items():
        batch[name] *= on_device(mask, batch[name].device, 2)
