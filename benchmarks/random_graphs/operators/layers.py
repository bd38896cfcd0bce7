"""Convolutions, matrix products and attention."""

from ..draw import Draw


def convolution(d: Draw) -> str:
    channels, axes = d.reshape(d.pick(3, 4, 4, 4, 5))[1], d.rank - 2
    groups = d.pick(1, 1, channels, d.divisor(channels))
    sizes = f"{channels}, {groups * d.between(1, 3)}, {d.several(axes, 1, 4)}"
    settings = f"dilation={d.several(axes, 1, 2)}, groups={groups}, bias={d.flag()}"
    geometry = f"{d.several(axes, 1, 3)}, {d.several(axes, 0, 2)}"
    mode = d.pick("zeros", "zeros", "zeros", "reflect", "replicate", "circular")
    plain_geometry = d.pick(geometry, geometry, "1, 'same'")
    plain = f"nn.Conv{axes}d({sizes}, {plain_geometry}, {settings}, padding_mode='{mode}')"
    transposed = f"nn.ConvTranspose{axes}d({sizes}, {geometry}, {d.several(axes, 0, 1)}, {settings})"
    return f"{d.member(d.pick(plain, plain, transposed))}(x)"


def picture_layer(d: Draw) -> str:
    """The commonest layer. After it, XNNPACK holds the tensor in NHWC."""
    channels = d.reshape(4)[1]
    return f"{d.member(f'nn.Conv2d({channels}, {d.pick(channels, 4)}, 3, padding=1)')}(x)"


def wide_layers(d: Draw) -> str:
    """Enough work for each value that int8 is chosen."""
    channels, axes = d.reshape(d.pick(3, 4, 4))[1], d.rank - 2
    middle = d.pick(f"nn.Conv{axes}d(32, 32, {d.between(3, 4)}, padding='same')", f"nn.Conv{axes}d(32, 32, 3, 2, 1)")
    layers = f"nn.Conv{axes}d({channels}, 32, 1), nn.ReLU(), {middle}, nn.ReLU(), nn.Conv{axes}d(32, 3, 1, bias=False)"
    return f"8 * {d.member(f'nn.Sequential({layers})')}(x)"


def computed_kernel(d: Draw) -> str:
    axes = len(d.reshape(3, 4)) - 2
    kernel = f"x[:2, :, {', '.join([':3'] * axes)}].cos()"
    if d.flag():
        return f"F.conv_transpose{axes}d(x[:, :1], {kernel}[:1], stride={d.between(1, 2)})"
    return f"F.conv{axes}d(x, {kernel}, {d.pick(None, 'x.flatten(1)[:2, 0]')}, padding={d.between(0, 2)})"


def product(d: Draw) -> str:
    width = d.reshape(d.pick(2, 3, 4, 5))[-1]
    kind = d.pick("layer", "right", "left", "vector", "other")
    if kind == "layer":
        return f"{d.member(f'nn.Linear({width}, {d.between(1, 9)}, {d.flag()})')}(x)"
    if kind == "other":
        return d.pick(
            "x @ x[..., :5, :].cos().mT",
            "torch.einsum('...ij,...ik->...jk', x[..., :4], x.sin())",
            "torch.cdist(x, x[..., :3, :] + 1)",
        )
    if kind == "left":
        return f"{d.weight(d.between(1, 5), d.shape[-2])} @ x"
    return f"x @ {d.weight(width, d.between(1, 5)) if kind == 'right' else d.weight(width)}"


def attention(d: Draw) -> str:
    keys = min(d.reshape(3, 4)[-2], d.between(1, 9))
    scores = f"x[..., :1] * x[..., :{keys}, :1].mT"
    fixed = d.constant(f"torch.rand({d.shape[-2]}, {keys}) > 0.4")
    mask = d.pick("", "is_causal=True", fixed, scores, f"({scores}).masked_fill({fixed}, -math.inf)", "scale=0.2")
    return f"F.scaled_dot_product_attention(x.tanh(), x[..., :{keys}, :].cos(), x[..., :{keys}, :], {mask})"
