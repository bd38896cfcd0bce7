"""LPENet: a Live Photo's video frame, brought up to the quality of its cover."""

from dataclasses import replace

from burstport.description import Description
from burstport.live.simulation import FRAMES
from burstport.models.lpenet.mobile import MobileLPENet, Widths
from burstport.models.lpenet.paper import PaperLPENet
from burstport.models.lpenet.shape import Shape
from burstport.models.network import Network

FIRST_SHAPES = dict.fromkeys(("mobile", "tiny"), Shape(gated=False))


def build(preset: str, shape: Shape | None = None) -> Network:
    def describe(multiple: int, tile: int, halo: int) -> Description:
        plain = Description("lpenet", preset, "live-photo", FRAMES, 2, multiple, tile, halo, preset != "paper")
        return replace(plain, gated=plain.registered and (shape or Shape()).gated)

    match preset:
        case "paper":
            return PaperLPENet(describe(multiple=32, tile=128, halo=32))
        case "mobile":
            return MobileLPENet(
                describe(multiple=32, tile=512, halo=48), Widths(trunk=32, hidden=64, context=32, blocks=3)
            )
        case _:
            return MobileLPENet(
                describe(multiple=32, tile=128, halo=32), Widths(trunk=8, hidden=8, context=8, blocks=2)
            )
