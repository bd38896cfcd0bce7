"""One step of the work that an app does around a network, as a bundle records it for whoever ports it."""

from typing import Any, NamedTuple

import numpy as np


class HostStep(NamedTuple):
    parameters: dict[str, Any]  # go into the manifest
    vectors: dict[str, np.ndarray]  # a worked example: arrays named in_* go into the step, and out_* come out
