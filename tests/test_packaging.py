"""What goes into the wheel, and what pip is asked for on each system."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SETUPTOOLS = SETTINGS["tool"]["setuptools"]


def folder_of(package):
    top = max((name for name in SETUPTOOLS["package-dir"] if f"{package}.".startswith(f"{name}.")), key=len)
    return ROOT.joinpath(SETUPTOOLS["package-dir"][top], *package.removeprefix(top).split("."))


def source_files():
    for folder in SETUPTOOLS["package-dir"].values():
        for path in (ROOT / folder).rglob("*"):
            parts = path.relative_to(ROOT).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__", "xcuserdata")) for part in parts):
                yield path


def test_the_wheel_lists_every_package():
    """setuptools cannot discover packages in several mapped folders, and an editable install hides a missing one."""
    with_code = {path.parent for path in source_files() if path.suffix == ".py"}
    assert with_code == set(map(folder_of, SETUPTOOLS["packages"]))
    assert [folder for folder in with_code if not (folder / "__init__.py").is_file()] == []


def test_the_wheel_holds_every_other_file():
    patterns = [(package, pattern) for package, listed in SETUPTOOLS["package-data"].items() for pattern in listed]
    held = {path for package, pattern in patterns for path in folder_of(package).glob(pattern)}
    assert [path for path in source_files() if path.suffix != ".py" and path not in held] == []


def requirements(extra, environment):
    for requirement in map(Requirement, SETTINGS["project"]["optional-dependencies"][extra]):
        if requirement.name == "burstport":
            yield from (name for inner in requirement.extras for name in requirements(inner, environment))
        elif requirement.marker is None or requirement.marker.evaluate(environment):
            yield requirement.name


@pytest.mark.parametrize(
    ("system", "machine", "left_out"),
    [
        ("linux", "aarch64", {"coremltools", "onnxruntime-qnn"}),
        ("darwin", "arm64", {"onnxruntime-qnn"}),
        ("win32", "AMD64", {"coremltools", "onnxruntime-qnn"}),
    ],
)
def test_all_leaves_out_only_what_has_no_wheel(system, machine, left_out):
    everything = set(requirements("all", {"sys_platform": "linux", "platform_machine": "x86_64"}))
    assert everything - set(requirements("all", {"sys_platform": system, "platform_machine": machine})) == left_out
