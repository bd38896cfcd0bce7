"""What is known of a .tflite without running it here: Burstport's entries in its metadata, and LiteRT's log."""

import re
from pathlib import Path

from burstport.errors import BurstportError, require

GPU_PRECISION = "burstport_gpu_precision"  # "fp16" if all of the graph is safe in it, or else "fp32"
OUTPUT_SHAPES = "burstport_output_shapes"  # as JSON. The file's own have at most four axes


def read_metadata(artifact: Path) -> dict[str, bytes]:
    require("litert", "ai_edge_litert")
    from ai_edge_litert.schema_py_generated import Model

    content = artifact.read_bytes()
    try:
        model = Model.GetRootAs(content)
        entries = {
            entry.Name().decode(): entry.Buffer() for entry in map(model.Metadata, range(model.MetadataLength()))
        }
        return {
            name: model.Buffers(at).DataAsNumpy().tobytes()
            for name, at in entries.items()
            if name.startswith("burstport_")
        }
    except Exception as error:  # whatever reading past a buffer raises
        raise BurstportError(
            f"LiteRT cannot load {artifact}: it is damaged. Export or copy the bundle again."
        ) from error


def gpu_precision(artifact: Path) -> str:
    return "fp16" if read_metadata(artifact).get(GPU_PRECISION) == b"fp16" else "fp32"


def count_operators(artifact: Path) -> int:
    from ai_edge_litert.schema_py_generated import Model

    return Model.GetRootAs(artifact.read_bytes()).Subgraphs(0).OperatorsLength()


def split_in_log(log: str) -> dict[str, int]:
    """How many operators the GPU delegate took and left. It says so only if it left some."""
    found = re.search(r"(\d+|No) operations will run on the GPU, and (?:the remaining|all) (\d+)", log)
    return {"gpu": int(found[1].replace("No", "0")), "cpu": int(found[2])} if found else {}
