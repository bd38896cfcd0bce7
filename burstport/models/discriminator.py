"""MFSR-GAN's discriminator."""

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from burstport.models.blocks.layers import conv


class Discriminator(nn.Module):
    """ESRGAN's VGG-style critic. Its logits are compared between real and generated batches (relativistic loss).

    Spectral norm stands in for batch norm, whose statistics are poor at the paper's batch of four.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        for outputs in (width, 2 * width, 4 * width, 8 * width, 8 * width):
            layers += [spectral_norm(conv(inputs, outputs)), nn.LeakyReLU(0.2)]
            layers += [spectral_norm(conv(outputs, outputs, 4, stride=2)), nn.LeakyReLU(0.2)]
            inputs = outputs
        self.features = nn.Sequential(*layers)
        self.score = nn.Sequential(nn.Linear(inputs, 100), nn.LeakyReLU(0.2), nn.Linear(100, 1))

    def forward(self, image: Tensor) -> Tensor:
        """(B, 3, H, W), at least 32×32 -> logits (B, 1)."""
        return self.score(self.features(image).mean((2, 3)))
