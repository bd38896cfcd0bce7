"""The benchmark's tables, in Markdown, and putting them in the manual."""

import re
from dataclasses import dataclass, field

from .peers import PEERS

TITLES = {"executorch": "ExecuTorch", "onnx": "ONNX Runtime", "litert": "LiteRT", "coreai": "Core AI"}
NOT_MEASURED, CANNOT_RUN = "", "fails"


@dataclass
class Row:
    """One case on one target. Each figure is by contender: "stock", "ours", or a peer. A time is None if it fails."""

    case: str
    ms: dict[str, float | None] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)
    instructions: dict[str, int] = field(default_factory=dict)

    def cells(self) -> dict[str, str]:
        """Only the columns that were measured."""
        cells = {"case": f"`{self.case}`"}
        cells |= {f"{name} ms": CANNOT_RUN if ms is None else f"{ms:,.1f}" for name, ms in self.ms.items()}
        cells |= {f"{name} MB": f"{size:,.0f}" for name, size in self.megabytes.items()}
        cells |= {f"{name} ARM": f"{count / 1e6:,.0f}" for name, count in self.instructions.items()}
        if (stock := self.ms.get("stock")) and (ours := self.ms.get("ours")):
            cells["speed-up"] = f"**{stock / ours:.2f}×**"
        if "stock" in self.instructions:
            cells["ARM ratio"] = f"**{self.instructions['stock'] / self.instructions['ours']:.2f}×**"
        return cells


def columns(target: str) -> list[str]:
    on_phones = ["stock ARM", "ours ARM", "ARM ratio", *(f"{name} ms" for name in PEERS)]
    return ["case", "stock ms", "ours ms", "speed-up", *on_phones * (target == "executorch"), "stock MB", "ours MB"]


def table(target: str, rows: list[dict[str, str]]) -> str:
    titles = columns(target)
    lines = [" | ".join(titles), *(" | ".join(row.get(title, NOT_MEASURED) for title in titles) for row in rows)]
    head, *body = (f"| {line} |\n" for line in lines)
    return head + "|---|" + "--:|" * (len(titles) - 1) + "\n" + "".join(body)


def updated(page: str, target: str, row: Row, order: list[str]) -> str:
    """`page`, with the figures of `row` in the first table of cases under the target's heading. Other figures stay."""
    found = re.search(rf"^#+ {TITLES[target]}\n.*?((?=^\| case )(?:^\|[^\n]*\n)+)", page, re.MULTILINE | re.DOTALL)
    if found is None:
        raise SystemExit(f"The page has no table under a heading {TITLES[target]}.")
    titles, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in found[1].splitlines())
    rows = {cells[0]: dict(zip(titles, cells, strict=True)) for cells in body}
    rows.setdefault(row.cells()["case"], {}).update(row.cells())
    listed = [rows[f"`{case}`"] for case in order if f"`{case}`" in rows]
    return page[: found.start(1)] + table(target, listed) + page[found.end(1) :]
