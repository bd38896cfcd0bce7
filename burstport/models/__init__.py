"""The built-in networks."""

from burstport.errors import require

require("torch", "torch", "torchvision")

from burstport.model_names import MODELS  # noqa: E402
from burstport.models.catalogue import PRESETS, build_model, load_model, save_weights  # noqa: E402
from burstport.models.network import EntryPoint, Network  # noqa: E402

__all__ = ["MODELS", "PRESETS", "EntryPoint", "Network", "build_model", "load_model", "save_weights"]
