"""Exporting a built-in network at another tile size than its own."""

from dataclasses import replace

from burstport.errors import BurstportError
from burstport.models import Network

# Of the tile's side times the network's scale. At this limit one RAW tile's output alone is 200 MB.
MAX_SCALED_SIDE = 2048


def with_tile(network: Network, tile: int) -> None:
    """Set the side of the tile that `network` is exported at. Mutates `network`."""
    description = network.description
    smallest, largest = 2 * description.halo + description.multiple, MAX_SCALED_SIDE // description.scale
    if tile % description.multiple or not smallest <= tile <= largest:
        raise BurstportError(
            f"A tile of {description.name} is a multiple of {description.multiple}, from {smallest} to {largest}; "
            f"not {tile}. A larger picture is cut into tiles."
        )
    network.description = replace(description, tile=tile)
