import math

import pytest
import torch
import torch.nn.functional as F
from export_helpers import lowered, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st

from burstport.export.eager import run
from burstport.export.graph import calls
from burstport.ops import selective_scan


def step_by_step(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    """The definition, in float64."""
    batch, channels, length = u.shape
    u, delta = u.double(), delta.double() + (0 if delta_bias is None else delta_bias.double()[:, None])
    delta = F.softplus(delta) if delta_softplus else delta

    def per_channel(m):
        if m.dim() == 2:
            return m[None, :, :, None].expand(batch, -1, -1, length)
        m = torch.complex(m[..., ::2], m[..., 1::2]) if A.is_complex() else m
        m = m[:, None] if m.dim() == 3 else m
        return m.repeat_interleave(channels // m.shape[1], 1)

    decay, entering = torch.exp(delta[:, :, None] * A[..., None]), per_channel(B) * (delta * u)[:, :, None]
    states = [entering[..., 0]]
    for factor, term in zip(decay.unbind(3)[1:], entering.unbind(3)[1:], strict=True):
        states.append(factor * states[-1] + term)
    y = (torch.stack(states, 3) * per_channel(C)).sum(2)
    y = 2 * y.real if A.is_complex() else y
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * F.silu(z.double()), states[-1]


def arguments(length, layouts=("shared", "shared"), extras=(), batch=2, channels=6, state=3, steps=(1e-3, 1)):
    torch.manual_seed(length)
    shapes = {"fixed": (channels, state), "shared": (batch, state, length)}
    shapes |= {groups: (batch, groups, state, length) for groups in (1, 2, 3)}
    given = {
        "u": torch.randn(batch, channels, length),
        "delta": torch.empty(batch, channels, length).uniform_(*map(math.log, steps)).exp(),
        "A": -0.5 - 8 * torch.rand(channels, state),
        "B": torch.randn(shapes[layouts[0]]),
        "C": torch.randn(shapes[layouts[1]]),
    }
    optional = {
        "D": torch.randn(channels),
        "z": torch.randn(batch, channels, length),
        "delta_bias": torch.rand(channels),
    }
    return given | {name: optional[name] for name in extras}


def lower_scan(given, **flags):
    def scan(*tensors):
        return selective_scan(**dict(zip(given, tensors, strict=True)), **flags, return_last_state=True)

    return lowered(scan, tuple(given.values()))[0]


LAYOUTS = st.tuples(*[st.sampled_from(["fixed", "shared", 1, 2, 3])] * 2)
EXTRAS = st.sets(st.sampled_from(["D", "z", "delta_bias"])).map(sorted)


@settings(max_examples=60)
@given(st.sampled_from([1, 2, 7, 8, 9, 17, 64, 101, 257, 331]), LAYOUTS, EXTRAS, st.booleans())
def test_matches_the_definition_with_any_arguments(length, layouts, extras, softplus):
    given = arguments(length, layouts, extras)
    actual = selective_scan(**given, delta_softplus=softplus, return_last_state=True)
    assert relative_error(actual, step_by_step(**given, delta_softplus=softplus)) < 1e-5


@pytest.mark.parametrize(("length", "layouts"), [(1, (2, "shared")), (13, ("fixed", "fixed")), (37, (3, 2))])
def test_the_lowered_graph_matches_the_definition(length, layouts):
    given = arguments(length, layouts, ("D", "z", "delta_bias"))
    actual = run(lower_scan(given, delta_softplus=True), tuple(given.values()))
    assert relative_error(actual, [x.numpy() for x in step_by_step(**given, delta_softplus=True)]) < 1e-5


@pytest.mark.parametrize("max_chunk_values", [2**24, 0], ids=["in chunks", "too large to keep its decays"])
def test_a_large_scan_is_lowered_exactly(monkeypatch, max_chunk_values):
    monkeypatch.setattr("burstport.export.lowerings.scan.CHUNK_VALUES", 1000)
    monkeypatch.setattr("burstport.export.lowerings.scan.MAX_CHUNK_VALUES", max_chunk_values)
    given = arguments(1093, (3, "shared"), steps=(1e-4, 1e-2))  # slow enough for one chunk's state to reach the next
    actual = run(lower_scan(given), tuple(given.values()))
    assert relative_error(actual, [x.numpy() for x in step_by_step(**given)]) < 1e-5


@pytest.mark.parametrize("steps", [(1e-4, 1.0001e-4), (19.9, 20), (1e-4, 20)])
def test_stable_at_extreme_steps(steps):
    given = arguments(3001, batch=1, steps=steps)
    assert relative_error(selective_scan(**given, return_last_state=True), step_by_step(**given)) < 1e-4


def test_a_long_scan_is_exact_and_its_graph_grows_with_log_length():
    long = arguments(100_000, batch=1, channels=2, state=2, steps=(1e-4, 20))
    program = lower_scan(long)
    assert relative_error(run(program, tuple(long.values())), [x.numpy() for x in step_by_step(**long)]) < 1e-4
    assert len(calls(program)) < len(calls(lower_scan(arguments(1000, batch=1)))) * math.log(100_000, 1000)


@pytest.mark.parametrize("kept_states", [2**25, 100])
def test_gradients_match_the_definition(monkeypatch, kept_states):
    monkeypatch.setattr("burstport.ops.scan.MAX_KEPT_STATES", kept_states)
    given = {name: x.double().requires_grad_() for name, x in arguments(37, (2, "shared"), ("D", "z")).items()}
    results = selective_scan(**given), step_by_step(**given)[0]
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), list(given.values())) for y in results))


def test_complex_state():
    given = arguments(19) | {"B": torch.randn(2, 3, 38), "C": torch.randn(6, 3, dtype=torch.complex64)}
    given["A"] = torch.complex(given["A"], torch.randn(6, 3))
    assert relative_error(selective_scan(**given, return_last_state=True), step_by_step(**given)) < 1e-5


def test_half_precision_inputs_are_scanned_in_float():
    given = {name: x.bfloat16() for name, x in arguments(300).items()}
    y = selective_scan(**given)
    assert y.dtype == torch.bfloat16
    assert relative_error([y.double()], step_by_step(**given)[:1]) < 3e-3


def test_a_transposed_argument_is_named():
    given = arguments(10)
    with pytest.raises(ValueError, match=r"needs B as .* got \(2, 10, 3\)"):
        selective_scan(**given | {"B": given["B"].mT})


@pytest.mark.parametrize("groups", ["shared", 3])
def test_a_wide_scan_without_gradients_follows_the_definition(groups, monkeypatch):
    monkeypatch.setattr("burstport.ops.scan.recurrence", None)  # so that only the stepwise form can answer
    given = arguments(101, (groups, groups), ("D", "z"), channels=192, state=16, steps=(1e-4, 20))
    with torch.no_grad():
        results = selective_scan(**given, return_last_state=True)
    for result, wanted in zip(results, step_by_step(**given), strict=True):
        torch.testing.assert_close(result.double(), wanted, rtol=1e-4, atol=1e-4)
