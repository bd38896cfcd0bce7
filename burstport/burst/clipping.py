"""Where a sensor really clips, which can be well short of the white level that its files declare."""

import numpy as np

MIN_SATURATION = 0.75  # as in LibRaw, a brightest sample above this share of the declared white counts as white
PILE_WIDTH, MIN_PILE = 0.01, 16  # clipped samples lie within this share of the brightest, and are at least so many


def clipping_level(cells: np.ndarray, black: float = 0.0, white: float = 1.0) -> float | None:
    """The linear light at which the (h, w, 4) cells pile up against their maximum, or None if they do not."""
    top = min(float(cells.max()), white)
    level, width = (top - black) / (white - black), PILE_WIDTH * (top - black)
    if level <= 0:
        return None
    piled, with_next = (int(np.count_nonzero(cells >= cells.dtype.type(top - n * width))) for n in (1, 2))
    if piled < max(MIN_PILE, 4 * (with_next - piled)):
        return None
    # A low pile could be a flat surface, so it is believed only if it is in all four planes.
    return level if level > MIN_SATURATION or (cells.max(axis=0).max(axis=0) >= top - width).all() else None
