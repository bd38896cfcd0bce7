"""The names and shapes in the authors' checkpoints, mapped to ours."""

import re

from torch import Tensor

# Under each published prefix: our prefix, and replacements for the rest of the name, applied in order.
_NAMES: dict[str, tuple[str, dict[str, str]]] = {
    "content_extractor": ("encoder", {
        "conv_first": "0", "body1": "2", "body2": "4", "conv_last": "6", "conv1": "first", "conv2": "second",
    }),
    "fusion": ("fusion", {
        "head.1": "head", "temporal_att.embed": "embed", "refiner_3d.net": "refine", "refiner_3d.proj": "project",
        "dw": "depthwise", "pw": "pointwise", "fuse_1x1": "merge", "spatial_attn": "spatial",
        "context_block": "context", "attn": "attention", "transform_mul": "scale", "transform_add": "shift",
        "spa1": "fine_in", "mix1": "fine_mix", "conv3x3.conv": "fine", "l1": "coarse_in", "mix2": "coarse_mix",
        "conv3x3_2.conv": "coarse", "se.fc.0": "excite.squeeze", "se.fc.2": "excite.excite",
    }),
    "enhancer": ("modulation", {
        "cross_attention": "guide", "query_proj": "query", "key_proj": "key", "value_proj": "value",
        "out_proj": "out", "guidance_processor": "guide.process", "map_head": "guide.maps", "ending.0": "colour",
        "norm1": "mix_norm", "conv1": "mix_in", "conv2.conv": "depthwise", "sca.1": "channel_attention",
        "conv3": "mix_out", "norm2": "feed_norm", "conv4": "feed_in", "conv5": "feed_out",
    }),
    "cross_atten": ("transfer", {
        "q_ln": "frame_norm", "kv_ln": "cover_norm", "q_proj": "query", "k_proj": "key", "v_proj": "value",
        "skip_proj": "skip", "proj": "out",
    }),
    "body": ("swin", {
        "layers.0.patch_embed.proj": "1.embed", "layers.1.patch_embed.proj": "2.embed", "patch_embed.proj": "0",
        "layers.0": "1", "layers.1": "2", "norm": "3", "residual_group.blocks": "layers", "norm1": "attention_norm",
        "attn.relative_position_bias_table": "position_bias", "attn.qkv": "query_key_value", "attn.proj": "out",
        "norm2": "feed_norm", "mlp.fc1": "feed.0", "mlp.fc2": "feed.2",
    }),
    "conv_after_ca": ("merge", {}),
    "conv_after_body": ("after_swin", {}),
    "upconv1": ("upsampler.0", {}),
    "upconv2": ("upsampler.3", {}),
    "conv_hr": ("upsampler.6", {}),
    "conv_last": ("upsampler.8", {}),
}  # fmt: skip


def rename_published(state: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in state.items():
        if name.endswith("relative_position_index"):  # a constant, which our layers compute
            continue
        published, _, rest = name.partition(".")
        prefix, replacements = _NAMES.get(published, (published, {}))
        for old, new in replacements.items():
            rest = re.sub(rf"\b{re.escape(old)}\b", new, rest)
        if tensor.ndim == 5:  # time joins the input channels
            tensor = tensor.flatten(1, 2)
        elif ".transform_" in name:  # 1×1 convolutions on one pixel are linear layers
            tensor = tensor.squeeze()
        renamed[f"{prefix}.{rest}"] = tensor
    return renamed
