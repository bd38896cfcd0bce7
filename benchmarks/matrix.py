"""The table of network × target × precision in docs/targets.md, from real exports and `verify`.

python -m benchmarks.matrix [--networks N ...] [--targets T ...] [--precisions P ...] [--write]

Each cell is kept in --results, and is run again only if its network's weights change, or with --again.
A cell with no result there keeps what the page says, and is marked once that is of earlier weights.
"""

import argparse
import hashlib
import importlib.util
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from burstport.bundle import Bundle
from burstport.errors import BurstportError
from burstport.export import export
from burstport.export.targets import TARGET_MODULES, find_target
from burstport.export.tile_size import with_tile
from burstport.files import whole_file
from burstport.models import MODELS, Network, load_model
from burstport.runtime.parity.verify import verify
from burstport.runtime.runners.tensorrt import build_engine

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "targets.md"
NETWORKS = [*MODELS, *(f"{model}:paper" for model in MODELS)]
PRECISIONS = ["fp16", "int8", "fp32", "int8-weights", "palettized"]
PAPER_CELLS = {("coreml", "fp32"), ("tensorrt", "fp32")}
SLOW_RUNTIMES = ("executorch-qnn", "coreai")  # they take from many seconds to minutes for each whole tile
SMALL_TILES = {"mfsr-gan": 48, "mca-ssm": 64, "lpenet": 128}
GPU_CELLS = {("litert", "fp16")}  # verified on the GPU delegate too
NOT_RUN, OUTDATED = "not run", " †"
TABLE = re.compile(r"^\| preset \|.*\n(?:\|.*\n)*(?:\n<!-- weights: (.*) -->\n)?", re.MULTILINE)
DIGITS = 8  # of a digest, in the page


def cells(network: str) -> Iterator[tuple[str, str]]:
    for target in TARGET_MODULES:
        for precision in find_target(target).precisions:
            if network in MODELS or (target, precision) in PAPER_CELLS:
                yield target, precision


def weights_digest(network: Network) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def run_cell(name: str, target: str, precision: str) -> dict[str, Any]:
    network = load_model(name)
    if target in SLOW_RUNTIMES:
        with_tile(network, SMALL_TILES[name])
    with tempfile.TemporaryDirectory() as folder:
        bundle = export(network, None, Path(folder, "bundle"), target, precision)
        result, entry = verify(bundle, threads=1, save=False), bundle.entry("forward")
        return {
            "weights": weights_digest(network),
            "evidence": result.evidence,
            "worst": result.worst,
            "problems": result.problems,
            "delegate_calls": entry.delegate_calls,
            "outside": sum(op.count for op in entry.outside_delegate),
            "builds": builds_in_rtx(bundle) if target == "tensorrt" else None,
            "gpu": describe_on_gpu(bundle) if (target, precision) in GPU_CELLS else None,
        }


def describe_on_gpu(bundle: Bundle) -> str:
    result = verify(bundle, compute_units="gpu", save=False)
    left = result.compute_plans["forward"].get("cpu")
    notes = [f"{left} on the CPU"] * bool(left) + ["**fails the gate**"] * (not result.passed)
    return ", ".join([f"{result.worst['tone_mapped_psnr']:.1f} dB on the GPU", *notes])


def builds_in_rtx(bundle: Bundle) -> bool | None:
    """Whether TensorRT-RTX, which needs no GPU, builds an engine from each artifact. None if it is not installed."""
    if not importlib.util.find_spec("tensorrt_rtx_bindings"):
        return None
    trt = importlib.import_module("tensorrt_rtx_bindings")
    try:
        return all(build_engine(trt, x.read_bytes(), trt.Logger(trt.Logger.ERROR)) for x in bundle.artifacts.values())
    except BurstportError:
        return False


def result_path(folder: Path, *cell: str) -> Path:
    return folder / f"{'_'.join(cell).replace(':', '-')}.json"


def read_result(path: Path, weights: str) -> dict[str, Any] | None:
    """The kept result, unless it is of other weights than those with the digest `weights`."""
    result = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else None
    return result if result and result["weights"] == weights else None


def describe(result: dict[str, Any]) -> str:
    decibels = result["worst"].get("tone_mapped_psnr")
    notes = [
        *([f"{decibels:.1f} dB"] if decibels is not None else []),
        *(["**fails the gate**"] if result["problems"] else []),
        *([f"{result['delegate_calls']} calls"] if result["delegate_calls"] not in (None, 1) else []),
        *([f"{result['outside']} outside"] if result["outside"] else []),
        *({True: ["builds"], False: ["**does not build**"], None: []}[result["builds"]]),
        *filter(None, [result.get("gpu")]),
    ]
    return ", ".join(notes)


def read_page(page: str, digests: dict[str, str]) -> dict[tuple[str, ...], dict[str, str]]:
    """The page's table: for each preset, target and precision, its evidence and each model's cell."""
    found = TABLE.search(page)
    assert found
    written_for = dict(item.split("=") for item in (found[1] or "").split())
    titles, _, *lines = ([x.strip() for x in line.split("|")[1:-1]] for line in found[0].splitlines() if "|" in line)
    rows = {tuple(line[:3]): dict(zip(titles[3:], line[3:], strict=True)) for line in lines}
    for (preset, *_), row in rows.items():
        for model in row.keys() & set(MODELS):
            name = f"{model}:{preset}".removesuffix(":mobile")
            if row[model] != NOT_RUN and written_for.get(name) != digests[name][:DIGITS]:
                row[model] = row[model].removesuffix(OUTDATED) + OUTDATED
    return rows


def table(folder: Path, digests: dict[str, str], page: str) -> str:
    earlier, rows = read_page(page, digests), dict[tuple[str, ...], dict[str, str]]()
    for name in NETWORKS:
        model, _, preset = name.partition(":")
        for cell in cells(name):
            key = preset or "mobile", *cell
            row = rows.setdefault(
                key, {"evidence": "unverified"} | dict.fromkeys(MODELS, NOT_RUN) | earlier.get(key, {})
            )
            if result := read_result(result_path(folder, name, *cell), digests[name]):
                row |= {"evidence": result["evidence"], model: describe(result)}
    lines = [["preset", "target", "precision", "evidence", *MODELS], ["---"] * (4 + len(MODELS))]
    lines += [[*key, *row.values()] for key, row in rows.items()]
    weights = " ".join(f"{name}={digest[:DIGITS]}" for name, digest in digests.items())
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n<!-- weights: {weights} -->\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="*", default=NETWORKS, choices=NETWORKS, help="give none to only tabulate")
    parser.add_argument("--targets", nargs="+", default=list(TARGET_MODULES), choices=TARGET_MODULES)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "matrix")
    parser.add_argument("--again", action="store_true", help="ignore the results kept for these cells")
    parser.add_argument("--write", action="store_true", help=f"replace the table in {PAGE.name}")
    chosen = parser.parse_args()

    digests, failed = {name: weights_digest(load_model(name)) for name in NETWORKS}, False
    wanted = [
        (n, t, p) for p in chosen.precisions for n in chosen.networks for t in chosen.targets if (t, p) in cells(n)
    ]
    for cell in wanted:
        path = result_path(chosen.results, *cell)
        if chosen.again or not read_result(path, digests[cell[0]]):
            try:
                result = run_cell(*cell)
            except BurstportError as error:
                print(*cell, error, file=sys.stderr)
                failed = True
                continue
            with whole_file(path) as scratch:
                scratch.write_text(json.dumps(result), encoding="utf-8")
            print(*cell, describe(result), *result["problems"][:1], file=sys.stderr)
    page = PAGE.read_text(encoding="utf-8")
    print(text := table(chosen.results, digests, page))
    if chosen.write:
        with whole_file(PAGE) as scratch:
            scratch.write_text(TABLE.sub(text, page), encoding="utf-8")
    sys.exit(failed)


if __name__ == "__main__":
    main()
