"""Which engine makes examples for a network from a folder."""

from pathlib import Path

from burstport.errors import BurstportError

from ..recipes import DEFAULTS
from . import published
from .engine import DataRequest, Engines, hold_out
from .handheld import load_motion
from .photos import PHOTO_SUFFIXES, find_photos, list_files
from .real import RealPairs
from .synthetic import SyntheticBursts
from .tripod import TripodBursts
from .tripod_scenes import find_scenes


def open_engines(request: DataRequest) -> Engines:
    return SOURCES[request.description.capture](request)


def _open_clips(request: DataRequest) -> Engines:
    from .live import open_live_pairs  # needs av, which training a RAW network does not

    if request.mix or request.motion:
        raise BurstportError("--mix and --motion are for the RAW networks. Leave them out for lpenet.")
    return open_live_pairs(request)


def _open_bursts(request: DataRequest) -> Engines:
    folder, validation = request.folder, request.validation
    if published.find_synthetic_burst_val(folder) or (validation and published.find_synthetic_burst_val(validation)):
        raise BurstportError(
            "SyntheticBurstVal is a test set. Score it with `burstport evaluate`, and train on photos."
        )

    if request.motion:
        motion = load_motion(request.motion, request.trajectory_share)
        training, held = _split(request, find_scenes(folder), find_scenes(validation or folder), "folder of RAW frames")
        return Engines(
            TripodBursts(training, request, motion, varied=True), TripodBursts(held, request, motion, varied=False)
        )

    if bursts := published.find_burstsr(folder, "train"):
        if request.teacher:
            raise BurstportError("Distillation needs synthesized bursts. Give photos or tripod scenes, not BurstSR.")
        training, held = _split(request, bursts, published.find_burstsr(validation or folder, "val"), "BurstSR burst")
        return Engines(RealPairs(training, request), RealPairs(held, request))

    if find_scenes(folder) and not list_files(folder, PHOTO_SUFFIXES):
        raise BurstportError(
            f"{folder} holds RAW frames. For tripod scenes, add --motion from `burstport measure-motion`."
        )
    zurich = published.find_zurich(folder, "train")
    others = find_photos(published.find_zurich(validation, "test") or validation) if validation else []
    training, held = _split(request, find_photos(zurich or folder), others, "photo")
    mix = request.mix or (DEFAULTS[request.description.name].zurich_mix if zurich else "varied")
    return Engines(SyntheticBursts(training, request, mix), SyntheticBursts(held, request, None))


def _split(request: DataRequest, items: list[Path], others: list[Path], kind: str) -> tuple[list[Path], list[Path]]:
    """`others` are those of the validation folder, if one was given."""
    for folder, found in ((request.folder, items), (request.validation, others)):
        if folder and not found:
            raise BurstportError(f"{folder} holds no {kind}. See docs/training.md for the layouts.")
    training, held = (items, others) if request.validation else hold_out(items)
    return request.processes.share(training), held


SOURCES = {"raw-burst": _open_bursts, "live-photo": _open_clips}
