"""The operators of a chain. Each function writes an expression in `x`; one that PyTorch rejects is drawn again."""

import math
from collections.abc import Callable

from .draw import Draw

# Small changes of the input make small changes of the result. Only these are drawn for reduced precision.
SMOOTH: dict[str, Callable[[Draw], str]] = {}
STEPWISE: dict[str, Callable[[Draw], str]] = {}


def smooth(write: Callable[[Draw], str]) -> Callable[[Draw], str]:
    return SMOOTH.setdefault(write.__name__, write)


def stepwise(write: Callable[[Draw], str]) -> Callable[[Draw], str]:
    return STEPWISE.setdefault(write.__name__, write)


@smooth
def activation(d: Draw) -> str:
    return d.pick(
        *(f"F.{name}(x)" for name in ("relu", "relu6", "silu", "mish", "selu", "elu", "gelu", "softsign")),
        *(f"F.{name}(3 * x)" for name in ("hardswish", "hardsigmoid", "logsigmoid", "softshrink", "tanhshrink")),
        "F.gelu(x, approximate='tanh')",
        f"F.{d.pick('elu', 'celu')}(x, {d.pick(0.3, 2.0)})",
        f"F.leaky_relu(x, {d.pick(0.0, 0.2, -0.5, 3)})",
        f"F.softplus(x, {d.pick(1, 0.5, 3)})",
        f"F.glu(torch.cat([x, x.cos()], {(axis := d.axis())}), {axis})",
    )


@smooth
def clamp(d: Draw) -> str:
    def once(x: str) -> str:
        low, high = d.pick(-1, -0.3, 0.0, "-math.inf"), d.pick(0.2, 1, 6.0, "math.inf")
        forms = (f"F.relu({x})", f"F.hardtanh({x}, -0.5, 0.7)", f"{x}.clamp({low}, {high})", f"{x}.clamp(max={high})")
        return d.pick(*forms, f"{x}.clamp_min({low})", f"{x}.clamp(-x.cos().abs(), x.sin().abs() + 0.1)")

    return once(once("(x + x.sin())")) if d.flag() else once("x")


@smooth
def prelu(d: Draw) -> str:
    return f"F.prelu(x, {d.weight(d.pick(1, d.reshape(2, 3, 4, 5)[1]))})"


@smooth
def function(d: Draw) -> str:
    return d.pick(
        *(f"x.{name}()" for name in ("abs", "neg", "sin", "cos", "tanh", "sigmoid", "atan", "erf", "erfc", "asinh")),
        *(f"x.tanh().{name}()" for name in ("exp", "exp2", "expm1", "sinh", "cosh", "tan", "square")),
        *(f"(x.abs() + 1.5).{name}()" for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal")),
        *(f"(0.9 * x.tanh()).{name}()" for name in ("asin", "acos", "atanh")),
        f"(x.abs() + 0.5) ** {d.pick(2, 3, 0.5, -0.5, -1, -2, 2.2, 1 / 2.4)}",
        "1.5 ** x.tanh()",
        "(x.abs() + 0.5) ** x.sin()",
    )


@smooth
def arithmetic(d: Draw) -> str:
    y, number = d.other(), d.pick(2, -0.7, 3.0)
    return d.pick(
        *(f"x {sign} {y}" for sign in "+-*"),
        *(f"x {sign} {number}" for sign in "+-*/"),
        *(f"torch.{name}(x, {y})" for name in ("maximum", "minimum", "hypot", "logaddexp", "fmax")),
        f"{y} - x",
        f"{number} - x",
        f"x / ({y}.abs() + 0.5)",
        f"{number} / (x.abs() + 1)",
        f"torch.{d.pick('add', 'sub')}(x, {y}, alpha={number})",
        f"torch.lerp(x, {y}, 0.3)",
        f"torch.addcmul(x, x, {y}, value={number})",
        f"x * torch.arange({d.shape[-1]}).remainder(3)",
    )


@smooth
def reduction(d: Draw) -> str:
    name = d.pick("sum", "mean", "amax", "amin", "var", "std", "logsumexp")
    return d.pick(
        *[f"x.{name}({d.axes()}, keepdim={d.flag()})"] * 3,
        f"x - x.{d.pick('mean', 'max', 'min', 'std', 'median')}()",
        f"x.{d.pick('max', 'min', 'median')}({d.axis()}, {d.flag()})[0]",
        f"x.norm({d.pick(1, 2, 3, 'math.inf')}, {d.axis()}, {d.flag()})",
        f"(1 + 0.01 * x.tanh()).prod({d.axis()}, {d.flag()})",
        f"sum(torch.var_mean(x, {d.axes()}, correction=0, keepdim={d.flag()}))",
    )


@smooth
def running(d: Draw) -> str:
    axis = d.axis()
    return d.pick(*[f"x.cumsum({axis})"] * 2, f"x.cummax({axis})[0]", f"(1 + 0.01 * x.tanh()).cumprod({axis})")


@smooth
def softmax(d: Draw) -> str:
    return f"F.{d.pick('softmax', 'log_softmax', 'softmin', 'normalize')}(x, dim={d.axis()})"


@smooth
def norm(d: Draw) -> str:
    shape = d.reshape(2, 3, 4, 5)
    channels, tail, x = shape[1], shape[d.between(1, d.rank - 1) :], d.pick("x", "x", "x + 30")
    kind = d.pick("layer", "group", "instance", "batch", "batch", "rms", "response")
    sizes = tail if kind in ("layer", "rms") else [channels]
    weight, bias = (d.weight(*sizes), d.weight(*sizes)) if d.flag() else (None, None)
    if kind == "batch":
        mean, variance = d.constant(f"torch.randn({channels})"), d.constant(f"torch.rand({channels}) + 0.5")
        return f"F.batch_norm({x}, {mean}, {variance}, {weight}, {bias})"
    return {
        "layer": f"F.layer_norm({x}, {tail}, {weight}, {bias}, 1e-3)",
        "group": f"F.group_norm({x}, {d.divisor(channels)}, {weight}, {bias})",
        "instance": f"F.instance_norm({x}, weight={weight}, bias={bias})",
        "rms": f"F.rms_norm(x, {tail}, {weight}, 1e-3)",
        "response": f"F.local_response_norm(x, {d.between(1, 4)}, 0.5)",
    }[kind]


@smooth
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


@smooth
def picture_layer(d: Draw) -> str:
    """The commonest layer. After it, XNNPACK holds the tensor in NHWC."""
    channels = d.reshape(4)[1]
    return f"{d.member(f'nn.Conv2d({channels}, {d.pick(channels, 4)}, 3, padding=1)')}(x)"


@smooth
def wide_layers(d: Draw) -> str:
    """Enough work for each value that int8 is chosen."""
    channels, axes = d.reshape(d.pick(3, 4, 4))[1], d.rank - 2
    middle = d.pick(f"nn.Conv{axes}d(32, 32, {d.between(3, 4)}, padding='same')", f"nn.Conv{axes}d(32, 32, 3, 2, 1)")
    layers = f"nn.Conv{axes}d({channels}, 32, 1), nn.ReLU(), {middle}, nn.ReLU(), nn.Conv{axes}d(32, 3, 1, bias=False)"
    return f"8 * {d.member(f'nn.Sequential({layers})')}(x)"


@smooth
def computed_kernel(d: Draw) -> str:
    axes = len(d.reshape(3, 4)) - 2
    kernel = f"x[:2, :, {', '.join([':3'] * axes)}].cos()"
    if d.flag():
        return f"F.conv_transpose{axes}d(x[:, :1], {kernel}[:1], stride={d.between(1, 2)})"
    return f"F.conv{axes}d(x, {kernel}, {d.pick(None, 'x.flatten(1)[:2, 0]')}, padding={d.between(0, 2)})"


@smooth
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


@smooth
def attention(d: Draw) -> str:
    keys = min(d.reshape(3, 4)[-2], d.between(1, 9))
    scores = f"x[..., :1] * x[..., :{keys}, :1].mT"
    fixed = d.constant(f"torch.rand({d.shape[-2]}, {keys}) > 0.4")
    mask = d.pick("", "is_causal=True", fixed, scores, f"({scores}).masked_fill({fixed}, -math.inf)", "scale=0.2")
    return f"F.scaled_dot_product_attention(x.tanh(), x[..., :{keys}, :].cos(), x[..., :{keys}, :], {mask})"


@smooth
def pool(d: Draw) -> str:
    axes = d.pick(1, 2, 2, 2, 3)
    d.reshape(axes + d.pick(1, 2, 2, 2))
    kernel = d.several(axes, 1, 4)
    padding = tuple(d.between(0, size // 2) for size in kernel)
    geometry = f"x, {kernel}, {d.pick(None, d.several(axes, 1, 3))}, {padding}"
    if d.flag():
        return f"F.max_pool{axes}d({geometry}, {d.pick(1, 1, 2)}, {d.flag()})"
    divisor = f", {d.pick(None, None, 3)}" if axes > 1 else ""
    return f"F.avg_pool{axes}d({geometry}, {d.flag()}, {d.flag()}{divisor})"


@smooth
def adaptive_pool(d: Draw) -> str:
    axes = d.pick(1, 2, 2, 2, 3)
    sides = d.reshape(axes + d.pick(1, 2, 2, 2))[-axes:]
    counts = [d.pick(1, d.between(1, 7), d.divisor(side)) for side in sides]
    return f"F.adaptive_{d.pick('avg', 'max')}_pool{axes}d(x, {counts})"


@smooth
def resize(d: Draw) -> str:
    sides = d.reshape(d.pick(3, 4, 4, 4, 4, 5))[2:]
    modes = [("linear",), ("bilinear", "bilinear", "bicubic", "bicubic"), ("trilinear",)][len(sides) - 1]
    mode = d.pick("nearest", "nearest-exact", "area", *modes)
    factors = tuple(d.pick(0.25, 0.5, 0.7, 1.0, 1.3, 2.0, 2.0, 3.0) for _ in sides)
    size = d.pick(f"scale_factor={factors}", f"size={[d.between(1, 2 * side + 1) for side in sides]}")
    extra = d.pick("", "align_corners=True", "antialias=True") if mode in modes else ""
    return f"F.interpolate(x, {size}, mode='{mode}', {extra})"


@smooth
def pad(d: Draw) -> str:
    mode = d.pick("constant", "constant", "reflect", "replicate", "circular")
    if mode == "constant":
        return f"F.pad(x, {d.several(2 * d.between(1, d.rank), -1, 3)}, value={d.pick(0, 0.0, -1.5)})"
    axes = len(d.reshape(3, 4, 5)) - 2
    return f"F.pad(x, {d.several(2 * axes, d.pick(-1, 0), 3)}, '{mode}')"


@smooth
def windows(d: Draw) -> str:
    sides = d.reshape(4)[2:]
    geometry = f"{d.several(2, 1, 3)}, {d.several(2, 1, 2)}, {d.several(2, 0, 2)}, {d.several(2, 1, 3)}"
    return d.pick(
        f"F.unfold({d.pick('x', 'x[0]')}, {geometry})",
        f"F.fold(F.unfold(x, {geometry}).sin(), {sides}, {geometry})",
        f"x.unfold({d.axis()}, {d.between(1, 4)}, {d.between(1, 3)})",
    )


@smooth
def shuffle(d: Draw) -> str:
    (channels, height, width), factor = d.reshape(3, 4, 5)[-3:], d.between(2, 3)
    return d.pick(
        f"F.pixel_shuffle(torch.cat([x * (n + 1) for n in range({factor**2})], -3), {factor})",
        f"F.pixel_unshuffle(x[..., :{height // factor * factor}, :{width // factor * factor}], {factor})",
        f"F.channel_shuffle(x, {d.divisor(channels)})",
    )


@smooth
def move(d: Draw) -> str:
    rank = d.rank
    d.reshape(d.between(1, 8))
    order = d.rng.sample(range(d.rank), d.rank)
    moved = [d.shape[axis] for axis in order]
    back = f".reshape({[*moved[: rank - 1], -1][-4:] if d.flag() else [-1, *moved[-3:]]})" if d.rank > 5 else ""
    return f"x.permute({order}){d.pick('', '.contiguous()', '.sin()')}{back}"


@smooth
def rearrange(d: Draw) -> str:
    axis, axes = d.axis(), d.axes()
    return d.pick(
        f"x.flip({axes})",
        f"x.roll({d.several(len(axes), -5, 5)}, {axes})",
        f"x.roll({d.between(-5, 5)})",
        f"x.repeat({d.several(d.rank, 1, 2)})",
        f"x.repeat_interleave({d.between(1, 3)}, {axis})",
        f"x.unsqueeze({axis}).expand({[2 if at == axis % (d.rank + 1) else -1 for at in range(d.rank + 1)]})",
        f"x.rot90({d.between(1, 3)}, (-2, -1))",
        f"x.{d.pick('tril', 'triu')}({d.between(-2, 2)})",
        f"x.diagonal({d.between(-1, 1)}, -1, -2)",
        "x.squeeze()",
    )


def _slices(d: Draw) -> str:
    def one(size: int) -> str:
        start, end = d.pick("", "", 1, -size, -(size // 2 + 1)), d.pick("", "", -1, size + 3, size // 2 + 1)
        return d.pick(":", f"{start}:{end}", f"{start}:{end}:{d.between(2, 3)}", str(d.between(-size, size - 1)))

    return ", ".join(map(one, d.shape))


@smooth
def slicing(d: Draw) -> str:
    axis = d.axis()
    return d.pick(*[f"x[{_slices(d)}]"] * 3, f"x.chunk({d.between(2, 3)}, {axis})[-1]", f"x.unbind({axis})[0]")


@smooth
def join(d: Draw) -> str:
    axis = d.axis()
    choices = ("x", "x", "x.sin()", "torch.ones_like(x)", d.weight(*d.shape))
    parts = ", ".join(["x", *(d.pick(*choices) for _ in range(d.between(0, 6)))])
    return d.pick(
        f"torch.cat([{parts}], {axis})",
        f"torch.stack([{parts}], {axis})",
        f"torch.cat([x.narrow({axis}, 0, 0), {parts}], {axis})",
    )


@smooth
def assign(d: Draw) -> str:
    place = _slices(d)
    d.lines += [
        f"y = {d.pick('x.clone()', 'x.cos()', 'torch.zeros_like(x)')}",
        f"y[{place}] {d.pick('=', '=', '+=', '*=')} {d.pick(0.5, f'x[{place}].sin()')}",
    ]
    return "y + x"


def _positions(d: Draw, size: int, shape: list[int]) -> str:
    return d.constant(f"torch.randint({size}, {shape})")


@smooth
def fixed_lookup(d: Draw) -> str:
    axis = d.between(0, d.rank - 1)
    size, before = d.shape[axis], ":, " * axis
    kind = d.pick("select", "gather", "index", "two", "mask", "fill", "put")
    if kind == "gather":
        return f"x.gather({axis}, {_positions(d, size, [d.between(1, side) for side in d.shape])})"
    if kind == "two":
        return f"x[{_positions(d, d.shape[0], [2, 1])}, ..., {_positions(d, d.shape[-1], [3])} - 1]"
    if kind == "mask":
        return f"x[{before}{d.constant(f'torch.rand({size}) > 0.3')}]"
    if kind == "fill":
        return f"x.masked_fill({d.constant(f'torch.rand({d.broadcast_shape()}) > 0.7')}, {d.pick(0, -2.5)})"
    if kind == "put":
        places = d.constant(f"torch.randperm({size})[:3]")
        d.lines += ["y = x.cos()", f"y[{before}{places}] {d.pick('=', '+=')} x[{before}:3]"]
        return "y"
    if kind == "select":
        return f"x.index_select({axis}, {_positions(d, size, [d.between(1, 6)])})"
    return f"x[{before}{_positions(d, size, [2, 3])} - {size // 2}]"


@smooth
def fourier(d: Draw) -> str:
    norm, axis, sides = d.pick("backward", "ortho", "forward"), d.axis(), d.reshape(*range(2, 6))[-2:]
    d.lines.append(f"z = torch.fft.{d.pick('fft2', 'rfft2', 'ifft2')}(x, norm='{norm}')")
    return d.pick(
        "torch.cat([z.real, z.imag], -1)",
        "z.abs()",
        f"torch.fft.irfft2(torch.complex(z.imag, z.real / 2), {sides}, norm='{norm}')",
        f"torch.fft.ifft(torch.fft.fftshift(z) * torch.exp(1j * z.real.tanh()), dim={axis}).real",
        "torch.view_as_real(z * z.conj().roll(1, -1) / (z.abs() + 1))",
        f"torch.fft.irfft(torch.fft.rfft(x, {d.between(1, 20)}, {axis}) * (2 - 1j), {d.between(2, 20)}, {axis})",
    )


def _grid(d: Draw) -> str:
    batch, _, *sides = d.reshape(d.pick(4, 4, 4, 5))
    flow = f"torch.stack([(x[:, 0] * (n + 1)).sin() for n in range({len(sides)})], -1)"
    identity = f"torch.eye({len(sides)}, {len(sides) + 1}).repeat({batch}, 1, 1)"
    near = f"{d.constant(f'F.affine_grid({identity}, {d.shape}, False)')} + {flow}.tanh() * {1 / max(sides)}"
    return d.pick(f"1.3 * {flow}", near)


def _sampler(d: Draw, mode: str) -> str:
    return f"F.grid_sample(x, {_grid(d)}, '{mode}', '{d.pick('zeros', 'border', 'reflection')}', {d.flag()})"


@smooth
def warp(d: Draw) -> str:
    return _sampler(d, d.pick("bilinear", "bilinear", "bicubic"))


@smooth
def deformable(d: Draw) -> str:
    channels, kernel = d.reshape(4)[1], d.several(2, 1, 3)
    groups, taps = d.divisor(channels), d.divisor(channels) * math.prod(kernel)
    geometry = f"{kernel}, {d.several(2, 1, 2)}, {d.several(2, 0, 2)}, {d.several(2, 1, 2)}"
    d.lines.append(f"y = {d.member(f'nn.Conv2d({channels}, {3 * taps}, {geometry})')}(x)")
    layer = d.member(f"torchvision.ops.DeformConv2d({channels}, {2 * groups}, {geometry}, {groups}, {d.flag()})")
    return f"{layer}(x, 3 * y[:, {taps}:]{d.pick('', '.tanh() / 3')}, {d.pick(None, f'y[:, :{taps}].sigmoid()')})"


@smooth
def scan(d: Draw) -> str:
    channels, state = d.reshape(3)[1], d.between(1, 4)
    rates, selected = d.weight(channels, state), f"x[:, :1].repeat(1, {state}, 1)"
    entry = d.pick(f"{selected}.sin()", d.weight(channels, state))
    return f"selective_scan(x, x, -{rates}.exp(), {entry}, {selected}.cos(), {d.weight(channels)}, delta_softplus=True)"


@smooth
def ordered_values(d: Draw) -> str:
    axis = d.axis()
    count = d.between(1, d.shape[axis])
    return d.pick(
        f"x.sort({axis}, {d.flag()})[0]", f"x.topk({count}, {axis}, {d.flag()})[0]", f"x.kthvalue({count}, {axis})[0]"
    )


@stepwise
def nearest_warp(d: Draw) -> str:
    return _sampler(d, "nearest")


@stepwise
def rounding(d: Draw) -> str:
    divisor = d.pick(0.7, -1.5, 2)
    return d.pick(
        *(f"(3 * x).{name}()" for name in ("floor", "ceil", "round", "trunc", "frac", "sign")),
        "((4 * x).floor() / 2).round()",
        "x.round(decimals=1)",
        f"x {d.pick('%', '//')} {divisor}",
        f"x.fmod({divisor})",
        f"torch.div(x, {divisor}, rounding_mode='trunc')",
        f"F.threshold(x, 0.3, {divisor})",
        "F.softplus(x, 2, 1)",
        "torch.atan2((2 * x).floor(), (3 * x.sin()).floor())",
        f"x.copysign({d.other()})",
    )


@stepwise
def integers(d: Draw) -> str:
    d.lines.append(f"n = (9 * x.tanh()).{d.pick('long', 'int')}()")
    divisor, axis = d.pick(3, -4), d.axis()
    whole = d.pick(
        *(f"n {sign} {divisor}" for sign in ("+", "*", "%", "//", "/")),
        *(f"n.{name}({axis})" for name in ("sum", "cumsum", "amax", "flip")),
        f"n.fmod({divisor})",
        f"torch.div(n, {divisor}, rounding_mode='trunc')",
        "n.abs().clamp(1, 5)",
        "n * x",
        "-n * 0.5",
        "F.pad(n, (1, 2), value=3)",
        "F.one_hot(n.long().abs() % 3, 3)",
        "torch.bucketize(x, torch.tensor([-1.0, 0.1, 0.5], dtype=x.dtype))",
    )
    return f"({whole}).to(x.dtype)"


@stepwise
def masks(d: Draw) -> str:
    d.lines.append(f"m = x {d.pick('>', '<', '>=', '<=')} {d.pick(0.2, d.other())}")
    axis = d.axis()
    return d.pick(
        f"torch.where(m, x, {d.pick(0.5, 'x.cos()')})",
        "x.masked_fill(m, 2)",
        "x * m",
        f"(m {d.pick('&', '|', '^', '==', '!=')} ~(x.sin() > 0.5)).to(x.dtype)",
        f"m.{d.pick('any', 'all', 'sum')}({axis}, keepdim=True) + x",
        f"x.masked_fill(m, -math.inf).flip({axis}).exp()",
        "torch.nan_to_num(torch.where(m, x, math.inf), posinf=3.0)",
        "x.masked_scatter(m, x.cos())",
    )


@stepwise
def masked_assignment(d: Draw) -> str:
    skipped = d.between(0, d.rank - 1)
    part = "0, " * skipped + ":, " * (count := d.between(1, d.rank - skipped)) + "0, " * (d.rank - skipped - count)
    place = f"[{':, ' * skipped}x[{part}] > 0.1]"
    value = d.pick("= 1.5", "*= 2", f"= x{place}", f"= x{place}.abs() ** 0.4 + y{place}")
    d.lines += ["y = x.cos()", f"y{place} {value}"]
    return "y"


@stepwise
def positions(d: Draw) -> str:
    axis = d.axis()
    return d.pick(
        f"x.{d.pick('argmax', 'argmin')}({axis}, {d.flag()}).to(x.dtype)",
        "x + x.argmax() % 5",
        f"x.{d.pick('max', 'min')}({axis}, {d.flag()})[1].to(x.dtype)",
        f"x.cos().gather({axis}, x.topk({d.between(1, min(d.shape[axis], 4))}, {axis})[1])",
        f"x.gather({axis}, (2 * x).floor().argsort(dim={axis}, descending={d.flag()}, stable=True))",
        f"x.argsort({axis}).to(x.dtype)",
    )


@stepwise
def computed_lookup(d: Draw) -> str:
    axis = d.between(0, d.rank - 1)
    size = d.shape[axis]
    d.lines.append(f"n = (x.sin().abs() * {min(size, 8) - 0.01}).long()")
    row, reduce = f"n.movedim({axis}, 0).reshape({size}, -1)[:, 0]", d.pick("sum", "mean", "amax", "amin", "prod")
    return d.pick(
        f"x.gather({axis}, n)",
        f"x[{':, ' * axis}{row} - 1]",
        f"F.embedding(n, {d.weight(8, 2)}).sum(-1)",
        f"x.scatter({axis}, n[..., :1], 0.5)",
        f"x.scatter({axis}, (n.narrow({axis}, 0, 1)), x.cos())",
        f"x.scatter_add({axis}, n, x.cos())",
        f"x.index_add({axis}, {row}, x.cos())",
        f"x.scatter_reduce({axis}, n, x.cos(), '{reduce}', include_self={d.flag()})",
    )


OPERATORS = SMOOTH | STEPWISE
