"""The `Mamba` layer and the kernels behind it, on `burstport.ops.selective_scan`. Whole sequences only."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.ops import selective_scan


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """A depthwise convolution that sees only earlier steps. x: (batch, channels, length). weight: (channels, width)."""
    if isinstance(seq_idx, str):  # early releases took the activation in this place
        seq_idx, activation = None, seq_idx
    if seq_idx is not None or activation not in (None, "silu", "swish"):
        raise NotImplementedError("causal_conv1d_fn is supplied without seq_idx, and with SiLU or no activation")
    history = F.pad(x, (weight.shape[1] - 1, 0)) if initial_states is None else torch.cat([initial_states, x], 2)
    y = F.conv1d(history, weight[:, None], bias, groups=len(weight))
    y = F.silu(y) if activation else y
    if not return_final_states:
        return y
    final = history[..., x.shape[2] :]
    return y, final if final_states_out is None else final_states_out.copy_(final)


def scan_kernel(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None, *step: Any
) -> list[Tensor]:
    """`selective_scan_cuda.fwd`: the result, the states, and with `z` the gated result.

    `step` is `delta_bias` and `delta_softplus`. The kernel keeps a state for each chunk, and callers read the last as
    `states[:, :, -1, 1::2]`. Only that one is filled.
    """
    y, last = selective_scan(u, delta, A, B, C, D, None, step[0], step[1], return_last_state=True)
    states = torch.stack([torch.zeros_like(last), last], -1).flatten(2)[:, :, None]
    return [y, states] if z is None else [y, states, y * F.silu(z)]


def ungated_scan_kernel(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, *step: Any
) -> list[Tensor]:
    """VMamba's builds of the kernel, which take no `z`."""
    return scan_kernel(u, delta, A, B, C, D, None, *step)


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
) -> Tensor:
    """All of the layer after its first projection: (batch, 2·channels, length) -> (batch, length, features)."""
    x, gate = xz.chunk(2, 1)
    x = causal_conv1d_fn(x, conv1d_weight[:, 0], conv1d_bias, activation="silu")
    projected, rank, state = F.linear(x.mT, x_proj_weight), delta_proj_weight.shape[1], A.shape[1]

    def selected(features: Tensor, bias: Tensor | None) -> Tensor:
        return (features if bias is None else features + bias).mT

    B = selected(projected[..., rank : rank + state], B_proj_bias) if B is None else B
    C = selected(projected[..., -state:], C_proj_bias) if C is None else C
    delta = F.linear(projected[..., :rank], delta_proj_weight).mT
    y: Any = selective_scan(x, delta, A, B, C, D, gate, delta_bias, delta_softplus)
    return F.linear(y.mT, out_proj_weight, out_proj_bias)


class Mamba(nn.Module):
    """(batch, length, d_model) -> the same, with the arguments and the `state_dict` of mamba_ssm's layer."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | str = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: str = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        width, rank = int(expand * d_model), math.ceil(d_model / 16) if dt_rank == "auto" else int(dt_rank)
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.dt_rank, self.layer_idx = width, rank, layer_idx
        self.in_proj = nn.Linear(d_model, 2 * width, bias)
        self.conv1d = nn.Conv1d(width, width, d_conv, padding=d_conv - 1, groups=width, bias=conv_bias)
        self.x_proj, self.dt_proj = nn.Linear(width, rank + 2 * d_state, False), nn.Linear(rank, width)
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(width, 1))
        self.D = nn.Parameter(torch.ones(width))
        self.out_proj = nn.Linear(width, d_model, bias)

        bound = dt_scale / math.sqrt(rank)
        steps = (dt_min * (dt_max / dt_min) ** torch.rand(width)).clamp(min=dt_init_floor)
        with torch.no_grad():
            self.dt_proj.weight.uniform_(bound if dt_init == "constant" else -bound, bound)
            self.dt_proj.bias.copy_(steps.expm1().log())  # softplus turns these back into the steps
        self.to(device, dtype)

    def forward(self, hidden_states: Tensor, inference_params: None = None) -> Tensor:
        if inference_params is not None:
            raise NotImplementedError("Mamba is supplied for whole sequences, without inference_params")
        weights = self.conv1d.weight, self.conv1d.bias, self.x_proj.weight, self.dt_proj.weight, self.out_proj.weight
        xz, rates = self.in_proj(hidden_states).mT, -self.A_log.exp()
        return mamba_inner_fn(xz, *weights, self.out_proj.bias, rates, D=self.D, delta_bias=self.dt_proj.bias)
