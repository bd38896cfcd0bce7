"""Timing several contenders fairly in one process."""

import statistics
import time
from collections.abc import Callable, Mapping

ROUNDS, MIN_ROUNDS = 11, 3
MAX_SECONDS = 30  # after which no further round starts


def medians(contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Milliseconds. Each round runs every contender twice and times the second, so that all start equally warm."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    began = time.perf_counter()
    for done in range(ROUNDS):
        if done >= MIN_ROUNDS and time.perf_counter() - began > MAX_SECONDS:
            break
        for name, contender in contenders.items():
            contender()
            start = time.perf_counter()
            contender()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in times.items()}
