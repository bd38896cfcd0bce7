"""Operators that work on each value alone, or on two that broadcast."""

from ..draw import Draw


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


def clamp(d: Draw) -> str:
    def once(x: str) -> str:
        low, high = d.pick(-1, -0.3, 0.0, "-math.inf"), d.pick(0.2, 1, 6.0, "math.inf")
        forms = (f"F.relu({x})", f"F.hardtanh({x}, -0.5, 0.7)", f"{x}.clamp({low}, {high})", f"{x}.clamp(max={high})")
        return d.pick(*forms, f"{x}.clamp_min({low})", f"{x}.clamp(-x.cos().abs(), x.sin().abs() + 0.1)")

    return once(once("(x + x.sin())")) if d.flag() else once("x")


def prelu(d: Draw) -> str:
    return f"F.prelu(x, {d.weight(d.pick(1, d.reshape(2, 3, 4, 5)[1]))})"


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
        "torch.atan2((2 * x).floor(), (2.5 * x.sin()).floor())",
        f"x.copysign({d.other()})",
    )


def integers(d: Draw) -> str:
    # Not a whole factor: where tanh levels off, its last bit would decide the integer.
    d.lines.append(f"n = (8.5 * x.tanh()).{d.pick('long', 'int')}()")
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
