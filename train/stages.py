"""Which objective a network trains under, and what stays frozen."""

import torch

from burstport.errors import BurstportError
from burstport.models import Network, load_model
from burstport.models.spynet import SpyNet

from .flow_weights import load_flow_weights
from .objectives import AdversarialObjective, FlowObjective, LiveObjective, Objective, RawObjective
from .recipes import DEFAULTS
from .settings import Settings


def choose_objective(network: Network, settings: Settings, dtype: torch.dtype) -> Objective:
    if "flow" not in DEFAULTS[network.description.name].stages and (settings.stage == "flow" or settings.flow_weights):
        raise BurstportError(f"{network.description.name} has no flow network. Only mca-ssm:paper has one.")
    return OBJECTIVES[network.description.capture](network, settings, dtype, _load_teacher(network, settings))


def _live_objective(network: Network, settings: Settings, dtype: torch.dtype, teacher: Network | None) -> Objective:
    if settings.stage == "adversarial":
        raise BurstportError("The adversarial stage is for the RAW networks. Leave --stage out for lpenet.")
    perceptual = DEFAULTS[network.description.name].perceptual if settings.perceptual is None else settings.perceptual
    return LiveObjective(network, dtype, teacher, perceptual=perceptual)


def _raw_objective(network: Network, settings: Settings, dtype: torch.dtype, teacher: Network | None) -> Objective:
    if "flow" in DEFAULTS[network.description.name].stages:
        flow_network = network.get_submodule("flow_network")
        assert isinstance(flow_network, SpyNet)
        if settings.flow_weights:
            load_flow_weights(flow_network, settings.flow_weights)
        network.requires_grad_(settings.stage != "flow")
        learns = settings.stage == "flow" or not (network.trained or settings.flow_weights)
        flow_network.requires_grad_(learns)
        if learns and settings.stage == "adversarial":
            raise BurstportError("The flow network is untrained. Give --weights or --flow-weights.")
        if learns:
            return FlowObjective(network, dtype, teacher, alone=settings.stage == "flow")
    objective = (AdversarialObjective if settings.stage == "adversarial" else RawObjective)(network, dtype, teacher)
    # In int8 a cut changes the rounding everywhere, and the network would blur its picture to lessen that.
    objective.seam_loss = not settings.int8
    return objective


OBJECTIVES = {"raw-burst": _raw_objective, "live-photo": _live_objective}


def _load_teacher(network: Network, settings: Settings) -> Network | None:
    if settings.teacher is None:
        return None
    if not settings.teacher.is_file():
        raise BurstportError(f"There is no checkpoint {settings.teacher}. Give the teacher's model.safetensors.")
    model = network.description.model
    # Checkpoints from elsewhere, such as LPENet's authors', do not name their model.
    ours = settings.teacher.suffix.lower() == ".safetensors"
    teacher = load_model(settings.teacher) if ours else load_model(f"{model}:paper", settings.teacher)
    if teacher.description.model != model:
        raise BurstportError(f"{teacher.description.name} cannot teach {model}. Give a checkpoint of {model}:paper.")
    return teacher
