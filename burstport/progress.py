"""Reporting the progress of long work to a callback."""

from collections.abc import Callable, Iterator, Sequence

# Called with a stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def tracked[Item](items: Sequence[Item], stage: str, progress: Progress | None) -> Iterator[Item]:
    """Yield the items, and tell `progress` each time that the caller is done with one."""
    report = progress or (lambda *_: None)
    report(stage, 0, len(items))
    for done, item in enumerate(items, 1):
        yield item
        report(stage, done, len(items))
