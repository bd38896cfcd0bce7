"""The one model of a RAW camera: SyntheticBurst's colours, noise and pixels, with centred pixels.

Evaluation runs it on NumPy arrays, and training on batches of PyTorch tensors. So it uses only what the two share,
and `convert` turns its own NumPy values into the caller's kind. Positions are x + iy, in cells from the middle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from burstport.burst.colour import camera_to_srgb

Array = Any  # np.ndarray or torch.Tensor
Convert = Callable[[np.ndarray], Array]

# The four cameras of Brooks et al., "Unprocessing Images for Learned Raw Denoising".
XYZ_TO_CAMERAS = np.array(
    [
        [[1.0234, -0.2969, -0.2266], [-0.5625, 1.6328, -0.0469], [-0.0703, 0.2188, 0.6406]],
        [[0.4913, -0.0541, -0.0202], [-0.6130, 1.3513, 0.2906], [-0.1564, 0.2151, 0.7183]],
        [[0.8380, -0.2630, -0.0639], [-0.2887, 1.0725, 0.2496], [-0.0627, 0.1427, 0.5438]],
        [[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.0970, 0.1581, 0.5181]],
    ]
)
BAYER_COLOURS = (0, 1, 1, 2)
BAYER_OFFSETS = np.array([-1 - 1j, 1 - 1j, -1 + 1j, 1 + 1j]) / 4  # of a cell's pixels from its centre


def single_precision(values: np.ndarray) -> np.ndarray:
    """The `convert` for NumPy. Whole numbers and masks stay as they are."""
    return values.astype({"c": np.complex64, "f": np.float32}.get(values.dtype.kind, values.dtype))


def to_linear(picture: np.ndarray) -> np.ndarray:
    """Undo SyntheticBurst's smoothstep tone curve and gamma of 2.2."""
    return np.maximum(0.5 - np.sin(np.arcsin(1 - 2 * picture.clip(0, 1)) / 3), 0) ** 2.2


def usual_read_noise(shot: Any) -> Any:
    """The variance of read noise that SyntheticBurst's cameras have on average, at this shot noise."""
    return np.exp(1.2) * shot**2.18


@dataclass(frozen=True)
class Cameras:
    matrices: np.ndarray  # (B, 3, 3) from linear sRGB to balanced camera RGB
    gains: np.ndarray  # (B, 3) that undo white balance and digital gain
    fades: np.ndarray  # (B,) whether the gains fade to 1 near white, so that the sensor has highlights that clip

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, *, varied: bool = False) -> Cameras:
        """`varied` widens the white balance and saturation, and leaves some highlights in their own colour."""
        mixes = [np.average(XYZ_TO_CAMERAS, axis=0, weights=weights) for weights in rng.random((count, 4))]
        matrices, exposure = np.linalg.inv([camera_to_srgb(mix) for mix in mixes]), rng.normal(0.8, 0.1, (count, 1))
        balance = np.stack([rng.uniform(1.9, 2.4, count), np.ones(count), rng.uniform(1.5, 1.9, count)], axis=1)
        if varied:
            balance *= np.exp(0.15 * rng.standard_normal((count, 1)) * [1, 0, -1])
            # Photos are muted beside paint, signs and coloured light.
            saturation = np.where(rng.random(count) < 0.15, rng.uniform(1, 2.2, count), 1)[:, None, None]
            matrices = matrices @ (saturation * np.eye(3) + (1 - saturation) / 3)
        return cls(matrices, exposure / balance, rng.random(count) >= 0.3 * varied)

    def see(self, pictures: Array, white: np.ndarray, convert: Convert = single_precision) -> Array:
        """Linear sRGB (B, 3, H, W) as camera RGB from 0 to `white` (B,)."""
        pixels = pictures.reshape(len(pictures), 3, -1)
        grey = convert(self.matrices.mean(axis=1, keepdims=True) * self.fades[:, None, None]) @ pixels
        seen = (grey - 0.9).clip(min=0) ** 2 * convert(100 * np.maximum(1 / self.gains - 1, 0)[..., None])
        seen += 1
        seen *= convert(self.matrices * self.gains[..., None]) @ pixels
        return (seen.clip(0, 1) * convert(white[:, None, None])).reshape(pictures.shape)


def pixel_aperture(pictures: Array, side: int) -> Array:
    """What a pixel of `side` 1, 2 or 4 collects at each place. Both axes of (..., H, W) lose `side` − 1."""
    for step in range(1, side // 2 + 1):
        pictures = pictures[..., step:, :] + pictures[..., :-step, :]
        pictures = pictures[..., step:] + pictures[..., :-step]
    return pictures / side**2


def rigid_flow(centres: Array, turn: Array, shift: Array) -> Array:
    """Where a frame sees the base frame's `centres`, less those. `turn` is exp(i·angle), about the middle."""
    return (turn - 1) * centres + shift


def sample_positions(cells: Array, turn: Array, shift: Array, convert: Convert = single_precision) -> Array:
    """(B, 4, F, H, W): where the pixels of a frame's `cells` lie on the base frame.

    `turn` and `shift` are (B, F, 1, 1), and `cells` broadcasts against them.
    """
    return ((cells - shift) / turn)[:, None] + convert(BAYER_OFFSETS[:, None, None, None]) / turn[:, None]


def add_noise(light: Array, shot: Array, read: Array, normal: Array) -> Array:
    """With noise of variance `shot`·light + `read`. `normal` is a standard normal draw of the same shape."""
    return light + (light * shot + read) ** 0.5 * normal
