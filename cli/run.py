"""`burstport run`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from burstport.errors import BurstportError

from . import output as console
from .devices import open_device
from .options import Timeout

RAW, LIVE, OUTPUT = "RAW bursts", "Live and Motion Photos", "Output"


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    inputs: Annotated[
        list[Path], typer.Argument(help="RAW frames, a Live or Motion Photo, or a photo for your own bundle.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The photo: .jpg, .png, .heic, .tiff or .dng.")],
    model: Annotated[
        str | None, typer.Option(help="A model, checkpoint or bundle.", show_default="mfsr-gan or lpenet, by input")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Weights for the named model.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Threads for the network.")] = None,
    device_name: Annotated[
        str,
        typer.Option("--device", help="Where a bundle's tiles run: host, android[:SERIAL], ios[:UDID] or ssh:HOST."),
    ] = "host",
    timeout: Timeout = None,
    base: Annotated[
        str | None, typer.Option(help="The base frame's name, or its number from 1.", rich_help_panel=RAW)
    ] = None,
    linear: Annotated[
        bool, typer.Option("--linear", help="Write 16-bit camera RGB, without white balance.", rich_help_panel=RAW)
    ] = False,
    at: Annotated[
        float | None, typer.Option(help="The moment, in seconds.", show_default="a sharp one", rich_help_panel=LIVE)
    ] = None,
    contact_sheet: Annotated[
        bool, typer.Option("--contact-sheet", help="Write the frames with their times instead.", rich_help_panel=LIVE)
    ] = False,
    crop: Annotated[
        str | None, typer.Option(help="LEFT,TOP,WIDTH,HEIGHT in pixels of the upright capture.", rich_help_panel=OUTPUT)
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=1, help="Shrink the longer side to this many pixels.", rich_help_panel=OUTPUT)
    ] = None,
    keep_location: Annotated[
        bool, typer.Option("--keep-location", help="Copy where the capture was taken.", rich_help_panel=OUTPUT)
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing output, never an input.", rich_help_panel=OUTPUT)
    ] = False,
) -> None:
    """Make a finished photo from a RAW burst, a Live or Motion Photo, or with your own network, any photo."""
    from ..runtime import photo as photos

    if contact_sheet:
        photo = photos.make_contact_sheet(inputs, output, overwrite=overwrite)
    else:
        device = None if device_name == "host" else open_device(device_name)
        with _progress_bars() as progress:
            photo = photos.run(
                inputs,
                output,
                model=model,
                weights=weights,
                at=at,
                linear=linear,
                base=base,
                crop=None if crop is None else _parse_crop(crop),
                size=size,
                keep_location=keep_location,
                overwrite=overwrite,
                threads=threads,
                device=device,
                timeout=timeout,
                progress=progress,
            )
    for note in photo.notes:
        console.progress.print(note, soft_wrap=True)
    console.results.print(f"Wrote {output} ({photo.pixels.shape[1]}×{photo.pixels.shape[0]})", soft_wrap=True)


def _parse_crop(text: str) -> tuple[int, int, int, int]:
    try:
        left, top, width, height = map(int, text.split(","))
    except ValueError:
        raise BurstportError(f"--crop takes four whole numbers, LEFT,TOP,WIDTH,HEIGHT, and not {text!r}.") from None
    return left, top, width, height


@contextmanager
def _progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """One bar for each stage that reports."""
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    bars, stages = Progress(*columns, console=console.progress), dict[str, TaskID]()

    def report(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            bars.start()
            stages[stage] = bars.add_task(stage)
        bars.update(stages[stage], completed=done, total=total)

    try:
        yield report
    finally:
        if stages:
            bars.stop()
