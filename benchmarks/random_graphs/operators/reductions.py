"""Operators that work along whole axes: sums, norms, scans, sorting and transforms."""

from ..draw import Draw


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


def running(d: Draw) -> str:
    axis = d.axis()
    return d.pick(*[f"x.cumsum({axis})"] * 2, f"x.cummax({axis})[0]", f"(1 + 0.01 * x.tanh()).cumprod({axis})")


def softmax(d: Draw) -> str:
    return f"F.{d.pick('softmax', 'log_softmax', 'softmin', 'normalize')}(x, dim={d.axis()})"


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


def scan(d: Draw) -> str:
    channels, state = d.reshape(3)[1], d.between(1, 4)
    rates, selected = d.weight(channels, state), f"x[:, :1].repeat(1, {state}, 1)"
    entry = d.pick(f"{selected}.sin()", d.weight(channels, state))
    return f"selective_scan(x, x, -{rates}.exp(), {entry}, {selected}.cos(), {d.weight(channels)}, delta_softplus=True)"


def ordered_values(d: Draw) -> str:
    axis = d.axis()
    count = d.between(1, d.shape[axis])
    return d.pick(
        f"x.sort({axis}, {d.flag()})[0]", f"x.topk({count}, {axis}, {d.flag()})[0]", f"x.kthvalue({count}, {axis})[0]"
    )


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
