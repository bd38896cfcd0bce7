"""Small networks written the way that research code is, CUDA-only imports and all."""

import torch
import torch.nn.functional as F
import torchvision
from einops import rearrange
from torch import nn

import burstport.export  # noqa: F401 - makes the next two importable

# isort: split
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from mmcv.ops import ModulatedDeformConv2d, ModulatedDeformConv2dPack, modulated_deform_conv2d


def flow_warp(x, flow, padding_mode):
    _, _, h, w = x.shape
    ys, xs = torch.meshgrid(torch.arange(h, dtype=x.dtype), torch.arange(w, dtype=x.dtype), indexing="ij")
    grid = torch.stack((xs, ys), 2) + flow.permute(0, 2, 3, 1)
    grid[..., 0] = 2 * grid[..., 0] / (w - 1) - 1
    grid[..., 1] = 2 * grid[..., 1] / (h - 1) - 1
    return F.grid_sample(x, grid, padding_mode=padding_mode, align_corners=True)


class FlowGuided(ModulatedDeformConv2d):
    def __init__(self, width):
        super().__init__(width, width, 3, padding=1, deform_groups=2)
        self.predict = nn.Conv2d(2 * width + 2, 27 * self.deform_groups, 3, 1, 1)

    def forward(self, x, guide, flow):
        first, second, mask = self.predict(torch.cat([*guide, flow], 1)).chunk(3, 1)
        offset = 10 * torch.tanh(torch.cat([first, second], 1)) + flow.flip(1).repeat(1, first.size(1), 1, 1)
        settings = (self.stride, self.padding, self.dilation, self.groups, self.deform_groups)
        return modulated_deform_conv2d(x, offset, mask.sigmoid(), self.weight, self.bias, *settings)


class Recurrent(nn.Module):
    """In the style of BasicVSR++: flow-guided propagation, with several inputs and a dict of outputs."""

    def __init__(self, width=8):
        super().__init__()
        self.embed, self.align, self.out = nn.Conv2d(3, width, 3, 1, 1), FlowGuided(width), nn.Conv2d(width, 12, 1)

    def forward(self, clip, flows):
        state = self.embed(clip[:, 0])
        features = self.embed(clip[:, 1])
        guide = [flow_warp(state, flows[:, 0], "border"), flow_warp(features, 0.1 * flows[:, 0], "reflection")]
        state = features + self.align(state, guide, flows[:, 0])
        picture = F.pixel_shuffle(self.out(F.leaky_relu(state, 0.1, inplace=True)), 2)
        picture += F.interpolate(clip[:, 1], scale_factor=2, mode="bicubic")
        return {"picture": picture, "state": state}

    def example_inputs(self):
        return torch.rand(1, 2, 3, 16, 20), torch.randn(1, 1, 2, 16, 20)


class Pyramid(nn.Module):
    """In the style of EDVR: cascaded alignment, then temporal and spatial attention."""

    def __init__(self, width=8):
        super().__init__()
        self.embed = nn.Conv2d(3, width, 3, 1, 1)
        self.align = ModulatedDeformConv2dPack(width, width, 3, stride=1, padding=1, deformable_groups=2)
        nn.init.normal_(self.align.conv_offset.weight, std=0.3)
        self.norm, self.out = nn.GroupNorm(2, 3 * width), nn.Conv2d(6 * width, 3, 1)

    def forward(self, clip):
        b, t, _, h, w = clip.shape
        aligned = self.align(self.embed(clip.view(-1, 3, h, w))).view(b, t, -1, h, w)
        weights = torch.cat([torch.sum(aligned[:, i] * aligned[:, t // 2], 1).unsqueeze(1) for i in range(t)], 1)
        weights = weights.sigmoid().unsqueeze(2).expand_as(aligned).contiguous().view(b, -1, h, w)
        x = self.norm(aligned.view(b, -1, h, w) * weights)
        pooled = torch.cat([F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1)], 1)
        return F.interpolate(self.out(pooled), size=(h, w), mode="bilinear") * x.max(1, keepdim=True)[0]

    def example_inputs(self):
        return (torch.rand(1, 3, 3, 16, 20),)


class Transposed(nn.Module):
    """In the style of Burstormer: einops, a hand-written LayerNorm, channel attention, torchvision's layer."""

    def __init__(self, width=8):
        super().__init__()
        self.embed, self.qkv = nn.Conv2d(4, width, 3, padding=1), nn.Conv2d(width, 3 * width, 1)
        self.temperature = nn.Parameter(torch.ones(2, 1, 1))
        self.offsets = nn.Conv2d(2 * width, 54, 3, padding=1)
        self.deform = torchvision.ops.DeformConv2d(width, width, 3, padding=1, groups=2)

    def forward(self, burst):
        x = self.embed(burst[0])
        tokens = rearrange(x, "b c h w -> b (h w) c")
        tokens = (tokens - tokens.mean(-1, keepdim=True)) / (tokens.var(-1, keepdim=True, unbiased=False) + 1e-5).sqrt()
        parts = self.qkv(rearrange(tokens, "b (h w) c -> b c h w", h=x.shape[2])).chunk(3, 1)
        q, k, v = (rearrange(part, "b (n c) h w -> b n c (h w)", n=2) for part in parts)
        attention = (F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).transpose(-2, -1) * self.temperature).softmax(-1)
        x = x + (attention @ v).reshape(x.shape)
        predicted = self.offsets(torch.cat([torch.repeat_interleave(x[:1], len(x), dim=0), x], 1))
        return self.deform(x, predicted[:, :36], predicted[:, 36:].sigmoid())

    def example_inputs(self):
        return (torch.rand(1, 3, 4, 12, 16),)


class FourWays(nn.Module):
    """In the style of MambaIR: four directions as groups of one scan."""

    def __init__(self, width=8, state=4):
        super().__init__()
        self.selective_scan = selective_scan_fn
        self.embed, self.norm = nn.Conv2d(3, width, 3, padding=1), nn.LayerNorm(width)
        self.project = nn.Parameter(torch.randn(4, 1 + 2 * state, width))
        self.widen, self.step_bias = nn.Parameter(torch.randn(4, width, 1)), nn.Parameter(torch.randn(4, width) - 4)
        self.log_rates, self.skips = nn.Parameter(torch.rand(4 * width, state)), nn.Parameter(torch.ones(4 * width))

    def forward(self, picture):
        x = F.silu(self.embed(picture))
        b, c, h, w = x.shape
        both = torch.stack([x.view(b, c, -1), x.transpose(2, 3).contiguous().view(b, c, -1)], 1)
        xs = torch.cat([both, torch.flip(both, dims=[-1])], 1)
        steps, Bs, Cs = torch.einsum("bkdl,kcd->bkcl", xs, self.project).split([1, 4, 4], 2)
        steps = torch.einsum("bkrl,kdr->bkdl", steps, self.widen).contiguous().float().view(b, -1, h * w)
        rates, bias = -torch.exp(self.log_rates.float()), self.step_bias.view(-1)
        ys = self.selective_scan(
            xs.float().view(b, -1, h * w),
            steps,
            rates,
            Bs,
            Cs,
            self.skips,
            z=None,
            delta_bias=bias,
            delta_softplus=True,
        ).view(b, 4, c, -1)
        ys = ys[:, :2] + torch.flip(ys[:, 2:], dims=[-1])
        y = ys[:, 0] + ys[:, 1].view(b, c, w, h).transpose(2, 3).contiguous().view(b, c, -1)
        return self.norm(y.transpose(1, 2).contiguous().view(b, h, w, c))

    def example_inputs(self):
        return (torch.rand(1, 3, 8, 12),)


NETWORKS = (Recurrent, Pyramid, Transposed, FourWays)
