"""`burstport demo`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table

from burstport.errors import BurstportError

from .options import Threads
from .output import progress, results

EXPORTS = (("executorch", "fp32"), ("executorch", "int8"), ("onnx", "fp32"))
TIMED_RUNS = 15
MARKER = ".burstport-demo"  # in a folder whose pictures and report a later demo may replace


def register(app: typer.Typer) -> None:
    app.command("demo")(demo)


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to fill.")] = Path("demo"),
    models: Annotated[list[str] | None, typer.Option("--model", help="Only this network. May be repeated.")] = None,
    threads: Threads = None,
) -> None:
    """Export, verify and time all three networks, and make pictures and a report."""
    from burstport.media.photo import Photo
    from burstport.models import MODELS, load_model

    from ..export import export
    from ..export.request import check_request
    from ..runtime import bench, load, verify
    from ..runtime.report import write_report
    from ..runtime.report.showcase import make_showcase

    networks = {name.replace(":", "-"): load_model(name) for name in models or MODELS}
    plan = {output / f"{name}-{t}-{p}": (name, t, p) for name in networks for t, p in EXPORTS}
    again, page = (output / MARKER).exists(), output / "report.html"
    for path in (page, *(output / f"{name}.png" for name in networks)):
        if path.exists() and not again:
            raise BurstportError(f"{path} exists, and no demo made it. Choose another folder.")
    for folder, (_, target, precision) in plan.items():
        check_request(folder, target, precision, overwrite=again)
    output.mkdir(parents=True, exist_ok=True)
    (output / MARKER).touch()

    figures = (Column(title, justify="right") for title in ("parity dB", "gain dB", "median ms", "ms/MP", "peak MB"))
    table, passed = Table("network", "target", "", *figures, box=None, pad_edge=False), True
    for folder, (name, target, precision) in plan.items():
        progress.print(f"{name} for {target} in {precision}: export, verify, bench")
        bundle = export(networks[name], None, folder, target, precision, overwrite=again)
        parity, speed = verify(bundle, threads=threads), bench(bundle, threads=threads, iterations=TIMED_RUNS)
        showcase, latency = make_showcase(load(bundle, threads)), speed.entry_points["forward"]
        if (target, precision) == EXPORTS[0]:
            Photo(showcase.picture).save(output / f"{name}.png", overwrite=again)
        passed &= parity.passed
        table.add_row(
            *(name, target, precision, f"{parity.worst['tone_mapped_psnr']:.0f}" if parity.passed else "FAILED"),
            *(f"{showcase.gain:+.1f}", f"{latency.median_ms:.1f}", f"{speed.ms_per_megapixel:.0f}"),
            f"{latency.peak_memory_bytes / 1e6:.0f}",
        )
    write_report(list(plan), page, overwrite=again)

    results.print("", table, "")
    results.print(
        f"Measured on this computer, not on a phone: {speed.machine.chip}, threads: {speed.threads}. Parity is against "
        "PyTorch. Gain is over the classical method, on a simulated capture of one photograph. "
        "ms/MP is derived from one tile."
    )
    results.print(f"Before-and-after pictures are in {output}. Open {page}.", soft_wrap=True)
    raise typer.Exit(0 if passed else 1)
