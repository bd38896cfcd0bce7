"""How far each registered frame is still out of place, and how far it can be trusted."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.burst.statistics import STATISTICS
from burstport.models.blocks.alignment import DeformableAlignment
from burstport.models.blocks.layers import base_frame, conv, first_frames, for_each_frame, upsample

FRAME_WIDTH = 8  # channels of a single frame's features
TOLERATED_MISMATCH, MAX_MISMATCH = 1.0, 6


class Mismatch(nn.Module):
    """The squared distance from the base frame after alignment, in units of noise and the base's own contrast."""

    channel_mean: Tensor
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.sensitivity = conv(STATISTICS, FRAME_WIDTH, 1)
        self.contrast = conv(FRAME_WIDTH, FRAME_WIDTH)
        self.register_buffer("channel_mean", torch.full((1, FRAME_WIDTH, 1, 1), 1 / FRAME_WIDTH), persistent=False)
        self.register_buffer("window", torch.full((1, 1, 3, 3), 1 / 9), persistent=False)

    def forward(self, aligned: Tensor, summary: Tensor, frames: int) -> Tensor:
        base = first_frames(aligned, frames)
        gain = 8 * torch.sigmoid(4 * self.sensitivity(first_frames(summary, frames))) / (1 + self.contrast(base).abs())
        distance = (aligned - for_each_frame(base, frames)) * for_each_frame(gain, frames)
        squared = F.conv2d(distance.clamp(-16, 16).square(), self.channel_mean)
        return F.conv2d(squared, self.window, padding=1)


class AlignmentPyramid(nn.Module):
    """Three scales of reference difference and alignment, at ½, ¼ and ⅛ of the cells.

    With two `deformable_levels`, the finest is moved along the base frame's gradient instead. There a frame is less
    than a quarter of a pixel out of place, and deformable sampling would take most of the pyramid's time. The flow
    then goes uncorrected: the host's is too good to improve on, and a correction would show at a tile's edge.
    """

    def __init__(self, encoder: nn.Module, deformable_levels: int, hidden: int = 16) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(conv(inputs, FRAME_WIDTH, 4, stride=2) for inputs in (4, FRAME_WIDTH, FRAME_WIDTH))
        self.encoder = encoder
        # Flow and correction stay within one pixel together, which lets the sampling lower to shifted copies.
        self.align = nn.ModuleList(
            DeformableAlignment(FRAME_WIDTH, FRAME_WIDTH + 2, hidden, kernel=1, groups=1, reach=0.5)
            for _ in range(deformable_levels)
        )
        self.propagate = nn.ModuleList(conv(hidden + FRAME_WIDTH, FRAME_WIDTH, 1) for _ in range(deformable_levels - 1))
        self.trust = Mismatch()
        self.finest = GradientAlignment(self.reduce[0]) if deformable_levels == 2 else None

    def forward(self, detail: Tensor, flow: Tensor, summary: Tensor, frames: int) -> tuple[Tensor, Tensor | None]:
        """A weight in (0, 1] for each frame, (B·frames, 1, H/2, W/2), and any correction (y, x) to the flow.

        `flow` is in cells, at the size of the result.
        """
        features = [self.reduce[0](detail)]
        features.append(self.encoder(self.reduce[1](features[0]), summary))
        features.append(self.reduce[2](features[1]))
        flows = [flow / 2]
        for _ in range(2):
            flows.append(F.avg_pool2d(flows[-1], 2) / 2)

        coarser, skipped = None, len(features) - len(self.align)
        for level in reversed(range(len(self.align))):
            x, own_flow = features[skipped + level], flows[skipped + level]
            guide = x - base_frame(x, frames)
            if coarser is not None:
                guide = guide + upsample(self.propagate[level](coarser))
            aligned, hidden, correction = self.align[level](x, torch.cat([guide, own_flow], 1), own_flow)
            if level:
                coarser = torch.cat([hidden, aligned - base_frame(aligned, frames)], 1)
        mismatch = self.trust(aligned, summary, frames)
        # Not a sigmoid, which would saturate early in training, when more frames always help, and stay there.
        if self.finest is None:
            return torch.exp(-mismatch), correction - base_frame(correction, frames)
        mismatch = upsample(mismatch) + self.finest(features[0], first_frames(detail, frames), flow, summary)
        # Noise alone costs a frame no weight.
        return torch.exp(-(mismatch - TOLERATED_MISMATCH).clamp(0, MAX_MISMATCH).square()), None


class GradientAlignment(nn.Module):
    """The mismatch of frames that are aligned to first order. Initializes the layer `features` to smooth colours."""

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.gradient = conv(4, 2 * FRAME_WIDTH, 4, stride=2)
        self.trust = Mismatch()
        smooth, slope = torch.tensor([1, 3, 3, 1]) / 8, torch.tensor([-1, -1, 1, 1]) / 4
        colours = torch.cat([torch.eye(4), torch.randn(FRAME_WIDTH - 4, 4) / 2])[..., None, None] / 2
        with torch.no_grad():
            features.get_parameter("weight").mul_(0.1).add_(colours * torch.outer(smooth, smooth))
            self.gradient.weight.copy_(
                torch.cat([colours * torch.outer(smooth, slope), colours * torch.outer(slope, smooth)])
            )
            self.gradient.get_parameter("bias").zero_()

    def forward(self, features: Tensor, base_detail: Tensor, flow: Tensor, summary: Tensor) -> Tensor:
        frames = len(features) // len(base_detail)
        along_x, along_y = for_each_frame(self.gradient(base_detail), frames).chunk(2, 1)
        return self.trust(features + along_x * flow[:, :1] + along_y * flow[:, 1:], summary, frames)
