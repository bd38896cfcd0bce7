"""Changing a library's behaviour for a moment, where it has no option for that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: object, name: str, replacement: Any) -> Iterator[None]:
    """Set an attribute that `owner` already has, and afterwards put back its value."""
    stock = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, stock)
