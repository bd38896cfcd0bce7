"""Each network's defaults. The `paper` rows are the papers' own; the others suit small networks."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from burstport.errors import BurstportError
from burstport.models import Network

from .settings import Mix, Optimizer, Settings, Stage


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int
    patch: int
    lr: float
    final_lr: float  # as a share of `lr`
    optimizer: Optimizer


@dataclass(frozen=True)
class Defaults:
    recipe: Recipe
    stages: Mapping[Stage, Recipe] = field(default_factory=dict)  # those with a recipe of their own
    fine_tuning: float = 1.0  # the share of the learning rate that trained weights start at
    min_patch: int = 8
    plain_l1: bool = True  # or else `linear_light_loss`
    ms_ssim: bool = False
    perceptual: bool = False
    discriminator_width: int = 64
    zurich_mix: Mix = "benchmark"


_SMALL_RAW = Defaults(
    Recipe(steps=50_000, batch=4, patch=32, lr=6e-3, final_lr=0.01, optimizer="soap"),
    {"adversarial": Recipe(steps=20_000, batch=4, patch=32, lr=2e-4, final_lr=0.01, optimizer="adam")},
    fine_tuning=0.2,
    plain_l1=False,
    discriminator_width=16,
    zurich_mix="varied",
)
_SMALL_LIVE = Defaults(
    Recipe(steps=50_000, batch=4, patch=128, lr=1e-3, final_lr=0.01, optimizer="muon"), fine_tuning=0.2, min_patch=32
)
DEFAULTS = {
    "mfsr-gan:paper": Defaults(
        Recipe(steps=300_000, batch=4, patch=64, lr=5e-4, final_lr=0.01, optimizer="adam"), ms_ssim=True
    ),
    "mfsr-gan:mobile": _SMALL_RAW,
    "mfsr-gan:tiny": replace(_SMALL_RAW, discriminator_width=4),
    "mca-ssm:paper": Defaults(
        Recipe(steps=300_000, batch=4, patch=48, lr=1e-4, final_lr=0.01, optimizer="adam"),
        {"flow": Recipe(steps=10_000, batch=8, patch=24, lr=8e-4, final_lr=0.01, optimizer="soap")},
    ),
    "mca-ssm:mobile": _SMALL_RAW,
    "mca-ssm:tiny": replace(_SMALL_RAW, discriminator_width=4),
    "lpenet:paper": Defaults(
        Recipe(steps=200_000, batch=12, patch=256, lr=2e-4, final_lr=0.02, optimizer="muon"),
        min_patch=32,
        perceptual=True,
    ),
    "lpenet:mobile": _SMALL_LIVE,
    "lpenet:tiny": _SMALL_LIVE,
}


def choose_recipe(network: Network, settings: Settings, started: Mapping[str, str] | None = None) -> Recipe:
    """The network's recipe, with the user's choices in place of its own.

    A run that was `started` with these settings keeps its recipe, even if the defaults have changed since.
    """
    description = network.description
    defaults, multiple = DEFAULTS[description.name], description.multiple
    usual = replace(defaults.recipe, lr=defaults.recipe.lr * (defaults.fine_tuning if network.trained else 1))
    recipe = defaults.stages.get(settings.stage, usual)
    recipe = replace(recipe, patch=-(-recipe.patch // multiple) * multiple)
    if started and started.get("model") == description.name:
        recipe = replace(recipe, **{name: type(value)(started[name]) for name, value in asdict(recipe).items()})
    chosen = {name: getattr(settings, name) for name in ("steps", "batch", "patch", "lr", "optimizer")}
    recipe = replace(recipe, **{name: value for name, value in chosen.items() if value is not None})
    if recipe.patch % multiple or recipe.patch < defaults.min_patch:
        raise BurstportError(
            f"--patch must be a multiple of {multiple} for {description.name}, from {defaults.min_patch} up."
        )
    return recipe
