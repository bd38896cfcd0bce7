"""Matrix products and convolutions in the few forms that every runtime and quantizer knows."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional as F

from ..graph import add_call, add_constant, arguments, aten, dtype, is_constant, is_float, shape, value
from .nonfinite import may_be_infinite
from .rewriting import Lowering, lowering, trace_in
from .windows import per_axis


def _as_linear(node: Node) -> Node | None:
    args: tuple = node.args
    bias, (x, matrix) = args[0] if node.target is aten.addmm.default else None, args[-2:]
    plain_bias = bias is None or (is_constant(bias) and shape(bias) == shape(node)[1:])
    if node.kwargs or not is_constant(matrix) or not plain_bias or not is_float(node):
        return None
    weight = add_constant(node.graph, value(matrix).T, learned=matrix.meta["learned"])
    return add_call(node.graph, aten.linear.default, (x, weight, bias), node)


linear = Lowering("linear", (aten.mm.default, aten.addmm.default), _as_linear)


def _shared_matrix(node: Node) -> Node | None:
    """PyTorch multiplies a batch by one weight matrix by repeating the matrix. Undo that."""
    left, right = node.all_input_nodes[0], node.all_input_nodes[-1]
    matrix = right if is_constant(right) else left
    if not is_constant(matrix) or shape(matrix)[0] == 1 or not (value(matrix) == value(matrix)[:1]).all():
        return None
    single = add_constant(node.graph, value(matrix)[0], learned=matrix.meta["learned"])
    if matrix is right:
        return trace_in(node, lambda x, w: (x.flatten(0, 1) @ w).reshape(shape(node)), (left, single))
    return trace_in(node, lambda x, w: (x.mT.flatten(0, 1) @ w.T).unflatten(0, (len(x), -1)).mT, (right, single))


shared_matrix = Lowering("shared-matrix", (aten.bmm.default,), _shared_matrix)


@lowering("batched-product", aten.mm.default, aten.addmm.default)
def batched_product(*args: Any) -> Tensor:
    """XNNPACK multiplies two computed matrices only as a batch."""
    if len(args) == 2:
        return torch.bmm(args[0][None], args[1][None])[0]
    bias, left, right, beta, alpha = args
    product = alpha * torch.bmm(left[None], right[None])[0]
    return product + beta * bias if beta else product


def _fold_scale(node: Node) -> Node | None:
    layer, factor = node.args
    if not isinstance(layer, Node) or not isinstance(factor, int | float) or len(layer.users) > 1:
        return None
    if layer.target not in (aten.convolution.default, aten.linear.default):
        return None
    if not all(part is None or is_constant(part) for part in layer.args[1:3]):
        return None
    parts: tuple = layer.args[1:3]
    scaled = [p and add_constant(node.graph, value(p) * factor, learned=p.meta["learned"]) for p in parts]
    return add_call(node.graph, layer.target, (layer.args[0], *scaled, *layer.args[3:]), layer)


fold_scale = Lowering("fold-scale", (aten.mul.Tensor,), _fold_scale)


def _is_plain_3d(node: Node) -> bool:
    return len(shape(node)) == 5 and not arguments(node)["transposed"]


@lowering("conv3d", aten.convolution.default, when=_is_plain_3d)
def conv3d(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Sum one 2-D convolution for each time step of the kernel, with the input's time steps as the batch."""
    (stride, padding, dilation), groups = (per_axis(sizes, 3) for sizes in settings[:3]), settings[-1]
    steps = F.pad(x.permute(2, 0, 1, 3, 4).flatten(2), (0, 0, 0, 0, padding[0], padding[0]))
    span = len(steps) - dilation[0] * (weight.shape[2] - 1)
    terms = [
        F.conv2d(
            steps[at * dilation[0] :][: span : stride[0]].reshape(-1, x.shape[1], *x.shape[3:]),
            kernel,
            None if at else bias,
            stride[1:],
            padding[1:],
            dilation[1:],
            groups,
        )
        for at, kernel in enumerate(weight.unbind(2))
    ]
    return sum(terms[1:], terms[0]).unflatten(0, (-1, len(x))).permute(1, 2, 0, 3, 4)


def _has_computed_kernel(node: Node) -> bool:
    given = arguments(node)
    return len(shape(node)) == 4 and not given["transposed"] and not is_constant(given["weight"])


@lowering("correlation", aten.convolution.default, when=_has_computed_kernel)
def correlation(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Convolve by `unfold` and a matrix product. Delegates refuse the computed kernels that patch matching uses."""
    stride, padding, dilation, _, _, groups = settings
    size = F.conv2d(x, weight, None, stride, padding, dilation, groups).shape
    patches = F.unfold(x, weight.shape[2:], dilation, padding, stride).unflatten(1, (groups, -1))
    scores = (weight.reshape(groups, len(weight) // groups, -1) @ patches).reshape(size)
    return scores if bias is None else scores + bias.view(-1, 1, 1)


def _may_hide_a_row(node: Node) -> dict[str, bool]:
    mask = arguments(node)["attn_mask"]
    if mask is None:
        return {"guarded": False}
    if is_constant(mask):
        return {"guarded": not (value(mask) if dtype(mask) == torch.bool else value(mask) > -math.inf).any(-1).all()}
    return {"guarded": dtype(mask) == torch.bool or may_be_infinite(mask, inputs_too=True)}


@lowering("attention", aten.scaled_dot_product_attention.default, when=_may_hide_a_row)
def attention(query: Tensor, key: Tensor, values: Tensor, mask: Tensor | None, *settings: Any, guarded: bool) -> Tensor:
    """`guarded` gives zeros for a row whose keys are all masked, as PyTorch does. Softmax alone would give NaN."""
    _, causal, scale, grouped = settings
    if grouped:
        key, values = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, values))
    logits = (query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)) @ key.transpose(-1, -2)
    if causal:
        mask = torch.ones(logits.shape[-2:], dtype=torch.bool).tril()
    if mask is None:
        return logits.softmax(-1) @ values
    if mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf).to(logits.dtype)
    if not guarded:
        return (logits + mask).softmax(-1) @ values
    attends = mask.amax(-1, keepdim=True) >= torch.finfo(mask.dtype).min
    return ((logits + torch.where(attends, mask, 0.0)).softmax(-1) @ values) * attends.to(values.dtype)
