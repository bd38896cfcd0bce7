"""Gathering what the report shows, and writing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from burstport.bundle import Bundle
from burstport.errors import BurstportError
from burstport.files import check_destination, whole_file

from ..latency.bench import bench
from ..parity.gates import describe_figure
from ..parity.verify import verify
from ..results import (
    Benchmark,
    Evaluation,
    Latency,
    Result,
    Verification,
    identify,
    read_evaluations,
    read_result,
    read_results,
    without_paths,
)
from . import charts
from .pictures import Pictures, make_pictures


@dataclass
class Section:
    """One export. It has no bundle if only its results were given."""

    name: str
    target: str
    precision: str
    bundle: Bundle | None = None
    pictures: Pictures | None = None
    results: list[Verification | Benchmark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    """The latest parity and latency of one export, in one setting on one machine."""

    number: int
    section: Section
    parity: Verification | None
    speed: Benchmark | None

    @property
    def latency(self) -> Latency | None:
        return self.speed.entry_points.get("forward") if self.speed else None


def write_report(
    sources: Sequence[str | Path | Bundle],
    output: str | Path,
    *,
    measure: bool = True,
    overwrite: bool = False,
    say: Callable[[str], object] = lambda _: None,
) -> Path:
    """Write one web page about `sources`: bundles, with the results saved in them, and result files.

    With `measure`, a bundle that has not been verified or timed yet is, on this computer.
    """
    output, paths = Path(output), [Path(source) for source in sources]
    if not paths:
        raise BurstportError("A report needs at least one bundle or result.")
    if output.suffix.lower() not in (".html", ".htm"):
        raise BurstportError(f"A report is a web page, so {output} must end in .html.")
    check_destination(output, overwrite=overwrite, inputs=paths)
    sections = _gather(paths)
    for section in sections:
        say(f"{section.name} for {section.target} in {section.precision}")
        _run_here(section, measure)
    rows = _rows(sections)
    judged = [row for row in rows if row.latency and row.parity and "tone_mapped_psnr" in row.parity.worst]

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    page = template.render(
        sections=sections,
        rows=rows,
        judged=judged,
        trade_off=_trade_off(judged) if judged else None,
        charts=charts,
        describe_figure=describe_figure,
        without_paths=without_paths,  # a version 1 result may still hold them
        date=datetime.now(UTC).date().isoformat(),
    )
    with whole_file(output, overwrite=overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return output


def _gather(paths: list[Path]) -> list[Section]:
    sections: dict[str, Section] = {}

    def section_of(export: str, **identity: Any) -> Section:
        return sections.setdefault(export, Section(**identity))

    for path in paths:
        if path.is_file():
            found = [read_result(path)]
        else:
            bundle = Bundle.open(path)
            section_of(**identify(bundle)).bundle, found = bundle, read_results(bundle)
        for result in found:
            section = section_of(result.export, name=result.name, target=result.target, precision=result.precision)
            if all(result.created != known.created for known in section.results):
                section.results.append(result)
    return list(sections.values())


def _run_here(section: Section, measure: bool) -> None:
    """Make the pictures, and any missing results. A failure becomes a note, since the rest of the report holds."""
    if (bundle := section.bundle) is None:
        return
    kinds = {result.kind for result in section.results}
    if changed := bundle.changed_files():
        section.notes.append(f"{changed[0]} is missing or has changed, so saved results may not hold for this bundle.")
    try:
        section.evaluations = list({(x.protocol, x.pictures): x for x in read_evaluations(bundle)}.values())
        if measure and (changed or "verify" not in kinds):
            section.results.append(verify(bundle))
        section.pictures = make_pictures(bundle)
        if measure and "bench" not in kinds:
            section.results.append(bench(bundle))
    except BurstportError as error:
        section.notes.append(without_paths(str(error), bundle.folder))


def _rows(sections: list[Section]) -> list[Row]:
    rows: list[Row] = []
    for section in sections:
        results = sorted(section.results, key=lambda result: result.created)
        parities = {_place(result): result for result in results if isinstance(result, Verification)}
        speeds = {(_place(r), r.threads, *r.cores): r for r in results if isinstance(r, Benchmark)}
        pairs: list[tuple] = [(parities.get(_place(speed)), speed) for speed in speeds.values()]
        pairs += [(parity, None) for place, parity in parities.items() if all(key[0] != place for key in speeds)]
        rows += [Row(len(rows) + at, section, *pair) for at, pair in enumerate(pairs or [(None, None)], 1)]
    return rows


def _place(result: Result) -> tuple[str, ...]:
    return result.machine.device, result.machine.chip, result.compute_units


def _trade_off(rows: list[Row]) -> charts.Chart:
    latencies = [row.latency.median_ms for row in rows if row.latency]
    qualities = [row.parity.worst["tone_mapped_psnr"] for row in rows if row.parity]
    return charts.plot("dots", ("median ms a call", latencies), ("dB against PyTorch", qualities))
