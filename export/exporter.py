"""The export pipeline: capture, lower, convert, and write the bundle."""

import importlib.metadata
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor, nn

from burstport.bundle import MANIFEST, Bundle, Entry, Manifest, TensorSpec, write_manifest
from burstport.errors import BurstportError, require
from burstport.files import check_destination, whole_folder
from burstport.models import EntryPoint

from ..runtime.host_steps import write_host_steps
from ..runtime.reference import save_reference
from .bounds import mark_reach
from .capture import capture
from .cost import total_multiply_adds
from .lowerings import lower, matmul
from .subject import SCENES, TRACED, describe, golden_cases, inference_mode
from .targets import Target, find_target
from .targets.target import Job

# For every target, and before precision is decided, so that each layer is a 2-D convolution or a linear map.
PLAIN_LAYERS = (matmul.conv3d, matmul.shared_matrix, matmul.linear, matmul.fold_scale)


def export(
    module: nn.Module,
    example_inputs: Sequence[Tensor] | Tensor | None,
    out: str | Path,
    target: str = "executorch",
    precision: str = "fp32",
    *,
    overwrite: bool = False,
) -> Bundle:
    """Write `module`, at the sizes of `example_inputs`, as a bundle in the folder `out`.

    A built-in network may take None for its inputs. `overwrite` replaces an earlier bundle, and nothing else.
    """
    out, chosen = Path(out), check_request(Path(out), target, precision, overwrite=overwrite)
    if not isinstance(module, nn.Module):
        raise BurstportError(f"Only a torch.nn.Module can be exported, not {type(module).__name__}.")
    with inference_mode(module), _quiet_converters(), whole_folder(out) as folder:
        subject = describe(module, example_inputs)
        entries = {
            name: _write_entry(name, entry, chosen, precision, folder) for name, entry in subject.entry_points.items()
        }
        tools = {name: importlib.metadata.version(name) for name in ("burstport", "torch", *chosen.packages)}
        steps = subject.description and write_host_steps(subject.description, folder)
        manifest = Manifest(
            subject.name, target, precision, subject.trained, subject.description, tools, steps, entries
        )
        write_manifest(folder, manifest)
    return Bundle(out, manifest)


def check_request(out: Path, target: str, precision: str, *, overwrite: bool) -> Target:
    """Refuse, before any work, what cannot succeed."""
    chosen = find_target(target)
    if precision not in chosen.precisions:
        raise BurstportError(f"{target} has no precision {precision!r}. It has: {', '.join(chosen.precisions)}.")
    require(chosen.extra, *chosen.packages)
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        if not (out / MANIFEST).is_file():
            raise BurstportError(f"{out} exists and is not a bundle. Choose a new or empty folder.")
        check_destination(out, overwrite=overwrite)
        _refuse_to_lose_files(Bundle.open(out))
    return chosen


def _refuse_to_lose_files(bundle: Bundle) -> None:
    for path in bundle.folder.rglob("*"):
        name = path.relative_to(bundle.folder).as_posix()
        if path.is_file() and name not in (MANIFEST, *bundle.manifest.files) and not path.name.startswith("."):
            raise BurstportError(
                f"Replacing {bundle.folder} would delete {path}. Move that file, or choose a new folder."
            )


def _write_entry(name: str, entry: EntryPoint, target: Target, precision: str, folder: Path) -> Entry:
    program = capture(entry.module, entry.make_inputs(SCENES[TRACED]))
    cases = golden_cases(entry)
    inputs = [TensorSpec(n, list(x.shape), x.dtype.name) for n, x in zip(entry.inputs, cases[0].inputs, strict=True)]
    outputs = [
        TensorSpec(n, list(x.shape), x.dtype.name, kind)
        for (n, kind), x in zip(entry.outputs.items(), cases[0].outputs, strict=True)
    ]
    golden = {case.name: f"golden/{name}-{case.name}.npz" for case in cases}
    reference, artifact = f"reference/{name}.safetensors", name + target.suffix
    for part in ("golden", "reference"):
        (folder / part).mkdir(exist_ok=True)
    for case in cases:
        case.save(folder / golden[case.name])
    save_reference(program, folder / reference)

    multiply_adds = total_multiply_adds(program)
    used = lower(program, PLAIN_LAYERS)
    mark_reach(program)
    used += lower(program, target.lowerings)
    converted = target.convert(Job(program, inputs, outputs, precision, target.options, folder / artifact))
    return Entry(artifact, inputs, outputs, golden, reference, multiply_adds, dict(used), **vars(converted))


@contextmanager
def _quiet_converters() -> Iterator[None]:
    """They warn about their own internals, which users can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
