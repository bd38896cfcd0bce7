"""The names of the built-in networks, which can be looked up without importing PyTorch."""

from pathlib import Path

# Each module has `build(preset, shape) -> Network`, and the `FIRST_SHAPES` of its presets.
MODELS = {
    "mfsr-gan": "burstport.models.mfsr_gan",
    "mca-ssm": "burstport.models.mca_ssm",
    "lpenet": "burstport.models.lpenet",
}


def is_built_in(model: str | Path) -> bool:
    """Whether `model` names a built-in network, such as "mca-ssm:tiny". "./mca-ssm" and any `Path` name a file."""
    return isinstance(model, str) and model.strip().lower().partition(":")[0] in MODELS
