"""Each network's defaults. The `paper` rows are the papers' own; the others suit short runs of small networks."""

from dataclasses import dataclass, replace

from burstport.errors import BurstportError
from burstport.models import Network

from .settings import Optimizer, Settings


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int
    patch: int
    lr: float
    final_lr: float  # as a share of `lr`
    optimizer: Optimizer


PAPER = {
    "mfsr-gan": Recipe(steps=300_000, batch=4, patch=64, lr=5e-4, final_lr=0.01, optimizer="adam"),
    "mca-ssm": Recipe(steps=300_000, batch=4, patch=48, lr=1e-4, final_lr=0.01, optimizer="adam"),
    "lpenet": Recipe(steps=200_000, batch=12, patch=256, lr=2e-4, final_lr=0.02, optimizer="muon"),
}
SMALL = {
    "raw-burst": Recipe(steps=50_000, batch=8, patch=32, lr=1e-3, final_lr=0.01, optimizer="muon"),
    "live-photo": Recipe(steps=50_000, batch=4, patch=128, lr=1e-3, final_lr=0.01, optimizer="muon"),
}
ADVERSARIAL = Recipe(steps=20_000, batch=4, patch=32, lr=2e-4, final_lr=0.01, optimizer="adam")
FLOW = Recipe(steps=50_000, batch=4, patch=48, lr=5e-4, final_lr=0.01, optimizer="muon")
FINE_TUNING = 0.2  # of the learning rate
MIN_PATCH = {"raw-burst": 8, "live-photo": 32}


def choose_recipe(network: Network, settings: Settings) -> Recipe:
    """The network's recipe, with the user's choices in place of its own."""
    description = network.description
    if description.preset == "paper":
        recipe = FLOW if settings.stage == "flow" else PAPER[description.model]
    elif settings.stage == "adversarial":
        recipe = ADVERSARIAL
    else:
        recipe = SMALL[description.capture]
        recipe = replace(recipe, lr=recipe.lr * FINE_TUNING) if network.trained else recipe
    multiple, smallest = description.multiple, MIN_PATCH[description.capture]
    recipe = replace(recipe, patch=-(-recipe.patch // multiple) * multiple)
    chosen = {name: getattr(settings, name) for name in ("steps", "batch", "patch", "lr", "optimizer")}
    recipe = replace(recipe, **{name: value for name, value in chosen.items() if value is not None})
    if recipe.patch % multiple or recipe.patch < smallest:
        raise BurstportError(f"--patch must be a multiple of {multiple} for {description.name}, from {smallest} up.")
    return recipe
