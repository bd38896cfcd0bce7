"""Arguments that `export` and `tune` share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from burstport.errors import BurstportError

Model = Annotated[
    str, typer.Argument(help="A model such as mca-ssm:paper, a checkpoint, FILE.pt2 or FILE.py:FUNCTION.")
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The bundle's folder.")]
TargetName = Annotated[
    str, typer.Option(help="executorch, onnx, coreml, coreai, litert, tensorrt, or executorch-vulkan, -qnn or -coreml.")
]
Precision = Annotated[
    str | None, typer.Option(help="fp32, fp16, int8 or int8-weights. Default: fp32, where the target has it.")
]
Weights = Annotated[Path | None, typer.Option(help="Weights in place of the shipped ones.")]
Calibration = Annotated[
    list[Path] | None,
    typer.Option(help="Real inputs for int8: a capture, a photo, an .npz file or a folder of them. Repeat for more."),
]
Options = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A choice that the target offers. Repeat for more.")
]
InputShapes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="1x3x256x256", help="The size to export a .pt2 file with dynamic shapes at. One for each input."
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier bundle.")]


def parse_options(texts: list[str] | None) -> dict[str, str]:
    options = {}
    for text in texts or ():
        name, equals, choice = text.partition("=")
        if not equals:
            raise BurstportError(f"Write --option as NAME=VALUE, not {text}.")
        options[name.strip()] = choice.strip()
    return options


def parse_sizes(texts: list[str] | None) -> list[tuple[int, int]]:
    sizes = []
    for text in texts or ():
        if not (sides := re.fullmatch(r"([1-9][0-9]{0,8})(?:x([1-9][0-9]{0,8}))?", text.lower())):
            raise BurstportError(f"Write --size as HEIGHTxWIDTH, such as 256x384; not {text!r}.")
        sizes.append((int(sides[1]), int(sides[2] or sides[1])))
    return sizes


def parse_shapes(texts: list[str] | None) -> list[tuple[int, ...]]:
    for text in texts or ():
        if not re.fullmatch(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})*", text):
            raise BurstportError(f"Write --input-shape as sizes joined by x, such as 1x3x256x256; not {text!r}.")
    return [tuple(map(int, text.split("x"))) for text in texts or ()]
