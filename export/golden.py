"""The golden cases of a bundle: inputs, and what PyTorch makes of them."""

import numpy as np

from burstport.bundle import Case
from burstport.models import EntryPoint
from burstport.scenes import Scene

from .eager import run

TRACED = "traced"
SCENES = {
    TRACED: Scene(seed=0),
    "other": Scene(seed=101),
    "dark": Scene(seed=102, stops_under=4),
    "gradient": Scene(seed=103, kind="gradient"),
}


def golden_cases(entry: EntryPoint) -> list[Case]:
    """The traced inputs first. A varied input that the network itself cannot take is left out."""
    cases: list[Case] = []
    for name, scene in SCENES.items():
        inputs = entry.make_inputs(scene)
        case = Case(name, [x.contiguous().numpy() for x in inputs], run(entry.module, inputs))
        repeats = any(all(map(np.array_equal, case.inputs, earlier.inputs)) for earlier in cases)
        if not cases or (not repeats and all(np.isfinite(output).all() for output in case.outputs)):
            cases.append(case)
    return cases
