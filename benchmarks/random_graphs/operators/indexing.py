"""Operators that only move, pick or overwrite values."""

from ..draw import Draw


def move(d: Draw) -> str:
    rank = d.rank
    d.reshape(d.between(1, 8))
    order = d.rng.sample(range(d.rank), d.rank)
    moved = [d.shape[axis] for axis in order]
    back = f".reshape({[*moved[: rank - 1], -1][-4:] if d.flag() else [-1, *moved[-3:]]})" if d.rank > 5 else ""
    return f"x.permute({order}){d.pick('', '.contiguous()', '.sin()')}{back}"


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


def slicing(d: Draw) -> str:
    axis = d.axis()
    return d.pick(*[f"x[{_slices(d)}]"] * 3, f"x.chunk({d.between(2, 3)}, {axis})[-1]", f"x.unbind({axis})[0]")


def join(d: Draw) -> str:
    axis = d.axis()
    choices = ("x", "x", "x.sin()", "torch.ones_like(x)", d.weight(*d.shape))
    parts = ", ".join(["x", *(d.pick(*choices) for _ in range(d.between(0, 6)))])
    return d.pick(
        f"torch.cat([{parts}], {axis})",
        f"torch.stack([{parts}], {axis})",
        f"torch.cat([x.narrow({axis}, 0, 0), {parts}], {axis})",
    )


def assign(d: Draw) -> str:
    place = _slices(d)
    d.lines += [
        f"y = {d.pick('x.clone()', 'x.cos()', 'torch.zeros_like(x)')}",
        f"y[{place}] {d.pick('=', '=', '+=', '*=')} {d.pick(0.5, f'x[{place}].sin()')}",
    ]
    return "y + x"


def _positions(d: Draw, size: int, shape: list[int]) -> str:
    return d.constant(f"torch.randint({size}, {shape})")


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


def masked_assignment(d: Draw) -> str:
    skipped = d.between(0, d.rank - 1)
    part = "0, " * skipped + ":, " * (count := d.between(1, d.rank - skipped)) + "0, " * (d.rank - skipped - count)
    place = f"[{':, ' * skipped}x[{part}] > 0.1]"
    value = d.pick("= 1.5", "*= 2", f"= x{place}", f"= x{place}.abs() ** 0.4 + y{place}")
    d.lines += ["y = x.cos()", f"y{place} {value}"]
    return "y"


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
