"""Inputs that differ from a user's examples, and that the network is still likely to take."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from burstport.bundle import TRACED, TensorSpec
from burstport.burst.frame import Frame
from burstport.burst.gather import exposure_gain
from burstport.burst.simulate import simulate_burst
from burstport.scenes import Scene
from burstport.signature import Picture

from .golden import SCENES

EXAMPLE_SHARE = 0.02  # of a picture, so that its frames and batch items differ from each other
# The mean step between neighbours, over the standard deviation. White noise has 1.13, and photos far less.
MAX_ROUGHNESS = 0.9
INTEGER_CEILINGS = (1, 255)  # for an example of zeros: one that any mask or table takes, and one that tells more


def vary_inputs(examples: Sequence[Tensor], specs: Sequence[TensorSpec], scene: Scene) -> tuple[Tensor, ...]:
    """Pictures become `scene`. Other tensors get new values within the range of their example."""
    if scene == SCENES[TRACED]:
        return tuple(examples)
    rng = np.random.default_rng(scene.seed)
    has_floats = any(x.is_floating_point() for x in examples)

    def vary(x: np.ndarray, spec: TensorSpec) -> np.ndarray:
        if picture := spec.as_picture():
            return _draw_scene(x, picture, scene, rng)
        if x.dtype.kind == "f":
            return _vary_floats(x, scene, rng) if x.size and scene.kind == "shapes" else x
        # Integers often have rules that no example shows. One scene keeps them, so that the floats are still varied.
        return _vary_integers(x, scene, rng) if x.size and not (has_floats and scene.stops_under) else x

    varied = (np.array(vary(x.numpy(), spec), spec.dtype) for x, spec in zip(examples, specs, strict=True))
    return tuple(map(torch.from_numpy, varied))


def _draw_scene(x: np.ndarray, picture: Picture, scene: Scene, rng: np.random.Generator) -> np.ndarray:
    example = picture.to_planes(x).clip(0, 1)
    if picture.channels == "RGGB":
        return picture.from_planes(_raw_frames(scene, example.shape), x.dtype)
    if _is_constant(example):
        example = rng.random(example.shape, np.float32)
    drawn = np.moveaxis(scene.draw(*example.shape[-2:]), -1, 0)[np.arange(example.shape[-3]) % 3]
    mixed = (1 - EXAMPLE_SHARE) * drawn + EXAMPLE_SHARE * example
    return picture.from_planes(mixed * np.float32(2**-scene.stops_under), x.dtype)


def _raw_frames(scene: Scene, shape: tuple[int, ...]) -> np.ndarray:
    """A simulated burst, brightened as the RAW front end would."""
    picture = scene.draw(4 * shape[-2], 4 * shape[-1])
    frames = simulate_burst(
        picture, frames=math.prod(shape[:-3]), seed=scene.seed, stops_under=scene.stops_under
    ).frames
    return (frames * np.float32(exposure_gain(Frame.from_planes(frames[0])))).reshape(shape)


def without_noise(examples: Sequence[Tensor], specs: Sequence[TensorSpec]) -> tuple[Tensor, ...]:
    """The examples, with a scene in place of each picture that is only random numbers."""

    def replaced(x: Tensor, picture: Picture | None) -> Tensor:
        if picture is None or min((planes := picture.to_planes(x.numpy())).shape[-2:]) < 2:
            return x
        if np.abs(np.diff(planes)).mean() <= MAX_ROUGHNESS * planes.std():
            return x
        return torch.from_numpy(_draw_scene(x.numpy(), picture, SCENES[TRACED], np.random.default_rng(0)))

    return tuple(replaced(x, spec.picture) for x, spec in zip(examples, specs, strict=True))


def _vary_floats(x: np.ndarray, scene: Scene, rng: np.random.Generator) -> np.ndarray:
    if not _is_constant(x):
        return _shuffled(x, rng)
    if x.any():
        return x * rng.uniform(0.25, 1, x.shape)
    return rng.random(x.shape) if scene.stops_under else rng.standard_normal(x.shape)


def _vary_integers(x: np.ndarray, scene: Scene, rng: np.random.Generator) -> np.ndarray:
    if not _is_constant(x):
        return _shuffled(x, rng)
    if x.dtype == bool:
        return rng.random(x.shape) < 0.5 if x.size > 1 else ~x
    value = int(x.flat[0])
    end = value or min(INTEGER_CEILINGS[scene.kind == "gradient"], np.iinfo(x.dtype).max)
    drawn = rng.integers(min(0, end), max(0, end), x.shape, endpoint=True)
    return np.full(x.shape, value // 2 if value else end) if (drawn == value).all() else drawn


def _shuffled(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(x.ravel()).reshape(x.shape)
    return np.roll(x, 1) if np.array_equal(shuffled, x) else shuffled


def _is_constant(x: np.ndarray) -> bool:
    return bool((x == x.flat[0]).all())
