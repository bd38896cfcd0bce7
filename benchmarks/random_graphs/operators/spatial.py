"""Operators on a picture's neighbourhoods: pooling, resizing, padding and windows."""

from ..draw import Draw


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


def adaptive_pool(d: Draw) -> str:
    axes = d.pick(1, 2, 2, 2, 3)
    sides = d.reshape(axes + d.pick(1, 2, 2, 2))[-axes:]
    counts = [d.pick(1, d.between(1, 7), d.divisor(side)) for side in sides]
    return f"F.adaptive_{d.pick('avg', 'max')}_pool{axes}d(x, {counts})"


def resize(d: Draw) -> str:
    sides = d.reshape(d.pick(3, 4, 4, 4, 4, 5))[2:]
    modes = [("linear",), ("bilinear", "bilinear", "bicubic", "bicubic"), ("trilinear",)][len(sides) - 1]
    mode = d.pick("nearest", "nearest-exact", "area", *modes)
    factors = tuple(d.pick(0.25, 0.5, 0.7, 1.0, 1.3, 2.0, 2.0, 3.0) for _ in sides)
    size = d.pick(f"scale_factor={factors}", f"size={[d.between(1, 2 * side + 1) for side in sides]}")
    extra = d.pick("", "align_corners=True", "antialias=True") if mode in modes else ""
    return f"F.interpolate(x, {size}, mode='{mode}', {extra})"


def pad(d: Draw) -> str:
    mode = d.pick("constant", "constant", "reflect", "replicate", "circular")
    if mode == "constant":
        return f"F.pad(x, {d.several(2 * d.between(1, d.rank), -1, 3)}, value={d.pick(0, 0.0, -1.5)})"
    axes = len(d.reshape(3, 4, 5)) - 2
    return f"F.pad(x, {d.several(2 * axes, d.pick(-1, 0), 3)}, '{mode}')"


def windows(d: Draw) -> str:
    sides = d.reshape(4)[2:]
    geometry = f"{d.several(2, 1, 3)}, {d.several(2, 1, 2)}, {d.several(2, 0, 2)}, {d.several(2, 1, 3)}"
    return d.pick(
        f"F.unfold({d.pick('x', 'x[0]')}, {geometry})",
        f"F.fold(F.unfold(x, {geometry}).sin(), {sides}, {geometry})",
        f"x.unfold({d.axis()}, {d.between(1, 4)}, {d.between(1, 3)})",
    )


def shuffle(d: Draw) -> str:
    (channels, height, width), factor = d.reshape(3, 4, 5)[-3:], d.between(2, 3)
    return d.pick(
        f"F.pixel_shuffle(torch.cat([x * (n + 1) for n in range({factor**2})], -3), {factor})",
        f"F.pixel_unshuffle(x[..., :{height // factor * factor}, :{width // factor * factor}], {factor})",
        f"F.channel_shuffle(x, {d.divisor(channels)})",
    )
