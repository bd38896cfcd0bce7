"""The manual, followed as a newcomer would. Every command must parse; those that need no device also run."""

import ast
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import typer
from raw_helpers import make_burst, write_burst

from burstport.cli.main import app
from burstport.scenes import Scene

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for glob in ("README.md", "docs/**/*.md", "burstport/**/*.md")
    for path in ROOT.glob(glob)
)
# The rest need a device, a real capture, a data set, or minutes of training.
RUNNABLE = {
    "README.md": r"export mfsr|verify bundle$|bench bundle$|run burst|report",
    "docs/export.md": r".",
    "docs/run.md": r"run burst/ -o photo.jpg$",
    "docs/evaluation.md": r"evaluate bundle",
    "docs/quantization.md": r"export mfsr-gan --precision int8 --calibration|verify",
    "docs/targets.md": r".",
    "docs/tuning.md": r"tune mfsr-gan",
}
RELEASED_NAMES = """
    android_bench.Android android_bench.Qemu ios_bench.IPhone export.export export.tune
    export.lowerings.rewriting.lowering media.live.read_live_photo metrics.mtf50 models.load_model ops.selective_scan
    runtime.bench runtime.load runtime.run runtime.verify runtime.write_report runtime.engine.open_engine
    runtime.devices.Artifact runtime.devices.Board runtime.devices.Host runtime.devices.Plan
    runtime.devices.run_artifact runtime.live_pipeline.enhance_live_photo runtime.results.read_results
"""


def blocks(page, languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [body for language, body in found if language in languages]


def commands(page):
    lines = "".join(blocks(page, ("sh", ""))).replace("\\\n", " ").splitlines()
    return [shlex.split(line.split(" > ")[0], comments=True)[1:] for line in lines if line.startswith("burstport ")]


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_code_compiles_and_links_lead_somewhere(page):
    group = typer.main.get_command(app)
    for name, *words in commands(page):
        group.commands[name].make_context(name, words)
    for code in blocks(page, ("python",)):
        compile(code, page, "exec")
    text = re.sub(
        r"^```.*?^```|`[^`\n]*`", "", (ROOT / page).read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL
    )
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_every_name_that_a_page_imports_or_mentions_exists(page):
    nodes = [node for code in blocks(page, ("python",)) for node in ast.walk(ast.parse(code))]
    names = [f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    text = (ROOT / page).read_text(encoding="utf-8")
    for name in [*names, *re.findall(r"`(burstport(?:\.\w+)+)", text)]:
        if name.startswith("burstport"):
            pkgutil.resolve_name(name)
    for path in re.findall(r"`((?:burstport|cli|export|runtime|train|tests|benchmarks)/(?:\w+/)*(?:\w+\.py)?)`", text):
        assert (ROOT / path).exists()


@pytest.mark.parametrize("name", RELEASED_NAMES.split())
def test_the_names_in_an_earlier_releases_manual_still_exist(name):
    assert callable(pkgutil.resolve_name(f"burstport.{name}"))


@pytest.mark.parametrize(
    "page",
    [
        "docs/own-networks.md",
        "docs/own-pictures.md",
        "docs/lowerings.md",
        pytest.param("docs/export.md", marks=pytest.mark.slow),
    ],
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = blocks(page, ("python",))
    assert examples
    for code in examples:
        exec(code, {"__name__": "example"})


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE)
def test_commands_run(page, tmp_path):
    for folder in ("burst", "my_burst", "photos"):
        (tmp_path / folder).mkdir()
    for folder in ("burst", "my_burst"):
        write_burst(tmp_path / folder, make_burst())
    cv2.imwrite(str(tmp_path / "photos" / "scene.png"), (255 * Scene().draw(256, 256)).astype("uint8"))
    chosen = [words for words in commands(page) if re.match(RUNNABLE[page], " ".join(words))]
    assert chosen
    earlier = [["export", "mfsr-gan", "--target", "onnx", "-o", "bundle"]] * (page == "docs/evaluation.md")
    for words in earlier + chosen:
        subprocess.run([Path(sys.executable).with_name("burstport"), *words], cwd=tmp_path, check=True)
