"""The float network that a user's bundle is scored beside."""

import logging

from ...runtime.engine import Engine, LoadedBundle
from ...runtime.parity.cases import ReferenceEngine, can_run_reference

log = logging.getLogger(__name__)


def float_network(engine: Engine) -> dict[str, Engine]:
    """The bundle's float graph, by its name in reports. A built-in network has none: it can be scored itself."""
    if not isinstance(engine, LoadedBundle) or not (engine.description and engine.description.wiring):
        return {}
    if not can_run_reference(engine.bundle):
        log.warning("The float network is left out. It needs PyTorch and the bundle's reference.")
        return {}
    return {"float network": ReferenceEngine(engine.bundle)}
