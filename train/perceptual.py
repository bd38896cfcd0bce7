"""Distances in the features of an ImageNet VGG-16: LPIPS, and LPENet's perceptual loss."""

import os
from importlib.metadata import distribution
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torchvision.models.vgg import cfgs, make_layers

from burstport.errors import BurstportError, require

REPOSITORY = "timm/vgg16.tv_in1k"  # torchvision's weights, which LPIPS was calibrated on, as safetensors
LOCAL_COPY = "BURSTPORT_VGG16"
TAPS = (3, 8, 15, 22, 29)  # the last ReLU of each stage


class VggFeatures(nn.Module):
    normalization: Tensor

    def __init__(self, weights: Path, stages: int = 5) -> None:
        super().__init__()
        self.layers = make_layers(cfgs["D"])[: TAPS[stages - 1] + 1].requires_grad_(False)
        imagenet = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        self.register_buffer("normalization", imagenet.view(2, 3, 1, 1).contiguous(), persistent=False)
        try:
            with safe_open(weights, "pt") as file:
                self.layers.load_state_dict(
                    {key: file.get_tensor(f"features.{key}") for key in self.layers.state_dict()}
                )
        except (OSError, SafetensorError, RuntimeError) as error:
            raise BurstportError(
                f"{weights} is not VGG-16. Set {LOCAL_COPY} to model.safetensors of {REPOSITORY}."
            ) from error

    def forward(self, picture: Tensor) -> list[Tensor]:
        """Each stage's features of (B, 3, H, W) in [0, 1]."""
        mean, deviation = self.normalization
        x, features = ((picture - mean) / deviation).contiguous(memory_format=torch.channels_last), []
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in TAPS:
                features.append(x)
        return features


class Lpips(nn.Module):
    """Zhang et al.'s LPIPS 0.1 in its VGG form, with their linear heads as torchmetrics ships them."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        require("train", "torchmetrics")
        path = distribution("torchmetrics").locate_file("torchmetrics/functional/image/lpips_models/vgg.pth")
        heads = torch.load(str(path), map_location="cpu", weights_only=True)
        self.features = VggFeatures(weights)
        self.heads = nn.ParameterList(heads[f"lin{stage}.model.1.weight"] for stage in range(5)).requires_grad_(False)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Two (B, 3, H, W) pictures in [0, 1] -> (B,)."""
        stages = zip(self.features(a), self.features(b), self.heads, strict=True)
        distances = [
            F.conv2d((F.normalize(x) - F.normalize(y)).square_(), head).mean((1, 2, 3)) for x, y, head in stages
        ]
        return torch.stack(distances).sum(0)


def fetch_vgg() -> Path:
    """The weights named by BURSTPORT_VGG16, or else the Hugging Face hub's, which are cached after one download."""
    if LOCAL_COPY in os.environ:
        return Path(os.environ[LOCAL_COPY])
    require("train", "huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub raises its HTTP client's errors too, and that client changes between versions
        raise BurstportError(
            f"VGG-16 could not be fetched from the Hugging Face hub ({type(error).__name__}). Download "
            f"model.safetensors of {REPOSITORY} elsewhere, and set {LOCAL_COPY} to its path."
        ) from error
