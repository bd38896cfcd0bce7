"""Small networks written the way that research code is, CUDA-only imports and all."""

import torch
import torch.nn.functional as F
import torchvision
from einops import rearrange
from torch import nn

import burstport.export  # noqa: F401 - makes the next ones importable

# isort: split
import _ext
from mamba_ssm import Mamba
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from mmcv.ops import ModulatedDeformConv2d, ModulatedDeformConv2dPack, modulated_deform_conv2d
from spatial_correlation_sampler import spatial_correlation_sample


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


class KernelCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, offset, mask, weight, bias):
        return _ext.dcn_v2_forward(x, weight, bias, offset, mask, 3, 3, 1, 1, 1, 1, 1, 1, 1)


class Checked(nn.Module):
    """In the style of BSRT: DCNv2's own extension, a warning about large offsets, and a window mask built by slices."""

    def __init__(self, width=4):
        super().__init__()
        self.offsets, self.deform = nn.Conv2d(width, 27, 3, padding=1), nn.Conv2d(width, width, 3)

    def forward(self, burst):
        first, second, mask = self.offsets(burst).chunk(3, 1)
        offset = torch.cat((first, second), 1)
        offset_mean = torch.mean(torch.abs(offset))
        if offset_mean > 100:
            print(f"Offset mean is {offset_mean}, larger than 100.")
            offset.clamp(-50, 50)
        x = KernelCall.apply(burst, offset, mask.sigmoid(), self.deform.weight, self.deform.bias)
        tokens, regions = torch.roll(x, (-1, -1), (2, 3)).flatten(2).mT, torch.zeros(x.shape[2:]).cuda()
        regions[-1:, :] = 1
        apart = regions.view(1, -1) - regions.view(-1, 1)
        return (tokens @ tokens.mT + apart.masked_fill(apart != 0, -100.0)).softmax(-1) @ tokens

    def example_inputs(self):
        return (torch.rand(2, 4, 4, 6),)


class CostVolume(nn.Module):
    """In the style of DBSR: flow from a cost volume, a validity mask by assignment, and the flow's fraction."""

    def __init__(self, width=4):
        super().__init__()
        self.embed, self.flow = nn.Conv2d(4, width, 3, padding=1), nn.Conv2d(9, 2, 3, padding=1)

    def forward(self, burst):
        base, other = self.embed(burst).split(1)
        flow = self.flow(F.leaky_relu(spatial_correlation_sample(base, other, patch_size=3).flatten(1, 2), 0.1))
        warped = flow_warp(torch.cat([other, other.new_ones(1, 1, *other.shape[2:])], 1), flow, "zeros")
        inside = warped[:, -1:]
        inside[inside > 0.999] = 1.0
        inside[inside < 1.0] = 0.0
        return torch.cat([warped[:, :-1] * inside, flow % 1.0], 1)

    def example_inputs(self):
        return (torch.rand(2, 4, 8, 10),)


class Interpolator(nn.Module):
    """In the style of RIFE: a grid that is cached on the GPU, PReLU, and resizing by factors."""

    def __init__(self):
        super().__init__()
        self.grids = {}
        self.block = nn.Sequential(nn.Conv2d(6, 4, 3, 2, 1), nn.PReLU(4), nn.ConvTranspose2d(4, 3, 4, 2, 1))

    def forward(self, pair):
        estimate = self.block(F.interpolate(pair, scale_factor=1 / 2, mode="bilinear", align_corners=False))
        flow, mask = F.interpolate(estimate, scale_factor=2, mode="bilinear", align_corners=False).split(2, 1)
        if (key := str(flow.size())) not in self.grids:
            across, down = (torch.linspace(-1, 1, side, device="cuda") for side in flow.shape[:1:-1])
            self.grids[key] = torch.stack(torch.meshgrid(across, down, indexing="xy"))[None].to("cuda")
        grid = (self.grids[key] + flow / 4).permute(0, 2, 3, 1)
        warped = F.grid_sample(pair[:, :3], grid, padding_mode="border", align_corners=True)
        return torch.lerp(pair[:, 3:], warped, mask.sigmoid())

    def example_inputs(self):
        return (torch.rand(1, 6, 8, 12),)


class Matting(nn.Module):
    """In the style of Robust Video Matting: torchvision's normalize, odd sizes, and a recurrent state."""

    def __init__(self, width=3):
        super().__init__()
        self.gates, self.candidate = nn.Conv2d(2 * width, 2 * width, 3, padding=1), nn.Conv2d(2 * width, width, 1)

    def forward(self, frame, state):
        x = F.interpolate(frame, scale_factor=0.4, mode="bilinear", recompute_scale_factor=False)
        x = torchvision.transforms.functional.normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        x = F.avg_pool2d(F.hardswish(x), 2, 2, count_include_pad=False, ceil_mode=True)
        reset, update = self.gates(torch.cat([x, state], 1)).sigmoid().chunk(2, 1)
        state = (1 - update) * state + update * self.candidate(torch.cat([x, reset * state], 1)).tanh()
        return (frame + F.interpolate(state, frame.shape[2:], mode="bilinear")).clamp(0.0, 1.0), state

    def example_inputs(self):
        return torch.rand(1, 3, 18, 23), torch.randn(1, 3, 4, 5)


class SortedTokens(nn.Module):
    """In the style of MambaIRv2: tokens sorted by class, through mamba_ssm's own layer, and scattered back."""

    def __init__(self, width=4):
        super().__init__()
        self.route, self.mamba = nn.Linear(width, 3), Mamba(width, d_state=2)

    def forward(self, tokens):
        order = torch.sort(self.route(tokens).argmax(-1), dim=-1, stable=False)[1]
        back = torch.zeros_like(order).scatter_(1, order, torch.arange(order.shape[1])[None])
        mixed = self.mamba(tokens.gather(1, order[..., None].expand_as(tokens)))
        return mixed.gather(1, back[..., None].expand_as(tokens))

    def example_inputs(self):
        return (torch.randn(1, 4, 4),)


# These also branch, assign by masks, sort or call `.cuda()`.
UNTIDY_NETWORKS = (Checked, CostVolume, Interpolator, Matting, SortedTokens)
