"""One Gauss-Newton step of registration: the simplest motion that the blocks of a comparison support.

Motion is rigid, unless a quadratic (perspective, zoom, rolling shutter) explains significantly more; and global,
except where a neighbourhood (parallax) significantly disagrees. So freedom that is not needed adds no noise.
"""

import cv2
import numpy as np

from burstport.burst.flow import Flow
from burstport.burst.pyramid import Comparison, Level

# χ² that the quadratic's nine further terms, and a neighbourhood's two, must reach.
QUADRATIC_EVIDENCE, LOCAL_EVIDENCE = 30.0, 14.0
_NEIGHBOURHOOD = 1.2  # blocks, a Gaussian's standard deviation
_REWEIGHTINGS = 2
_MIN_ERROR = 2.0  # in one frame's noise variances
_VETO_EVIDENCE = 4.0  # χ² by which a block must prefer the global motion to keep all of it

# The quadratic's 12 terms, [1, x, y, x², xy, y²] for each axis, of a shift along x, along y, and a rotation.
_RIGID = np.zeros((12, 3))
_RIGID[0, 0], _RIGID[6, 1], _RIGID[2, 2], _RIGID[7, 2] = 1, 1, -1, 1


def fit_motion(level: Level, seen: Comparison, *, local: bool) -> Flow:
    """Return the next estimate of the flow, in sensor pixels, at the centres of the level's blocks."""
    motion = seen.flow
    for _ in range(_REWEIGHTINGS):
        motion = _fit_global(level, seen, _weights(level, seen, motion))
    if local:
        motion = motion + _fit_local(level, seen, motion)
    return Flow(motion.astype(np.float32), level.step, level.origin)


def _times(structure: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Symmetric 2×2 matrices (xx, xy, yy) times vectors (x, y)."""
    return structure[:2] * vector[0] + structure[1:] * vector[1]


def _error(level: Level, seen: Comparison, motion: np.ndarray) -> np.ndarray:
    """The variance that each block would be left with under `motion`."""
    change = motion - seen.flow
    error = seen.error + (change * (2 * seen.pull + _times(level.structure, change))).sum(axis=0)
    return np.maximum(error, _MIN_ERROR * level.noise)


def _weights(level: Level, seen: Comparison, motion: np.ndarray) -> np.ndarray:
    """Weight each block by its inverse residual variance, so that things that move on their own count little."""
    return level.samples * level.trust * seen.inside / _error(level, seen, motion)


def _fit_global(level: Level, seen: Comparison, weights: np.ndarray) -> np.ndarray:
    """Fit a rigid motion to all the blocks by weighted least squares, plus quadratic terms if they are significant."""
    radius = max(level.rows[-1], level.columns[-1]) / 2
    x, y = np.meshgrid((level.columns - level.columns.mean()) / radius, (level.rows - level.rows.mean()) / radius)
    basis = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y]).reshape(6, -1)
    # A weak pull towards the last estimate holds it still along directions that the picture says nothing about.
    damping = 1 / (level.pitch**2 * x.size)
    structure = weights * level.structure + damping * np.array([1, 0, 1])[:, None, None]
    xx, xy, yy = ((basis * part.ravel()) @ basis.T for part in structure)
    normal = np.block([[xx, xy], [xy, yy]]) + 1e-6 * np.eye(12)
    target = ((_times(structure, seen.flow) - weights * seen.pull).reshape(2, -1) @ basis.T).ravel()

    rigid = _RIGID @ np.linalg.solve(_RIGID.T @ normal @ _RIGID, _RIGID.T @ target)
    further = np.linalg.solve(normal, target) - rigid
    terms = rigid + further * _significance(further @ normal @ further, QUADRATIC_EVIDENCE)
    return (terms.reshape(2, 6) @ basis).reshape(seen.flow.shape)


def _fit_local(level: Level, seen: Comparison, motion: np.ndarray) -> np.ndarray:
    """Return each block's departure from the global `motion`, where its neighbourhood supports one."""

    def gathered(planes: np.ndarray) -> np.ndarray:
        blurred = [cv2.GaussianBlur(plane, (0, 0), _NEIGHBOURHOOD, borderType=cv2.BORDER_CONSTANT) for plane in planes]
        return np.stack(blurred) * 4 * np.pi * _NEIGHBOURHOOD**2

    weights = _weights(level, seen, seen.flow)
    xx, xy, yy = gathered(weights * level.structure)
    target = gathered(weights * (_times(level.structure, seen.flow - motion) - seen.pull))
    prior = 1 / level.pitch**2
    xx, yy = xx + prior, yy + prior
    departure = _times(np.stack([yy, -xy, xx]), target) / (xx * yy - xy**2)
    departure *= _significance((departure * target).sum(axis=0), LOCAL_EVIDENCE)
    # Without a veto, a moving thing would drag the still background beside it along.
    harm = level.samples * np.log(_error(level, seen, motion + departure) / _error(level, seen, motion))
    return departure * np.clip(1 - harm / _VETO_EVIDENCE, 0, 1)


def _significance(evidence: np.ndarray, needed: float) -> np.ndarray:
    """The share of a term to keep: 0 until its χ² `evidence` reaches `needed`, then rising smoothly to 1."""
    return 1 - (needed / np.maximum(evidence, needed)) ** 2
