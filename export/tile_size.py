"""Exporting a built-in network at another tile size than its own."""

from dataclasses import replace

from burstport.errors import BurstportError
from burstport.models import Network

from ..runtime.pipeline import pipeline_for

# Of the tile's side in the capture's pixels, times the network's scale. A RAW tile's output alone is then 200 MB.
MAX_SCALED_SIDE = 4096


def with_tile(network: Network, tile: int) -> None:
    """Set the side of the tile that `network` is exported at. Mutates `network`."""
    description = network.description
    smallest = 2 * description.halo + description.multiple
    largest = MAX_SCALED_SIDE // (description.scale * pipeline_for(description).pixels_per_position)
    if tile % description.multiple or not smallest <= tile <= largest:
        raise BurstportError(
            f"A tile of {description.name} is a multiple of {description.multiple}, from {smallest} to {largest}; "
            f"not {tile}. A larger picture is cut into tiles."
        )
    network.description = replace(description, tile=tile)
