import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sojourn import SojournError, gae, n_step_returns, returns_to_go
from tests.support import references

factors = st.sampled_from([0.0, 1.0]) | st.floats(0.01, 1)
seeds = st.integers(0, 2**32)


def random_data(seed, shape=None):
    rng = np.random.default_rng(seed)
    shape = shape or (rng.integers(1, 30),)
    ends = rng.random((2, *shape)) < rng.choice([0, 0.1, 0.4])
    durations = rng.exponential(rng.choice([0.1, 1, 5]), shape) * (rng.random(shape) > 0.2)
    r, v, next_v = rng.normal(size=(3, *shape))
    return SimpleNamespace(r=r, v=v, next_v=next_v, ends=tuple(ends), d=durations)


ROUTES = ["numpy", "torch", "torch without kernels", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(params=ROUTES, scope="module")
def on(request):
    """Calls a return function with NumPy arguments, by each of its routes."""
    tensor = partial(torch.tensor, device="cuda" if request.param == "cuda" else "cpu")

    def as_array(result):
        if request.param == "numpy":
            return result
        assert result.is_cuda == (request.param == "cuda")
        return result.numpy(force=True)

    def call(function, *arrays, **options):
        if request.param != "numpy":
            arrays = [tensor(np.asarray(array)) for array in arrays]
            options = {k: tensor(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
        with pytest.MonkeyPatch.context() as patch:
            if request.param == "torch without kernels":  # the route of CUDA tensors
                patch.setattr("sojourn.core.columns.runs_compiled", lambda device: False)
            result = function(*arrays, **options)
        return tuple(map(as_array, result)) if isinstance(result, tuple) else as_array(result)

    return call


@given(seeds, factors, factors, st.sampled_from(["time", "decision"]))
def test_gae_equals_the_forward_sum(on, seed, gamma, lam, lam_per):
    x = random_data(seed)
    expected = references.advantages(x.r, x.v, x.next_v, *x.ends, x.d, gamma, lam, lam_per)
    options = {"durations": x.d, "gamma": gamma, "lam": lam, "lam_per": lam_per}
    advantages, returns = on(gae, x.r, x.v, x.next_v, *x.ends, **options)
    assert_allclose(advantages, expected, atol=1e-10)
    assert_allclose(returns, expected + x.v, atol=1e-10)


@given(seeds, factors, st.integers(1, 40))
def test_n_step_returns_equal_the_forward_sum(on, seed, gamma, n):
    x = random_data(seed)
    result = on(n_step_returns, x.r, *x.ends, durations=x.d, gamma=gamma, n=n)
    assert_allclose(result, references.n_step(x.r, *x.ends, x.d, gamma, n), atol=1e-10)


@given(seeds, factors)
def test_returns_to_go_equal_the_forward_sum(on, seed, gamma):
    x = random_data(seed)
    returns, discounts, last = references.n_step(x.r, *x.ends, x.d, gamma, math.inf)
    options = {"durations": x.d, "gamma": gamma}
    assert_allclose(on(returns_to_go, x.r, *x.ends, **options), returns, atol=1e-10)
    bootstrapped = on(returns_to_go, x.r, *x.ends, next_values=x.next_v, **options)
    assert_allclose(bootstrapped, returns + discounts * x.next_v[last], atol=1e-10)


@given(seeds, factors, factors)
def test_unit_durations_give_textbook_gae(on, seed, gamma, lam):
    x = random_data(seed)
    expected, carried = np.zeros_like(x.r), 0.0
    for t in reversed(range(len(x.r))):
        delta = x.r[t] + gamma * x.next_v[t] * (1 - x.ends[0][t]) - x.v[t]
        expected[t] = carried = delta + gamma * lam * carried * (not (x.ends[0][t] or x.ends[1][t]))
    for clock in ({}, {"durations": np.ones_like(x.r)}, {"lam_per": "decision"}):
        result = on(gae, x.r, x.v, x.next_v, *x.ends, gamma=gamma, lam=lam, **clock)
        assert_allclose(result[0], expected, atol=1e-10)


@given(seeds, st.sampled_from([1 / 24, 60, 3600]))
def test_the_unit_of_time_changes_nothing(on, seed, ticks):
    x = random_data(seed)

    def results(scale):
        clock = {"durations": x.d * scale, "gamma": 0.9 ** (1 / scale)}
        return (
            *on(gae, x.r, x.v, x.next_v, *x.ends, lam=0.8 ** (1 / scale), **clock),
            *on(n_step_returns, x.r, *x.ends, n=3, **clock),
            on(returns_to_go, x.r, *x.ends, **clock),
        )

    assert_allclose(results(ticks), results(1), atol=1e-9)


@given(seeds)
def test_lam_one_gives_the_discounted_return_less_the_value(on, seed):
    x = random_data(seed)
    next_v = np.where(x.ends[1], x.next_v, np.append(x.v[1:], 7.0))
    advantages, _ = on(gae, x.r, x.v, next_v, *x.ends, durations=x.d, gamma=0.9, lam=1)
    returns, discounts, last = references.n_step(x.r, *x.ends, x.d, 0.9, math.inf)
    assert_allclose(advantages, returns + discounts * next_v[last] - x.v, atol=1e-10)


@settings(max_examples=25)
@given(seeds)
def test_columns_are_independent_and_timestamps_stand_in_for_durations(on, seed):
    x = random_data(seed, (9, 3))
    clock = {"timestamps": np.vstack([np.zeros(3), x.d.cumsum(axis=0)]) + 50, "gamma": 0.9}
    advantages, _ = on(gae, x.r, x.v, x.next_v, *x.ends, lam=0.7, **clock)
    windows = np.array(on(n_step_returns, x.r, *x.ends, n=3, **clock))
    for i in range(3):
        r, v, next_v, *ends, d = (a[:, i] for a in (x.r, x.v, x.next_v, *x.ends, x.d))
        expected = references.advantages(r, v, next_v, *ends, d, 0.9, 0.7, "time")
        assert_allclose(advantages[:, i], expected, atol=1e-9)
        assert_allclose(windows[..., i], references.n_step(r, *ends, d, 0.9, 3), atol=1e-9)


@pytest.mark.parametrize("shape", [(9001,), (4099, 1), (1500, 3), (70, 64), (5, 5000)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-5), (np.float64, 1e-11)])
def test_gae_carries_across_the_kernels_blocks(shape, dtype, tolerance):
    rng = np.random.default_rng(0)
    r, v, next_v = rng.normal(size=(3, *shape)).astype(dtype)
    d, terminated = rng.exponential(size=shape).astype(dtype), rng.random(shape) < 0.002
    expected, carried = np.zeros(shape), 0.0
    for t in reversed(range(shape[0])):
        alive, elapsed = ~terminated[t], d[t].astype(float)
        ahead = 0.99**elapsed * next_v[t] + (0.99 * 0.97) ** elapsed * carried
        expected[t] = carried = float(1) * r[t] + alive * ahead - v[t]
    advantages, _ = gae(r, v, next_v, terminated, durations=d, gamma=0.99, lam=0.97)
    assert_allclose(advantages, expected, atol=tolerance)


@pytest.mark.parametrize("gamma", [0.0, 1e-20, 0.5, 0.999, 1.0])
def test_float32_discounts_are_accurate_over_their_whole_range(gamma):
    durations = np.append(0, np.geomspace(1e-9, 1e9, 5000)).astype(np.float32)
    zeros, cut = np.zeros_like(durations), np.ones(len(durations), bool)
    found, _ = gae(zeros, zeros, zeros + 1, ~cut, cut, durations=durations, gamma=gamma, lam=1)
    assert_allclose(found, gamma ** durations.astype(float), rtol=1e-5, atol=1e-36)
    assert_allclose(found, gamma ** durations.astype(float), rtol=0, atol=2e-7)


def test_a_gamma_that_rounds_to_one_in_float32_still_discounts(on):
    year = 365 * 86400
    rewards, ends = np.array([0, 1], np.float32), np.array([False, True])
    clock = {
        "timestamps": 1_700_000_000 + np.array([0, year, year + 1]),
        "gamma": 0.9 ** (1 / year),
    }
    assert on(gae, rewards, rewards * 0, rewards * 0, ends, lam=1, **clock)[0][0] == pytest.approx(
        0.9
    )
    assert on(n_step_returns, rewards, ends, n=2, **clock)[0][0] == pytest.approx(0.9)


def test_integer_timestamps_are_subtracted_exactly(on):
    clock = 1_700_000_000_000_000_000 + np.array([0, 1, 3])
    assert on(returns_to_go, [0.0, 4.0], [False, True], timestamps=clock, gamma=0.5)[0] == 2


@pytest.mark.parametrize(
    ("rewards", "durations", "options", "expected"),
    [
        ([1, 1, 1], [1, 2, 1], {"lam": 1}, [1.625, 1.25, 1]),
        ([1, 4], [2, 1], {"lam": 0.5}, [1.25, 4]),
        ([1, 4], [2, 1], {"lam": 0.5, "lam_per": "decision"}, [1.5, 4]),
        ([1, 1], [1, 1], {"lam": 1}, [1.5, 1]),
        ([1, 4], [0, 1], {"lam": 0}, [5, 4]),
    ],
)
def test_known_advantages(on, rewards, durations, options, expected):
    zeros, ends = np.zeros(len(rewards)), np.arange(len(rewards)) == len(rewards) - 1
    found, _ = on(gae, rewards, zeros, zeros, ends, durations=durations, gamma=0.5, **options)
    assert_allclose(found, expected)


def test_gae_does_not_leak_across_a_time_limit(on):
    arrays = [1.0, 100], [2.0, 100], [8.0, 50], [False, False], [True, False]
    assert on(gae, *arrays, durations=[2, 1], gamma=0.5, lam=1)[0][0] == pytest.approx(1)


def test_short_windows_get_their_own_discount(on):
    returns, discounts, _ = on(n_step_returns, [1.0], [False], durations=[2], gamma=0.5, n=3)
    assert returns + discounts * 8 == pytest.approx([3])
    returns, discounts, last = on(n_step_returns, [1.0, 100], [0, 0], [1, 0], gamma=0.5, n=2)
    assert (returns[0] + discounts[0] * 4, last[0]) == (3, 0)


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.float64, torch.bfloat16, torch.float32]
)
def test_the_same_kind_and_dtype_come_out_and_inputs_are_untouched(dtype):
    library = torch if isinstance(dtype, torch.dtype) else np
    x, ends = library.ones((2, 4), dtype=dtype).T, library.zeros((4, 2))
    clock = {"durations": np.ones((4, 2)), "gamma": 0.5}
    *windows, last = n_step_returns(x, ends, n=2, **clock)
    for result in (*gae(x, x, x, ends, lam=1, **clock), returns_to_go(x, ends, **clock), *windows):
        assert (type(result), result.dtype, result.shape) == (type(x), dtype, (4, 2))
    assert last.dtype == library.int64
    assert (x == 1).all()


@pytest.mark.parametrize("compiled", [True, False])
def test_results_carry_no_gradient(compiled, monkeypatch):
    monkeypatch.setattr("sojourn.core.columns.runs_compiled", lambda device: compiled)
    x, ends = torch.ones(3, requires_grad=True), [0, 0, 1]
    results = (
        *gae(x, x, x, ends, durations=x, gamma=0.9, lam=0.9),
        *n_step_returns(x, ends, durations=x, gamma=0.9, n=2),
        returns_to_go(x, ends, durations=x, gamma=0.9, next_values=x),
    )
    assert [result.requires_grad for result in results] == [False] * 6


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_input_gives_empty_output(on, shape):
    x = np.zeros(shape)
    assert on(gae, x, x, x, x, gamma=0.9, lam=0.9)[0].shape == shape
    assert on(n_step_returns, x, x, gamma=0.9, n=2)[2].shape == shape
    assert on(returns_to_go, x, x, gamma=0.9, next_values=x).shape == shape


def test_the_value_after_a_termination_is_never_used(on):
    assert_array_equal(on(gae, [1.0], [0.0], [np.nan], [True], gamma=0.5, lam=1)[0], [1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"durations": [1, -1, 1]}, r"durations\[1\] is -1"),
        ({"durations": [1, 1, np.nan]}, r"durations\[2\] is nan"),
        ({"durations": [np.inf, 1, 1]}, r"durations\[0\] is inf"),
        ({"durations": [1, 1]}, r"durations has shape \(2,\), but rewards has \(3,\)"),
        ({"durations": np.array([1, 2, 3], "m8[s]")}, "durations must hold real numbers"),
        ({"timestamps": [0, 1, 2]}, r"timestamps has shape \(3,\), but needs \(4,\)"),
        ({"timestamps": np.array([0, 2, 1, 3], np.uint8)}, r"timestamps\[1\].*backwards"),
        ({"timestamps": [0, 1, 2, 3], "durations": [1, 1, 1]}, "not both"),
        ({"rewards": [0, np.nan, 0]}, r"rewards\[1\] is nan"),
        ({"rewards": np.zeros((3, 1, 1))}, r"rewards must have shape \(T,\) or \(T, N\)"),
        ({"terminated": np.zeros((3, 1))}, "terminated has shape"),
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1, not 1.5"),
        ({"gamma": np.nan}, "gamma must be"),
    ],
)
def test_bad_input_names_its_cause(on, change, message):
    good = {"rewards": np.zeros(3), "terminated": np.zeros(3), "gamma": 0.9}
    for function, extra in [
        (gae, {"values": np.zeros(3), "next_values": np.zeros(3), "lam": 0.9}),
        (n_step_returns, {"n": 2}),
        (returns_to_go, {}),
    ]:
        arguments = good | extra | change
        rewards = arguments.pop("rewards")
        arguments = {k: v.tolist() if k == "terminated" else v for k, v in arguments.items()}
        durations = {"durations": arguments.pop("durations", None)}  # torch has no timedelta
        with pytest.raises(SojournError, match=message) as caught:
            on(lambda *a, f=function, d=durations, **k: f(*a, **d, **k), rewards, **arguments)
        assert isinstance(caught.value, ValueError)


def test_bad_options_name_their_cause():
    x = np.zeros(2)
    with pytest.raises(SojournError, match="did you mean 'decision'"):
        gae(x, x, x, x, gamma=0.9, lam=0.9, lam_per="decisions")
    with pytest.raises(SojournError, match="lam must be"):
        gae(x, x, x, x, gamma=0.9, lam=-0.1)
    with pytest.raises(SojournError, match=r"next_values\[1\] is inf"):
        gae(x, x, [0, np.inf], x, gamma=0.9, lam=1)
    with pytest.raises(SojournError, match="n must be a whole number, 1 or more"):
        n_step_returns(x, x, gamma=0.9, n=0)
