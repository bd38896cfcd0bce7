"""What is minimized. An objective holds everything that learns, so that the loop wraps and saves one module."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstport.errors import BurstportError
from burstport.metrics import psnr
from burstport.models import Network
from burstport.models.discriminator import Discriminator
from burstport.torch_internals import map_tensors

from .data.engine import Batch
from .losses import (
    align_to_target,
    blemish_loss,
    end_point_error,
    linear_light_loss,
    ms_ssim_loss,
    relativistic_loss,
    ssim_loss,
)
from .perceptual import VggFeatures, fetch_vgg
from .recipes import DEFAULTS

BORDER_CELLS = 2
BORDER_WEIGHT = 0.25  # not 0: at a photo's own edge there is no halo, and the border is shown
MS_SSIM_WEIGHT = 0.2
ADVERSARIAL_WEIGHT = 0.005
TEACHER_SHARE = 0.5
SEAM_WEIGHT, SEAM_SHARE = 5, 0.125  # the share is of a batch's examples
TRUST_SEAM_WEIGHT, TRUNK_REACH = 0.25, 2  # the reach is in cells, and holds most of a change in trust
MIN_PYRAMID_PATCH = 32
DISTRUST_WEIGHT = 0.001  # so that a frame loses weight only where that clearly mends the picture
FLOW_WEIGHT = 0.01  # per pixel, which puts it near the L1 loss
EVERY_FRAME = slice(None)

Terms = dict[str, Tensor]


class Objective(nn.Module):
    """`forward` returns named, weighted terms, which the loop adds up."""

    gamma = 1.0  # that makes the network's pictures fit for display

    def __init__(self, network: Network, dtype: torch.dtype, teacher: Network | None = None) -> None:
        super().__init__()
        self.network, self.description, self.dtype = network, network.description, dtype
        self.defaults = DEFAULTS[self.description.name]
        self.teacher = teacher.requires_grad_(False) if teacher else None

    def run(self, function: Callable[..., Any], *inputs: Tensor) -> Any:
        """Call a network in the training precision. Losses are taken in float32."""
        with torch.autocast(inputs[0].device.type, self.dtype, enabled=self.dtype != torch.float32):
            return map_tensors(torch.Tensor.float, function(*inputs))

    def distance(self, picture: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(picture, target)

    def fidelity(self, picture: Tensor, batch: Batch) -> Terms:
        """L1 to the truth, shared with L1 to the teacher's picture when distilling."""
        loss = self.distance(*_comparable(picture, batch))
        if self.teacher is None:
            return {"l1": loss}
        taught = self.distance(picture, self.run(self.teacher.eval(), *(batch.teacher_inputs or batch.inputs)))
        return {"l1": (1 - TEACHER_SHARE) * loss, "teacher": TEACHER_SHARE * taught}

    def held_fixed(self, patch: int) -> list[nn.Parameter]:
        """The weights that examples of this side would only make worse."""
        return []

    def trim(self, picture: Tensor) -> Tensor:
        """The part of a patch that is scored."""
        return picture

    def validate(self, batches: list[Batch]) -> tuple[dict[str, float], Tensor]:
        """Scores over all the batches, and the first one's (2, B, 3, H, W) results and targets for display."""
        pairs = [self.trim(torch.stack(_comparable(self.run(self.network, *b.inputs), b))) for b in batches]
        score = psnr(*torch.cat(pairs, 1).cpu().numpy())
        return {"PSNR": score}, pairs[0].clamp(0, 1) ** (1 / self.gamma)


class RawObjective(Objective):
    """Aligned first on real pairs. The `paper` presets have the papers' plain L1, and MFSR-GAN's has MS-SSIM."""

    gamma = 2.2
    seam_loss = True

    def held_fixed(self, patch: int) -> list[nn.Parameter]:
        """A small patch is all border to the pyramid, which then learns to distrust the inside of a real tile."""
        if self.description.registered and self.network.trained and patch < MIN_PYRAMID_PATCH:
            return list(self.network.get_submodule("pyramid").parameters())
        return []

    def trim(self, picture: Tensor) -> Tensor:
        """Drop the border, where the network lacks the context that a tile's halo gives it."""
        border = BORDER_CELLS * 2 * self.description.scale
        return picture[..., border:-border, border:-border]

    def distance(self, picture: Tensor, target: Tensor) -> Tensor:
        if self.defaults.plain_l1:
            return F.l1_loss(picture, target)
        weight = torch.full_like(target[0, 0], BORDER_WEIGHT)
        self.trim(weight).fill_(1)
        return linear_light_loss(picture, target, weight / weight.mean())

    def forward(self, batch: Batch) -> Terms:
        if self.description.registered:
            picture, trust = self.run(partial(self.network, with_trust=True), *batch.inputs)
            terms = self.fidelity(picture, batch) | {"distrust": DISTRUST_WEIGHT * (1 - trust.mean())}
            return terms | self.seam(picture, trust, *batch.inputs)
        picture = self.run(self.network, *batch.inputs)
        terms = self.fidelity(picture, batch)
        if self.defaults.ms_ssim:
            terms["ms-ssim"] = MS_SSIM_WEIGHT * ms_ssim_loss(*_comparable(picture, batch))
        return terms

    def seam(self, picture: Tensor, trust: Tensor, frames: Tensor, motion: Tensor, statistics: Tensor) -> Terms:
        """How a cut changes the picture just past the halo, and the trust that the trunk reads there.

        It teaches the network not to reach further than that.
        The first few examples lose their top and left, and the last few their bottom and right.
        """
        cut, halo, zoom = self.description.multiple, self.description.halo, 2 * self.description.scale
        if not self.seam_loss or frames.shape[-1] <= cut + halo:
            return {}
        few = max(1, int(len(frames) * SEAM_SHARE / 2))

        def cropped(x: Tensor, by: int) -> Tensor:
            return torch.cat([x[:few, ..., by:, by:], x[-few:, ..., :-by, :-by]])

        chosen = torch.cat([statistics[:few], statistics[-few:]])
        network = partial(self.network, with_trust=True)
        tiles, cut_trust = self.run(network, cropped(frames, cut), cropped(motion, cut), chosen)
        kept, whole = cropped(tiles, halo * zoom), cropped(picture, (cut + halo) * zoom)
        blocks = max(1, (halo - TRUNK_REACH) // 2)  # the trust is for blocks of 2×2 cells
        shift = cropped(cut_trust.unflatten(0, (2 * few, -1)), blocks)
        shift = shift - cropped(trust.unflatten(0, (len(frames), -1)), cut // 2 + blocks)
        return {
            "seam": SEAM_WEIGHT * linear_light_loss(kept, whole, kept.new_ones(())),
            "trust seam": TRUST_SEAM_WEIGHT * shift.abs().mean(),
        }


class AdversarialObjective(RawObjective):
    """MFSR-GAN's L1, MS-SSIM and relativistic losses. One backward pass trains both generator and discriminator."""

    def __init__(self, network: Network, dtype: torch.dtype, teacher: Network | None = None) -> None:
        super().__init__(network, dtype, teacher)
        self.discriminator = Discriminator(self.defaults.discriminator_width)

    def forward(self, batch: Batch) -> Terms:
        picture = self.run(self.network, *batch.inputs)
        pair = _comparable(picture, batch)
        # In linear light the discriminator would see little but highlights.
        fake, real = ((each.clamp(min=0) + 1e-3).sqrt() for each in pair)
        on_real, on_fake = self.run(self.discriminator, torch.cat([real, fake.detach()])).chunk(2)
        fixed = {name: value.detach() for name, value in self.discriminator.named_parameters()}
        fooling = self.run(lambda x: torch.func.functional_call(self.discriminator, fixed, (x,)), fake)
        return self.fidelity(picture, batch) | {
            "ms-ssim": MS_SSIM_WEIGHT * ms_ssim_loss(*pair),
            "generator": ADVERSARIAL_WEIGHT * relativistic_loss(fooling, on_real.detach()),
            # Scaled alike, so that its gradient does not swamp the generator's when the two are clipped together.
            "discriminator": ADVERSARIAL_WEIGHT * relativistic_loss(on_real, on_fake),
        }


class FlowObjective(RawObjective):
    """MCA-SSM's flow network on the known motion of synthetic bursts, `alone` or while the rest learns by L1.

    Either way the picture's loss never reaches it, as if it were frozen.
    """

    def __init__(self, network: Network, dtype: torch.dtype, teacher: Network | None = None, *, alone: bool) -> None:
        super().__init__(network, dtype, teacher)
        self.alone, self.flow_network = alone, network.get_submodule("flow_network")

    def forward(self, batch: Batch) -> Terms:
        # A burst's frames teach much the same, so the time is better spent on more bursts.
        frames = slice(1, 2) if self.alone else EVERY_FRAME
        truth, errors = _true_flow(batch, frames), []

        def supervise(level: nn.Module, inputs: tuple[Tensor], step: Tensor) -> Tensor:
            """Each level alone and in its own pixels, as SpyNet was trained. Its input ends with the flow so far."""
            wanted = F.adaptive_avg_pool2d(truth, (step.shape[2], step.shape[3])) * (step.shape[-1] / truth.shape[-1])
            errors.append(end_point_error(inputs[0][:, 6:].float() + step, wanted))
            return step.detach()

        with ExitStack() as hooks:
            for level in self.flow_network.get_submodule("levels").children():
                hooks.enter_context(level.register_forward_hook(supervise))
            if self.alone:
                self._flow(batch, frames)
            terms = {} if self.alone else super().forward(batch)
        return terms | {"flow": FLOW_WEIGHT * torch.stack(errors).mean()}

    def validate(self, batches: list[Batch]) -> tuple[dict[str, float], Tensor]:
        errors = [end_point_error(self._flow(batch), _true_flow(batch)) for batch in batches]
        error = {"flow error": torch.stack(errors).mean().item()}
        if not self.alone:
            scores, pictures = super().validate(batches)
            return scores | error, pictures
        flows = torch.stack([self._flow(batches[0]), _true_flow(batches[0])])[:, :8]
        return error, (F.pad(flows, (0, 0, 0, 0, 0, 1)) / 8 + 0.5).clamp(0, 1)

    def _flow(self, batch: Batch, frames: slice = EVERY_FRAME) -> Tensor:
        demosaic, burst = self.network.get_submodule("demosaic"), batch.inputs[0]
        base, others = (F.pixel_shuffle(demosaic(x.flatten(0, 1)), 2) for x in (burst[:, :1], burst[:, frames]))
        return self.run(self.flow_network, base.repeat_interleave(len(others) // len(base), dim=0), others)


class LiveObjective(Objective):
    """LPENet's L1 on the result, and its colour loss on the low-resolution colour stage."""

    def __init__(self, network: Network, dtype: torch.dtype, teacher: Network | None, *, perceptual: bool) -> None:
        super().__init__(network, dtype, teacher)
        self.vgg = VggFeatures(fetch_vgg(), stages=3) if perceptual else None

    def forward(self, batch: Batch) -> Terms:
        picture, enhanced = self.run(self.network.training_outputs, *batch.inputs)  # type: ignore[arg-type]
        small = F.adaptive_avg_pool2d(batch.target, enhanced.shape[2:])
        terms = self.fidelity(picture, batch)
        terms["colour"] = 10 * F.mse_loss(enhanced, small) + 0.5 * ssim_loss(enhanced, small)
        if self.description.gated:
            terms["blemishes"] = blemish_loss(picture, batch.target)
        if self.vgg:
            features = map(F.mse_loss, self.run(self.vgg, enhanced), self.run(self.vgg, small), strict=True)
            terms["perceptual"] = 0.005 * torch.stack(list(features)).mean()
        return terms


def _comparable(picture: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    return align_to_target(picture, batch.target, batch.alignment) if batch.alignment else (picture, batch.target)


def _true_flow(batch: Batch, frames: slice = EVERY_FRAME) -> Tensor:
    """(B·F, 2, 2H, 2W) in sensor pixels."""
    if batch.flow is None:
        raise BurstportError(
            "The flow network is untrained, and real pairs have no true motion to teach it. "
            "Train on photos first and pass --weights, or give --flow-weights."
        )
    return 2 * F.interpolate(batch.flow[:, frames].flatten(0, 1), scale_factor=2, mode="bilinear")
