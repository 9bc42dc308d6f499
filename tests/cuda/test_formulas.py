"""Tests fused formulas and stochastic rounding on device arrays, against the CPU's bits."""

import gc
from functools import partial

import numpy as np
import pytest

import interop
from convert_inputs import every_code
from cuda_sim.peers import Graph, PeerStream, stall
from interop import half
from interop._plan.work import FUNCTIONS
from interop.half._operations import FUSABLE_FUNCTIONS
from interop_cuda import CudaBuffer, CudaError, empty, empty_cache, prefetch, to_cuda_buffer
from oracles.convert import assert_same_bits
from oracles.formulas import (
    ELEMENTARY,
    IN_HALF,
    NARROW_FLOATS,
    SPECIAL,
    neighbour_for,
    random_case,
    rounding_inputs,
    to_nearest,
)
from support import HALVES, numpy_dtype

RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(6, 200)))


def up(x):
    """A device array with the same values, whose axes lie in the same order and direction."""
    if not isinstance(x, np.ndarray):
        return x
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    flips = (..., *(slice(None, None, -1 if stride < 0 else 1) for stride in x.strides))
    return to_cuda_buffer(x[flips].transpose(order)).transpose(*np.argsort(order).tolist())[flips]


def assert_as_on_the_cpu(function, *arguments, context="", **options):
    expected, results = function(*arguments, **options), function(*map(up, arguments), **options)
    for result, wanted in zip(*(x if isinstance(x, tuple) else (x,) for x in (results, expected)), strict=True):
        assert type(result) is CudaBuffer
        assert_same_bits(result.to_host(), wanted, context)


def adam(p, m, v, g, lr):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - lr * m / (half.sqrt(v) + 1e-8), m, v


def check_random_formula(seed):
    formula, arguments, dtypes = random_case(seed, shapes=((1,), (701,), (9, 64), (40, 3), (3, 20, 33)))
    is_stochastic = seed % 3 == 0 and not any("int" in dtype for dtype in dtypes)
    fused = half.fuse(partial(formula, IN_HALF), dtype=dtypes, rounding="stochastic" if is_stochastic else "nearest")
    assert_as_on_the_cpu(fused, *arguments, context=f"seed {seed}", seed=seed if is_stochastic else None)


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.usefixtures("_many_kernels")
def test_random_formulas():
    for seed in range(50):
        check_random_formula(seed)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_random_formulas_through_nvrtc():
    for seed in range(50, 56):
        check_random_formula(seed)


ROWS = [name for name in FUSABLE_FUNCTIONS if name in FUNCTIONS and name != "where"]


@pytest.mark.slow
@pytest.mark.parametrize("names", [ROWS[start : start + 4] for start in range(0, len(ROWS), 4)], ids=" ".join)
def test_every_row_on_every_combination_of_special_values(names):
    fused = half.fuse(lambda *xs: [getattr(half, name)(*xs[: FUNCTIONS[name].arity]) for name in names])
    assert_as_on_the_cpu(fused, *[x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL, SPECIAL)])


@pytest.mark.parametrize("names", [ELEMENTARY[:4], ELEMENTARY[4:]], ids=str)
def test_the_elementary_functions(names):
    x = np.r_[
        np.arange(0, 2**32, 200_003).astype(np.uint32).view(np.float32), np.float32(RNG.normal(0, 30, 9999)), SPECIAL
    ]
    assert_as_on_the_cpu(half.fuse(lambda x: [getattr(half, name)(x) for name in names]), x)


@pytest.mark.usefixtures("_many_kernels")
def test_the_longest_formula_on_more_axes_than_one_launch_can_describe():
    def longest(*arrays):
        x = sum(arrays[1:], arrays[0])
        for index in range(249):
            x = half.fma(x, 0.5 + index / 1000, index + 2)
        return x, x, x, x

    rng = np.random.default_rng(0)
    arrays = [np.float32(rng.normal(size=(2,) * 11)).transpose(rng.permutation(11)) for _ in range(8)]
    assert_as_on_the_cpu(half.fuse(longest), *arrays)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.usefixtures("_many_kernels")
def test_where_and_clip(dtype):
    x = every_code(dtype)
    assert_as_on_the_cpu(half.where, RNG.random(x.size) < 0.5, x, x[::-1])
    assert_as_on_the_cpu(half.clip, x, x[::-1], 6)
    assert_as_on_the_cpu(half.where, True, 1, x)


@pytest.mark.parametrize("names", [NARROW_FLOATS[k : k + 4] for k in (0, 4, 8)], ids=str)
@pytest.mark.usefixtures("_many_kernels")
def test_round_to_and_a_nested_dtype(names):
    x = rounding_inputs(names)
    nested = half.fuse(lambda x: x, dtype=names[0])
    assert_as_on_the_cpu(half.fuse(lambda x: [nested(x), *[half.round_to(x, name) for name in names[1:]]]), x)


def test_an_update_in_place_is_one_launch_and_a_new_number_builds_nothing(sim):
    hosts = [abs(X + k).astype(numpy_dtype("bfloat16")) for k in range(4)]
    devices, fused = list(map(up, hosts)), half.fuse(adam)
    for lr in (0.1, 0.02):
        fused(*hosts, lr, out=hosts[:3])
        with sim.call_log() as calls:
            fused(*devices, lr, out=devices[:3])
    assert sim.driver_work(calls) == ["cuLaunchKernel"]
    for device, host in zip(devices, hosts, strict=True):
        assert_same_bits(device.to_host(), host)


def test_other_constants_share_a_kernel(sim):
    x = up(X)
    half.fuse(lambda x: x * 3 - 5)(x)
    with sim.call_log() as calls:
        assert_same_bits(half.fuse(lambda x: x * 7 - 2)(x).to_host(), X * 7 - 2)
    assert not [call for call in calls if "Module" in call.name]


@pytest.mark.usefixtures("_any_schedule")
def test_every_result_is_ordered_after_the_work_on_it():
    busy, other = PeerStream(), PeerStream()
    stall(busy)
    second = to_cuda_buffer(np.zeros_like(X), stream=busy)
    first = empty(X.shape, "float32", stream=other)
    half.fuse(lambda x: (x + 1, x + 2))(to_cuda_buffer(X, stream=other), out=(first, second))
    assert_same_bits(second.to_host(), X + 2)


def test_what_a_gpu_refuses():
    with pytest.raises(TypeError, match=r"a reduction needs host memory.*to_host"):
        half.fuse(lambda x: x - half.max(x, 0, keepdims=True))(up(X))
    with pytest.raises(TypeError, match="b is on cuda:0, but a is on the host"):
        half.fuse(lambda a, b: a + b)(X, up(X))
    assert_same_bits(half.fuse(lambda a, b: a * b)(np.array(2, "float32"), up(X)).to_host(), 2 * X)


def test_a_graph_replays_a_formula_that_is_gone_but_cannot_draw_seeds():
    stream = PeerStream()
    x, narrow = to_cuda_buffer(X, stream=stream), empty(X.shape, "bfloat16", stream=stream)
    fused = half.fuse(lambda x: abs(abs(x)) + 1)
    fused(x, out=x)
    interop.convert(x, rounding="stochastic", out=narrow)
    with Graph(stream) as graph:
        fused(x, out=x)
        with pytest.raises(CudaError, match="without a seed"):
            interop.convert(x, rounding="stochastic", out=narrow)
    del fused
    push_out_recent_formulas()
    empty_cache()
    graph.replay()
    assert graph.node_count() == 1
    assert_same_bits(x.to_host(), abs(X) + 1 + 1)


def push_out_recent_formulas():
    for count in range(2, 70):
        half.fuse(lambda x: sum([x] * count))(X[0])  # noqa: B023
    gc.collect()


def test_the_kernels_of_formulas_that_are_gone_are_unloaded_but_not_those_of_a_graph(sim):
    stream = PeerStream()
    x, plain, captured = (
        to_cuda_buffer(X, stream=stream),
        half.fuse(lambda x: -abs(-x) / 3),
        half.fuse(lambda x: -x / x),
    )
    push_out_recent_formulas()
    empty_cache()
    for fused in (plain, captured):
        fused(x, out=x)
    with Graph(stream):
        captured(x, out=x)
    del plain, captured, fused
    push_out_recent_formulas()
    with sim.call_log() as calls:
        empty_cache()
    assert [call.name for call in calls].count("cuModuleUnload") == 1


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@pytest.mark.usefixtures("_many_kernels")
def test_stochastic_rounding_to_every_type(dtype):
    sizes = np.float32(RNG.normal(size=5000) * 2.0 ** RNG.integers(-28, 18, 5000))
    x = np.r_[np.arange(0, 2**32, 400_009).astype(np.uint32).view(np.float32), sizes, SPECIAL]
    assert_as_on_the_cpu(
        interop.convert, x, dtype, rounding="stochastic", seed=2**63 + 1, saturate=dtype.endswith("fn")
    )


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((70, 90), {"layout": "HW->WH"}),
        ((2, 20, 32, 3), {"layout": "NHWC->NCHW"}),
        ((2, 3, 20, 33), {"layout": "NCHW->NHWC", "channels": (2, 0, 1)}),
        ((30, 41, 3), {"resize": interop.Resize((50, 50), letterbox=7)}),
    ],
    ids=str,
)
def test_stochastic_rounding_in_every_loop_shape_and_in_uploads(shape, options):
    x = RNG.integers(0, 256, shape, np.uint8)
    options = {"scale": 1 / 255, "rounding": "stochastic", "seed": 3, **options}
    expected = interop.convert(x, "bfloat16", **options)
    assert_as_on_the_cpu(interop.convert, x, "bfloat16", **options)
    assert_same_bits(to_cuda_buffer(x, "bfloat16", **options).to_host(), expected)
    backwards = empty(expected.shape, "bfloat16")[::-1]
    assert_same_bits(interop.convert(up(x), **options, out=backwards).to_host(), expected)


def test_a_large_upload_rounds_on_the_host_with_the_same_bits():
    x = np.float32(RNG.normal(size=(900, 1001)))
    (uploaded,) = prefetch([x], "bfloat16", rounding="stochastic", seed=4)
    assert_same_bits(uploaded.to_host(), interop.convert(x, "bfloat16", rounding="stochastic", seed=4))


def test_positions_past_32_bits(huge, end_blocks_only):
    x = to_cuda_buffer(np.float32([1.06])).broadcast_to(huge.shape)
    with end_blocks_only:
        result = interop.convert(x, rounding="stochastic", seed=1, out=huge.reinterpret("float8_e4m3fn"))[
            -1000:
        ].to_host()
    chosen = neighbour_for(
        np.full(1000, 1.06, "float32"), "float8_e4m3fn", 1, 0, np.arange(huge.size - 1000, huge.size)
    )
    assert_same_bits(result, to_nearest(chosen, "float8_e4m3fn"))
