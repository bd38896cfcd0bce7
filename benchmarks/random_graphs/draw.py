"""The random choices from which one step of a chain is written, as Python source."""

import math
import random
from collections.abc import Sequence
from typing import Any

SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 30, 33)
LONG_SIDES = (255, 256, 257, 2047, 2048, 2049, 16383, 16384, 16385)  # limits of uint8, of fp16 and of textures
SHARE_OF_LONG = 0.2


def input_shape(rng: random.Random) -> list[int]:
    if rng.random() < SHARE_OF_LONG:
        return [1, rng.randint(1, 3), *rng.sample([rng.choice(LONG_SIDES), rng.randint(1, 3)], 2)]
    return [rng.choice((1, 1, 2, 3)), rng.choice((1, 2, 3, 4, 6, 8)), rng.choice(SIDES), rng.choice(SIDES)]


class Draw:
    """Collects the source of one step, whose input `x` has the shape `shape`."""

    def __init__(self, rng: random.Random, shape: Sequence[int]) -> None:
        self.rng, self.shape = rng, list(shape)
        self.members: list[str] = []  # expressions for the step's layers and constants
        self.lines: list[str] = []  # statements before its last expression

    @property
    def rank(self) -> int:
        return len(self.shape)

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def flag(self) -> bool:
        return self.pick(False, True)

    def between(self, low: int, high: int) -> int:
        return self.rng.randint(low, high)

    def several(self, count: int, low: int, high: int) -> tuple[int, ...]:
        return tuple(self.between(low, high) for _ in range(count))

    def axis(self) -> int:
        return self.between(-self.rank, self.rank - 1)

    def axes(self) -> list[int]:
        return [
            axis - self.pick(0, self.rank) for axis in self.rng.sample(range(self.rank), self.between(1, self.rank))
        ]

    def divisor(self, number: int) -> int:
        return self.pick(*(n for n in range(1, number + 1) if number % n == 0))

    def broadcast_shape(self) -> list[int]:
        return [self.pick(1, size) for size in self.shape[self.between(0, self.rank) :]]

    def member(self, expression: str) -> str:
        self.members.append(expression)
        return f"self.m{len(self.members) - 1}"

    def weight(self, *shape: int) -> str:
        return self.member(f"nn.Parameter(torch.randn({list(shape)}))")

    def constant(self, expression: str) -> str:
        return self.member(f"nn.Buffer({expression})")

    def other(self) -> str:
        """An operand that broadcasts against `x`: a weight, or something computed."""
        if self.flag():
            return self.weight(*self.broadcast_shape())
        return self.pick("x.cos()", f"x.flip({self.axis()}).sin()", f"x.narrow({self.axis()}, 0, 1).cos()")

    def reshape(self, *ranks: int) -> list[int]:
        """Give `x` one of `ranks`, and return its shape."""
        if self.rank not in ranks:
            rank = self.pick(*ranks)
            while self.rank < rank:
                at = self.between(0, self.rank - 1)
                first = self.divisor(self.shape[at])
                self.shape[at : at + 1] = sorted([first, self.shape[at] // first])
            self.shape = [math.prod(self.shape[: self.rank - rank + 1]), *self.shape[self.rank - rank + 1 :]]
            self.lines.append(f"x = x.reshape({self.shape})")
        return self.shape
