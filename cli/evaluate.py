"""`burstport evaluate`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import track
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from .output import print_json, progress, results
from .train import show_log

COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "tone_mapped_psnr": ("toned", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "lpips": ("LPIPS", ".4f"),
    "delta_e": ("ΔE", ".2f"),
}
CHARTS = {
    "mtf50": ("MTF50 in cycles per output pixel", ".3f"),
    "grid": ("Grid along soft edges, in levels", ".1f"),
    "lamp_halo": ("Error beside night lamps, in levels", ".1f"),
}


def evaluate(
    model: Annotated[str, Argument(help="A model, a checkpoint or a bundle.")],
    data: Annotated[Path, Option(help="Photos, Live Photos, pairs, .npz files, or a published data set.")],
    weights: Annotated[Path | None, Option(help="Weights for the model.")] = None,
    quick: Annotated[bool, Option("--quick", help="Only the main case, and only PSNR.")] = False,
    lpips: Annotated[bool, Option(help="LPIPS downloads VGG-16 once (550 MB), and takes most of the time.")] = True,
    shot: Annotated[float, Option(min=0, max=0.1, help="Shot noise of simulated bursts.")] = 2e-3,
    stops_under: Annotated[float, Option(min=0, max=10, help="Underexpose simulated bursts.")] = 0,
    seed: Annotated[int, Option(min=0, help="For the simulated captures.")] = 0,
    limit: Annotated[int | None, Option(min=1, help="Score only the first pictures.")] = None,
    json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Score a network through the real pipeline, beside the classical baselines."""
    from ..runtime.engine import open_engine
    from ..train.evaluation import suite
    from ..train.evaluation.scoreboard import Options

    show_log()
    options = Options(quick=quick, lpips=lpips, shot=shot, stops_under=stops_under, seed=seed, limit=limit)
    bar = partial(track, description="Scoring", console=progress, transient=True, disable=not progress.is_terminal)
    report = suite.evaluate(open_engine(model, weights), data, options, bar)
    (print_json if json else _print_report)(report)


def _print_report(report: dict[str, Any]) -> None:
    results.print(f"{report['model']} on {report['pictures']} pictures. {report['protocol']}.")
    rows = [(case, method, scores) for case, methods in report["cases"].items() for method, scores in methods.items()]
    shown = {name: column for name, column in COLUMNS.items() if rows and name in rows[0][2]}
    table = Table("case", "method", *(title for title, _ in shown.values()), box=None, pad_edge=False)
    for case, method, scores in rows:
        table.add_row(case, method, *(format(scores[n], form) if n in scores else "" for n, (_, form) in shown.items()))
    gains = Table("PSNR gain, dB", "mean", "worst picture", box=None, pad_edge=False)
    for name, gain in report["gains"].items():
        gains.add_row(name, f"{gain['mean']:+.2f}", f"{gain['worst']:+.2f}")
    if rows:
        results.print(table, "", gains)
    if "captures" in report:
        _print_captures(report["captures"])
    for key, (title, form) in CHARTS.items():
        if key in report:
            results.print(f"\n{title}: " + ", ".join(f"{name} {value:{form}}" for name, value in report[key].items()))


def _print_captures(captures: list[dict[str, Any]]) -> None:
    gains = Table("PSNR gain without the cover, dB", "over bicubic", "from neighbours", box=None, pad_edge=False)
    moments = Table("file", "moment", "s", "served", "blemished", "worst", "at x, y", box=None, pad_edge=False)
    for capture in captures:
        name = Text(capture["file"])
        if "over_bicubic" in capture:
            gains.add_row(name, f"{capture['over_bicubic']:+.2f}", f"{capture['from_neighbours']:+.2f}")
        for each in capture["moments"]:
            row = "{moment}|{seconds:.2f}|{served:.0%}|{blemished} of {smooth}|{worst_ratio:.2f}".format(**each)
            moments.add_row(name, *row.split("|"), "{}, {}".format(*each["worst_at"]) if each["blemished"] else "")
    for table in (gains, moments):
        if table.rows:
            results.print("", table)


def register(app: typer.Typer) -> None:
    app.command()(evaluate)
