"""Arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from burstport.errors import BurstportError

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `burstport export` wrote.")]
OwnInputs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="A capture, photos, .npz files or folders of them, to use in place of the golden inputs.",
    ),
]
Threads = Annotated[
    int | None, typer.Option(help="CPU threads. Default: one for each physical core, or a phone's fast cores.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
DeviceName = Annotated[
    str, typer.Option("--device", help="host, android[:SERIAL], ios[:UDID], ssh:[USER@]HOST, or qemu to verify.")
]
Cores = Annotated[str | None, typer.Option(help="The CPU cores to keep to, such as 4-7 or 0,2. Linux and Android.")]
ComputeUnits = Annotated[
    str, typer.Option(help="For coreml: all, cpu, cpu-gpu or cpu-neural-engine. For litert: cpu or gpu.")
]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="When the runner gives up. Default: 600, or 1800 for TensorRT.")
]
GateLimits = Annotated[
    list[str] | None,
    typer.Option("--gate", metavar="FIGURE=LIMIT", help="Your own limit, such as psnr=38. Repeat for more."),
]


def parse_gate(texts: list[str] | None) -> dict[str, float]:
    limits = {}
    for text in texts or ():
        name, _, limit = text.partition("=")
        try:
            limits[name.strip().lower().replace("-", "_")] = float(limit)
        except ValueError:
            raise BurstportError(f"Write --gate as FIGURE=LIMIT, such as psnr=38; not {text!r}.") from None
    return limits


def parse_cores(text: str | None) -> list[int]:
    cores: list[int] = []
    for part in [] if text is None else text.split(","):
        span = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part.strip())
        if span is None or int(span[1]) > int(span[2] or span[1]):
            raise BurstportError(f"--cores takes numbers and ranges, such as 4-7 or 0,2, not {text!r}.")
        cores += range(int(span[1]), int(span[2] or span[1]) + 1)
    return cores
