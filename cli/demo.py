"""`burstport demo`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from burstport.errors import BurstportError

from .options import Threads
from .output import hide_torchao_notice, progress, results

if TYPE_CHECKING:
    from ..runtime.results import Verification

EXPORTS = (("executorch", "fp32"), ("executorch", "int8"), ("onnx", "fp32"))
TIMED_RUNS = 15
BYTES_PER_EXPORT = 3e9
MARKER = ".burstport-demo"  # in a folder whose pictures and report a later demo may replace


def register(app: typer.Typer) -> None:
    app.command("demo")(demo)


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to fill.")] = Path("demo"),
    models: Annotated[list[str] | None, typer.Option("--model", help="Only this network. May be repeated.")] = None,
    threads: Threads = None,
) -> None:
    """Export, verify and time all three networks, and make pictures and a report."""
    from burstport.bundle import Bundle
    from burstport.media.photo import Photo
    from burstport.models import MODELS, load_model

    from ..export.request import check_request
    from ..runtime import bench, load
    from ..runtime.report import write_report
    from ..runtime.report.showcase import make_showcase

    networks = {name.replace(":", "-"): name for name in models or MODELS}
    for model in networks.values():
        load_model(model)  # refuses a wrong name before any work
    plan = {output / f"{name}-{t}-{p}": (name, t, p) for name in networks for t, p in EXPORTS}
    again, page = (output / MARKER).exists(), output / "report.html"
    for path in (page, *(output / f"{name}.png" for name in networks)):
        if path.exists() and not again:
            raise BurstportError(f"{path} exists, and no demo made it. Choose another folder.")
    for folder, (_, target, precision) in plan.items():
        check_request(folder, target, precision, overwrite=again)
    output.mkdir(parents=True, exist_ok=True)
    (output / MARKER).touch()

    jobs = {folder: (networks[name], target, precision) for folder, (name, target, precision) in plan.items()}
    parities = _export_side_by_side(jobs, threads, overwrite=again)

    figures = (Column(title, justify="right") for title in ("parity dB", "gain dB", "median ms", "ms/MP", "peak MB"))
    table, passed = Table("network", "target", "", *figures, box=None, pad_edge=False), True
    for folder, (name, target, precision) in plan.items():
        progress.print(f"Timing {folder.name}")
        bundle = Bundle.open(folder)
        parity, speed = parities[folder], bench(bundle, threads=threads, iterations=TIMED_RUNS)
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


def _export_side_by_side(
    jobs: dict[Path, tuple[str, str, str]], threads: int | None, *, overwrite: bool
) -> dict[Path, Verification]:
    """Export and verify each (model, target, precision). That is mostly Python, so it takes processes."""
    from concurrent.futures import ProcessPoolExecutor

    import psutil

    from ..runtime.engine import thread_count

    cores = thread_count(threads)
    workers = max(1, min(cores, len(jobs), int(psutil.virtual_memory().available / BYTES_PER_EXPORT)))
    progress.print(f"Exporting and verifying {len(jobs)} bundles, {workers} at a time")
    folders = sorted(jobs, key=lambda folder: jobs[folder][2] != "int8")  # the slowest first
    work, parities = partial(_export_and_verify, threads=cores // workers, overwrite=overwrite), {}
    with ProcessPoolExecutor(workers, initializer=hide_torchao_notice) as pool:
        for folder, parity in zip(folders, pool.map(work, folders, map(jobs.get, folders)), strict=True):
            progress.print(f"Wrote {folder}")
            parities[folder] = parity
    return parities


def _export_and_verify(folder: Path, job: tuple[str, str, str], *, threads: int, overwrite: bool) -> Verification:
    import torch

    from burstport.models import load_model

    from ..export import export
    from ..runtime import verify

    torch.set_num_threads(threads)
    model, target, precision = job
    try:
        return verify(export(load_model(model), None, folder, target, precision, overwrite=overwrite), threads=threads)
    except BurstportError as error:
        raise BurstportError(str(error)) from None  # not every subclass survives the way back
