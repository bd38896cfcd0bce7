"""Published architectures from spandrel and timm, untrained and at reduced depth, through export and verify.

pip install spandrel timm; python -m benchmarks.published [NAME ...] [--targets executorch onnx coreml]
"""

import argparse
import importlib
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from burstport.errors import BurstportError
from burstport.export import export
from burstport.runtime import verify

SHALLOW = {"embed_dim": 24, "upscale": 2, "upsampler": "pixelshuffle"}
SPANDREL: dict[str, dict[str, Any]] = {
    "SwinIR": SHALLOW | {"img_size": 32, "depths": [2], "num_heads": [2], "window_size": 8},
    "HAT": SHALLOW | {"img_size": 32, "depths": [2], "num_heads": [2], "window_size": 8, "squeeze_factor": 6},
    "DAT": SHALLOW | {"img_size": 32, "depth": [3], "num_heads": [2], "split_size": [4, 8]},
    "NAFNet": {"width": 8, "middle_blk_num": 1, "enc_blk_nums": [1], "dec_blk_nums": [1]},
    "OmniSR": {"num_feat": 16, "res_num": 1, "block_num": 1, "up_scale": 2},
    "SAFMN": {"dim": 16, "n_blocks": 1, "upscaling_factor": 2},
    "SPAN": {"num_in_ch": 3, "num_out_ch": 3, "feature_channels": 16, "upscale": 2},
    "PLKSR": {"dim": 16, "n_blocks": 2, "upscaling_factor": 2},
    "ESRGAN": {"num_filters": 16, "num_blocks": 1, "scale": 2},
    "Compact": {"num_feat": 16, "num_conv": 2, "upscale": 2},
}
TIMM: dict[str, dict[str, Any]] = {
    "convnext_atto": {"depths": (1, 1, 1, 1)},
    "mobilenetv3_small_050": {},
    "swin_tiny_patch4_window7_224": {"depths": (2, 2), "num_heads": (2, 4), "embed_dim": 16, "img_size": 56},
    "vit_tiny_patch16_224": {"depth": 2, "img_size": 64},
}
# Each at the width and depth of a released model, and the side of the picture that it is timed on.
LIGHT = {"embed_dim": 60, "upscale": 4, "upsampler": "pixelshuffledirect"}
FULL_SIZE: dict[str, tuple[dict[str, Any], int]] = {
    "Compact": ({"num_feat": 64, "num_conv": 16, "upscale": 4}, 128),
    "SPAN": ({"num_in_ch": 3, "num_out_ch": 3, "feature_channels": 48, "upscale": 4}, 128),
    "ESRGAN": ({"num_filters": 64, "num_blocks": 23, "scale": 4}, 64),
    "SAFMN": ({"dim": 36, "n_blocks": 8, "upscaling_factor": 4}, 128),
    "PLKSR": ({"dim": 64, "n_blocks": 28, "upscaling_factor": 4}, 64),
    "NAFNet": ({"width": 32, "middle_blk_num": 1, "enc_blk_nums": [1, 1, 1, 28], "dec_blk_nums": [1] * 4}, 256),
    "OmniSR": ({"num_feat": 64, "res_num": 5, "block_num": 1, "up_scale": 4}, 64),
    "SwinIR": (LIGHT | {"img_size": 64, "depths": [6] * 4, "num_heads": [6] * 4, "window_size": 8, "mlp_ratio": 2}, 64),
    "DAT": (
        LIGHT | {"img_size": 64, "depth": [18], "num_heads": [6], "split_size": [8, 32], "expansion_factor": 2},
        64,
    ),
    "HAT": (
        {"embed_dim": 144, "depths": [6] * 6, "num_heads": [6] * 6, "window_size": 16, "mlp_ratio": 2}
        | {"img_size": 64, "compress_ratio": 24, "squeeze_factor": 24, "upscale": 4, "upsampler": "pixelshuffle"},
        64,
    ),
    **{name: ({}, 224) for name in TIMM},
}


def build(name: str, *, full_size: bool = False) -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    if full_size:
        settings, side = FULL_SIZE[name]
    else:
        settings, side = (SPANDREL[name], 32) if name in SPANDREL else (TIMM[name], TIMM[name].get("img_size", 64))
    if name in SPANDREL:
        module = getattr(importlib.import_module(f"spandrel.architectures.{name}"), name)(**settings)
    else:
        module = importlib.import_module("timm").create_model(name, **settings)
    return module.eval(), torch.rand(1, 3, side, side)


def outcome(name: str, target: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        try:
            bundle = export(*build(name), Path(folder, "bundle"), target)
        except BurstportError as error:
            return f"refused: {error}"
        result, strays = verify(bundle), bundle.entry("forward").outside_delegate
    left = ", ".join(sorted({f"`{stray.operator}`" for stray in strays}))
    return ("passed" if result.passed else f"FAILED: {result.problems[0]}") + (left and f"; not delegated: {left}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join([*SPANDREL, *TIMM])}")
    parser.add_argument("--targets", nargs="+", default=["executorch", "onnx", "coreml"])
    options = parser.parse_args()
    print(f"| architecture | {' | '.join(options.targets)} |\n|---|{'---|' * len(options.targets)}")
    for name in options.names or [*SPANDREL, *TIMM]:
        print(f"| {name} | {' | '.join(outcome(name, target) for target in options.targets)} |", flush=True)


if __name__ == "__main__":
    main()
