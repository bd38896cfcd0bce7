"""Which engine makes examples for a network from a folder."""

from .engine import DataRequest, Engines, hold_out
from .photos import find_photos
from .registered import RegisteredBursts


def open_engines(request: DataRequest) -> Engines:
    if request.description.capture == "live-photo":
        from .live import open_live_pairs

        return open_live_pairs(request)
    photos = find_photos(request.folder)
    training, held = (photos, find_photos(request.validation)) if request.validation else hold_out(photos)
    return Engines(RegisteredBursts(training, request, varied=True), RegisteredBursts(held, request, varied=False))
