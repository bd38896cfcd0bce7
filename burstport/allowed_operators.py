"""The PyTorch operators and constants that a file in a bundle may name.

Reference graphs and replays call operators by name, and a bundle may come from anyone. PyTorch also has operators that
read and create files, so only those listed here can be reached. Importing this module does not import PyTorch.
"""

from pathlib import Path
from typing import Any

from burstport.errors import BurstportError
from burstport.torch_internals import is_operator, operator_schema, quantized_operators

_ELEMENTWISE = """
    abs acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil celu clamp clamp_max clamp_min complex conj_physical copysign cos
    cosh digamma div elu eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge gelu glu gt
    hardshrink hardsigmoid hardswish hardtanh hypot imag isfinite isinf isnan le leaky_relu lerp lgamma log log10 log1p
    log2 logaddexp logical_and logical_not logical_or logical_xor logit lt masked_fill maximum minimum mish mul
    nan_to_num ne neg polar pow prelu real reciprocal relu relu6 remainder round rsqrt rsub sgn sigmoid sign signbit
    silu sin sinc sinh softplus softshrink sqrt square sub tan tanh threshold trunc where xlogy
"""
_REDUCTIONS = """
    _log_softmax _softmax all amax amin aminmax any argmax argmin argsort bucketize cummax cummin cumprod cumsum
    kthvalue linalg_vector_norm logcumsumexp logsumexp max mean median min prod searchsorted sort std std_mean sum topk
    var var_mean
"""
_LAYERS = """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _cdist_forward _fft_c2c _fft_c2r _fft_r2c _native_batch_norm_legit
    _native_batch_norm_legit_no_training _pdist_forward _trilinear _upsample_bicubic2d_aa _upsample_bilinear2d_aa
    _upsample_lanczos2d_aa
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d adaptive_avg_pool1d
    adaptive_avg_pool2d adaptive_max_pool2d adaptive_max_pool3d addmm avg_pool1d avg_pool2d avg_pool3d baddbmm bmm
    convolution grid_sampler grid_sampler_2d grid_sampler_3d linalg_inv_ex linear max_pool2d max_pool2d_with_indices
    max_pool3d_with_indices mm native_group_norm native_layer_norm scaled_dot_product_attention upsample_bicubic2d
    upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
_MOVES = """
    _conj_physical diagonal_scatter
    _conj _to_copy alias arange as_strided cat clone col2im constant_pad_nd contiguous copy detach diagonal embedding
    expand fill flip full full_like gather im2col index index_add index_put index_select lift_fresh masked_scatter
    narrow ones permute pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat
    repeat_interleave replication_pad1d replication_pad2d replication_pad3d reshape roll scalar_tensor scatter
    scatter_add scatter_reduce select select_scatter slice slice_scatter split split_with_sizes squeeze stack t
    transpose tril triu unbind unfold unsqueeze view view_as_complex view_as_real zeros
"""
_QUANTIZED = """
    choose_qparams choose_qparams_per_token_asymmetric dequantize_per_channel dequantize_per_tensor
    dequantize_per_token quantize_per_channel quantize_per_tensor quantize_per_token
"""
OPERATORS = {
    "aten": frozenset((_ELEMENTWISE + _REDUCTIONS + _LAYERS + _MOVES).split()),
    "burstport": frozenset({"scan"}),
    "prims": frozenset({"broadcast_in_dim", "convert_element_type", "div", "sum", "var"}),
    "quantized_decomposed": frozenset(_QUANTIZED.split()),
    "torchvision": frozenset({"deform_conv2d", "roi_align"}),
}
CONSTANTS = frozenset(
    {"bool", "uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"}
    | {"complex64", "complex128", "strided", "contiguous_format", "channels_last", "preserve_format"}
)


def find_operator(name: str, source: Path) -> Any:
    """Return the overload called `name`, such as "aten.add.Tensor", that the file `source` asks for.

    ExecuTorch's spellings are taken too: `aten.add.out`, and `aten.view_copy.default` for a view.
    """
    import torch

    import burstport.ops  # noqa: F401 - registers the scan and torchvision's operators

    quantized_operators()
    namespace, packet, overload = (*name.split(".", 2), "", "")[:3]
    if {packet, packet.removesuffix("_copy")} & OPERATORS.get(namespace, frozenset()):
        function = getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)
        # TorchScript overloads some of these names for Python's lists and strings.
        if is_operator(function) and all("Tensor" in str(x.type) for x in operator_schema(function).returns):
            return function
    raise BurstportError(f"{source} uses {name}, which is not a tensor operator that a bundle may call.")


def find_constant(name: str, source: Path) -> Any:
    """Return the dtype, layout or memory format `torch.<name>` that the file `source` asks for."""
    import torch

    if name not in CONSTANTS:
        raise BurstportError(f"{source} uses torch.{name}, which is not a constant that a bundle may name.")
    return getattr(torch, name)
