"""Stock export: what a capable engineer does today. Never make it slower.

The converter keeps its default settings, and constants are folded first. An operator that the runtime has is left
native. Otherwise deformable convolution is one stacked `grid_sample` and a 1×1 convolution, and the scan doubles.
Adaptive max pooling, which the converters refuse, is plain pooling.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from burstport.export.capture import capture
from burstport.export.graph import DEFORM_CONV, SCAN, to_exported_program
from burstport.export.lowerings import lower, matmul, pooling
from burstport.export.lowerings.rewriting import lowering
from burstport.runtime.runners.native_log import without_native_log
from burstport.torch_internals import reference_decompositions

from .peers import PEERS


@lowering("stacked-grid-sample", DEFORM_CONV)
def stacked_grid_sample(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Tensor:
    stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x, groups, offset_groups, use_mask = settings
    batch, _, height, width = offset.shape
    taps = torch.cartesian_prod(torch.arange(weight.shape[2]) * dilation_y, torch.arange(weight.shape[3]) * dilation_x)
    rows = taps[:, 0, None, None] + torch.arange(height)[:, None] * stride_y - pad_y
    columns = taps[:, 1, None, None] + torch.arange(width) * stride_x - pad_x
    plain = torch.stack(torch.broadcast_tensors(columns, rows), -1).float()
    size = torch.tensor([x.shape[3], x.shape[2]], dtype=torch.float32)
    offset = offset.reshape(batch * offset_groups, len(taps), 2, height, width)
    moved = torch.cat([offset[:, :, 1:], offset[:, :, :1]], 2).permute(0, 1, 3, 4, 2)
    grid = (moved * (2 / size) + ((2 * plain + 1) / size - 1)).flatten(1, 2)
    samples = F.grid_sample(x.reshape(len(grid), -1, *x.shape[2:]), grid, align_corners=False)
    if use_mask:
        samples = samples * mask.reshape(len(grid), 1, -1, width)
    return F.conv2d(samples.reshape(batch, -1, height, width), weight.flatten(1)[..., None, None], bias, groups=groups)


@lowering("doubling", SCAN)
def doubling(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """On (length, batch·groups, state, channels), where shifts are plain copies and the inner axis is long."""
    batch, channels, length = u.shape
    groups = B.shape[1]

    def by_time(x: Tensor) -> Tensor:
        return x.reshape(batch * groups, -1, length).permute(2, 0, 1)

    rate = A.reshape(groups, -1, A.shape[1]).transpose(1, 2).repeat(batch, 1, 1)
    decay = torch.exp(by_time(delta)[:, :, None] * rate)
    state = by_time(B)[..., None] * by_time(delta * u)[:, :, None]
    reach = 1
    while reach < length:
        state = torch.cat([state[:reach], state[reach:] + decay[reach:] * state[:-reach]])
        decay = torch.cat([decay[:reach], decay[reach:] * decay[:-reach]])
        reach *= 2
    y = (by_time(C)[:, :, None] @ state).reshape(length, batch, channels).permute(1, 2, 0)
    return y, state[-1].transpose(1, 2).reshape(batch, channels, -1)


def stock_export(module: nn.Module, inputs: Sequence[Tensor], target: str, path: Path) -> None:
    program = capture(module, inputs)
    lower(
        program,
        [
            doubling,
            matmul.shared_matrix,
            matmul.linear,
            pooling.adaptive_max,
            *([stacked_grid_sample] if target != "onnx" else []),
        ],
    )
    if target == "litert":
        PEERS["LiteRT"].convert(program, tuple(inputs), path)
        return
    exported = to_exported_program(program)
    if target == "coreai":
        from coreai_torch import TorchConverter, get_decomp_table

        decompositions = get_decomp_table()
        decompositions.update(reference_decompositions(torch.ops.aten.grid_sampler_2d.default))
        with without_native_log():
            TorchConverter().add_exported_program(exported.run_decompositions(decompositions)).to_coreai().save_asset(
                path
            )
    elif target == "executorch":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
        path.write_bytes(edge.to_executorch().buffer)
    else:
        from burstport.export.targets.onnx import OPSET, TRANSLATIONS

        torch.onnx.export(
            exported,
            f=path,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            external_data=False,
            verbose=False,
        )
