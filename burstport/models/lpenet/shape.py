"""What a checkpoint's header says of a phone-sized LPENet, so that old weights keep the inputs that they learned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    gated: bool = True  # as in `Description`
