"""What the host does around a network: written into bundles for porting, and replayed on users' captures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstport.burst.gather import network_inputs
from burstport.description import Description
from burstport.errors import BurstportError
from burstport.media.folders import list_files, live_files, raw_frames

from . import raw_steps
from .engine import Engine
from .raw_photo import RawBurst
from .raw_pipeline import raw_description
from .tiling import plan_tiles, spread

HOST_STEPS_VERSION = 1


def write_host_steps(description: Description, folder: Path) -> dict:
    """Write each step's golden vectors under `folder`/host_steps, and return the steps, in order, for the manifest."""
    if description.capture == "raw-burst":
        steps = raw_steps.host_steps(description)
    else:
        from .live_pipeline import host_steps

        steps = host_steps(description)
    (folder / "host_steps").mkdir(exist_ok=True)
    entries = []
    for name, (parameters, vectors) in steps.items():
        file = f"host_steps/{name}.npz"
        np.savez_compressed(folder / file, allow_pickle=False, **vectors)
        entries.append({"name": name, "parameters": parameters, "vectors": file})
    return {"format_version": HOST_STEPS_VERSION, "steps": entries}


def record_inputs(engine: Engine, inputs: Sequence[Path], most: int) -> dict[str, list[tuple[np.ndarray, ...]]]:
    """For each entry point, what `run` would feed it for up to `most` tiles from all over a capture."""
    if engine.description is None:
        raise BurstportError("Camera files fit only the built-in networks. Give this one its inputs as arrays.")
    files = list_files(inputs)
    frames = raw_frames(files)
    if frames:
        description = raw_description(engine)
        *_, burst = RawBurst.open(frames).register(description.frames)
        tiles = spread(plan_tiles(*burst.shape, description), most)
        return {"forward": [network_inputs(burst, description, t.rows.positions, t.columns.positions) for t in tiles]}
    if engine.description.capture == "raw-burst":
        raise BurstportError(
            f"{engine.description.name} takes RAW frames, and {files[0]} is not one. Give a RAW burst."
        )

    from burstport.media.live import read_live_photo

    from . import live_pipeline

    return live_pipeline.record_inputs(engine, read_live_photo(live_files(files)), most)
