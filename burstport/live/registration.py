"""Where each pixel of the chosen frame lies in its neighbours and in the cover.

A flow is (height, width, 2): the position in the other picture minus the pixel's own, x first.
"""

import cv2
import numpy as np

from burstport.imaging import Size, blur, fit_within, luma, pixel_grid, resize, resize_flow, sample, size_of

# The survey compares square patches of a MATCH_GRID² reduction of each whole picture.
MATCH_GRID = 64
MATCH_PATCH = 4

COARSE_SIDE, FINE_SIDE = 480, 960
LEVEL_SIDES = (240, COARSE_SIDE)
NEIGHBOUR_SIDE = 480
_MIN_FLOW_SIDE = 32
_MIN_AGREEING_MATCHES = 24


def dense_flow(first: np.ndarray, second: np.ndarray, seed: np.ndarray | None = None) -> np.ndarray:
    """DIS flow between two uint8 luma planes. `seed` is tried at every level."""
    if min(first.shape) < _MIN_FLOW_SIDE:
        return np.zeros((*first.shape, 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setVariationalRefinementIterations(3)
    return search.calc(first, second, seed)  # type: ignore[arg-type]


def neighbour_flow(target: np.ndarray, neighbour: np.ndarray, side: int | None = None) -> np.ndarray:
    """The flow between two luma planes, on a grid of at most `side`: by default, of half their size."""
    size = fit_within(size_of(target), side or int(np.clip(max(target.shape) // 2, 128, NEIGHBOUR_SIDE)))
    return dense_flow(resize(target, size), resize(neighbour, size))


def cover_flow(frame: np.ndarray, cover: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """The flow from a frame to the cover, both uint8 RGB at the frame's size, refined from the survey's matches."""
    size = fit_within(size_of(frame), FINE_SIDE)
    first = resize(luma(frame), size)
    second = match_histogram(resize(luma(cover), size), first)
    queries, found = _match_positions(matches, size)
    view = _fit_view(np.broadcast_to(queries, found.shape), found, max(size) / MATCH_GRID)
    view = _refine_view(first, second, view)

    # The view explains the camera. What is left is parallax and things that moved, which the matches seed.
    pixels = pixel_grid(size)
    second = sample(second, cv2.perspectiveTransform(pixels, view), cv2.INTER_CUBIC)
    moved = cv2.perspectiveTransform(np.median(found, axis=0), np.linalg.inv(view)) - queries
    seed = cv2.resize(moved, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    rest = np.zeros_like(pixels)
    for level in [fit_within(size, side) for side in LEVEL_SIDES if 1.5 * side < max(size)] + [size]:
        planes = resize(first, level), resize(sample(second, pixels + rest, cv2.INTER_CUBIC), level)
        step = dense_flow(*planes, resize_flow(seed - rest, level))
        step = resize_flow(_regularize(step, *planes, last=level == size), size)
        rest = step + sample(rest, pixels + step)
    return resize_flow(cv2.perspectiveTransform(pixels + rest, view) - pixels, size_of(frame))


def _match_positions(matches: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Centres in frame pixels of the queries (rows, columns, 2) and of their matches (3, rows, columns, 2)."""
    row, column = np.divmod(matches.astype(np.int64), MATCH_GRID - MATCH_PATCH + 1)
    corners = pixel_grid(size_of(row[0])) * MATCH_PATCH, np.stack([column, row], axis=-1)
    cell = np.array(size[::-1]) / MATCH_GRID
    queries, found = (((corner + MATCH_PATCH / 2) * cell - 0.5).astype(np.float32) for corner in corners)
    return queries, found


def _fit_view(points: np.ndarray, found: np.ndarray, tolerance: float) -> np.ndarray:
    """The similarity that most matches agree on, as a 3×3 matrix; the identity when too few do."""
    pairs = np.unique(np.concatenate([points, found], axis=-1).reshape(-1, 4), axis=0)  # sorted: rank does not matter
    view, agreeing = cv2.estimateAffinePartial2D(
        pairs[:, :2].copy(), pairs[:, 2:].copy(), ransacReprojThreshold=tolerance
    )
    if view is None or agreeing.sum() < _MIN_AGREEING_MATCHES or not 0.25 < np.linalg.det(view[:, :2]) < 4:
        return np.eye(3)
    return np.vstack([view, [0, 0, 1]])


def _refine_view(first: np.ndarray, second: np.ndarray, view: np.ndarray) -> np.ndarray:
    """A homography fitted to a coarse dense flow, where the frame has texture."""
    size = size_of(first)
    coarse, pixels = fit_within(size, COARSE_SIDE), pixel_grid(size)
    warped = sample(second, cv2.perspectiveTransform(pixels, view))
    flow = resize_flow(dense_flow(resize(first, coarse), resize(warped, coarse)), size)
    step = max(1, max(size) // 48)
    texture = _texture(first)[::step, ::step]
    textured = texture >= np.median(texture)
    points, moved = pixels[::step, ::step][textured], flow[::step, ::step][textured]
    rest, _ = cv2.findHomography(points, points + moved, cv2.RANSAC, 0.5 * size[0] / coarse[0])
    corners = pixels[np.ix_([0, -1], [0, -1])]
    if rest is None or not np.abs(cv2.perspectiveTransform(corners, rest) - corners).max() < max(size) / 8:
        return view
    return view @ rest


def _regularize(flow: np.ndarray, first: np.ndarray, second: np.ndarray, *, last: bool) -> np.ndarray:
    """Keep a flow only where the picture bears it out, and fill in smoothly elsewhere.

    Left alone, a dense flow wanders on blank walls, bends straight lines, and steers round a watermark.
    """
    pixels = pixel_grid(size_of(first))
    target, source = first.astype(np.float32), second.astype(np.float32)
    structure = target - blur(target, 2)
    energy = blur(structure * structure, 3)

    def misfit(candidate: np.ndarray) -> np.ndarray:
        seen = sample(source, pixels + candidate, cv2.INTER_CUBIC)
        return blur(np.square(seen - blur(seen, 2) - structure), 3) + 1

    raw_misfit = misfit(flow)
    sure = np.square(np.clip(1 - raw_misfit / (energy + 0.5), 0, 1))
    smooth = _fill_smoothly(flow, target, sure)
    if not last:  # a finer level could not undo a sharp turn
        return smooth
    share = np.clip((misfit(smooth) / raw_misfit - 1.15) / 0.3, 0, 1) * np.clip(4 * sure, 0, 1)
    return smooth + cv2.merge([blur(share, 1.5)] * 2) * (flow - smooth)


def _fill_smoothly(flow: np.ndarray, plane: np.ndarray, sure: np.ndarray) -> np.ndarray:
    """Smooth `flow` by a robust local average, coarse to fine, weighted by the confidence `sure`.

    An edge constrains only the motion across itself (the aperture problem).
    """
    cells = (plane.shape[0] // 4 + 1, plane.shape[1] // 4 + 1)
    across, down = cv2.Sobel(plane, -1, 1, 0, scale=1 / 8), cv2.Sobel(plane, -1, 0, 1, scale=1 / 8)
    weight = sure / (across * across + down * down + 25)
    xx, xy, yy = (resize(weight * each, cells) for each in (across * across, across * down, down * down))
    flow, field = resize(flow, cells), np.zeros((*cells, 2), np.float32)
    for sigma, tolerance, stiffness in ((24, 6, 1e-3), (8, 3, 3e-3), (3, 2, 1e-2), (1.2, 2, 3e-2)):
        x, y = cv2.split(flow - field)
        inlier = 1 / (1 + (x * x + y * y) / tolerance**2)
        a, b, c = blur(inlier * xx, sigma) + stiffness, blur(inlier * xy, sigma), blur(inlier * yy, sigma) + stiffness
        p, q = blur(inlier * (xx * x + xy * y), sigma), blur(inlier * (xy * x + yy * y), sigma)
        field += cv2.merge([c * p - b * q, a * q - b * p]) / (a * c - b * b)[..., None]
    return resize(field, size_of(plane))


def _texture(plane: np.ndarray) -> np.ndarray:
    plane = plane.astype(np.float32)
    return blur(np.abs(plane - blur(plane, 1.5)), 1.5)


def match_histogram(plane: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Give `plane` the histogram of `like`, so that flow compares structure and not two tone curves."""
    ranks, wanted = (np.bincount(each[::2, ::2].ravel(), minlength=256).cumsum() for each in (plane, like))
    return cv2.LUT(plane, np.rint(np.interp(ranks, wanted, np.arange(256))).astype(np.uint8))
