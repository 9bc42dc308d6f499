"""A JAX or NumPy function under torch.compile."""

import dataclasses
from collections import UserDict, namedtuple

import jax
import numpy as np
import pytest

import interop
from interop import TensorSpec, half

torch = pytest.importorskip("torch", minversion="2.13")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

jnp = jax.numpy

pytestmark = pytest.mark.unsanitized
Pair = namedtuple("Pair", ["a", "b"])


@dataclasses.dataclass(frozen=True)
class Record:
    x: object
    scale: object = None


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def counted(function, **options):
    """The compiled function, and the list of its graphs."""
    graphs = []
    return compiled(function, lambda graph, _: graphs.append(graph) or graph, **options), graphs


def assert_same_values_and_gradients(ours, native, *inputs):
    found, expected = ours(*inputs), native(*inputs)
    torch.testing.assert_close(found, expected)
    variables = [x for x in inputs if x.requires_grad]
    gradients = [torch.autograd.grad(y.abs().sum(), variables) for y in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_values_and_gradients_with_changing_batch_sizes(backend):
    layer = interop.bridge(jax.jit(lambda x, w, ids: (jnp.tanh(x @ w).T, ids + 1)), "jax")

    def model(x, w, ids):
        y, ids = layer(2 * x, w, ids)
        return y * ids

    ours, w = compiled(model, backend), torch.randn(3, 2, requires_grad=True)
    for size in (4, 5, 6):
        x = torch.randn(size, 3, requires_grad=True)
        assert_same_values_and_gradients(
            ours, lambda x, w, i: torch.tanh(2 * x @ w).T * (i + 1), x, w, torch.arange(size)
        )


@pytest.mark.slow
def test_complex_gradients_and_tied_leaves():
    function = interop.bridge(jax.jit(lambda a, b: a * a * b.conj()), "jax")
    x = torch.randn(3, dtype=torch.complex64, requires_grad=True)
    assert_same_values_and_gradients(compiled(lambda x: function(x, x)), lambda x: x * x * x.conj(), x)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.slow
def test_an_unused_result_does_not_spoil_the_gradient(backend):
    function = interop.bridge(lambda x: (2 * x, jnp.sqrt(x), x.argmax()), "jax")
    x = torch.zeros(2, requires_grad=True)
    compiled(lambda x: function(x)[0], backend)(x).sum().backward()
    assert x.grad.tolist() == [2, 2]


WEIGHTS = np.ones((3, 4), "f4")
BATCH_FUNCTIONS = {
    "two batches": (lambda x, y: x * y, {}),
    "derived extents": (lambda x, y: jnp.concatenate([x[::2].ravel(), (x @ y.T).ravel(), x[:5, 0]]), {}),
    "closed-over weights": (lambda x, y: (x + y) @ WEIGHTS, {"dynamic": True}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("fn", "options"), BATCH_FUNCTIONS.values(), ids=BATCH_FUNCTIONS)
def test_many_batch_sizes_take_two_compilations(fn, options):
    function, graphs = counted(interop.bridge(jax.jit(fn), "jax"), **options)
    for size in (4, 5, 6, 9):
        x = torch.ones(size, 3)
        assert function(x, x.clone()).shape == jax.eval_shape(fn, x.numpy(), x.numpy()).shape
    assert len(graphs) <= 2


@pytest.mark.slow
def test_a_function_that_loops_over_a_size_compiles_for_each():
    function, graphs = counted(interop.bridge(lambda x: [x[i] for i in range(len(x))], "jax"))
    assert [len(function(torch.ones(size))) for size in (2, 3, 4, 3)] == [2, 3, 4, 3]
    assert len(graphs) == 3


def test_nests_and_several_bridges_in_one_graph():
    def step(batch, pair, *, label, power):
        assert label == "train"
        return {"z": Record(batch["record"].x ** power * batch["record"].scale), "a": [Pair(pair.a + pair.b[0], None)]}

    first, second = interop.bridge(step, "jax"), interop.bridge(lambda x: x.astype("int32"), "jax")

    @compiled
    def model(x, power):
        results = first({"record": Record(x, 0.5)}, Pair(x, [x]), label="train", power=power)
        return results, second(results["z"].x)

    for power in (2, 3):
        results, whole = model(torch.tensor([2.0]), power)
        assert results == {"z": Record(torch.tensor([2.0 ** (power - 1)])), "a": [Pair(torch.tensor([4.0]), None)]}
        assert (list(results), whole.dtype) == (["z", "a"], torch.int32)


@pytest.mark.slow
def test_the_second_order_is_torchs_error():
    x = torch.ones((), requires_grad=True)
    y = compiled(interop.bridge(jnp.sin, "jax"))(x)
    with pytest.raises(RuntimeError, match=r"double backward|create_graph"):
        torch.autograd.grad(y, x, create_graph=True)[0].backward()


@pytest.mark.slow
def test_a_float_that_changes_is_not_taken_for_the_old_one():
    function = compiled(interop.bridge(lambda x, scale: x * scale, "jax"))
    assert [function(torch.ones(1), scale).item() for scale in (0.5, 1.5, 2.5)] == [0.5, 1.5, 2.5]


def test_a_numpy_function_with_vjp():
    sine = interop.bridge(
        lambda x: (np.sin(x), x.argmax()),
        "numpy",
        result=lambda x: (x, TensorSpec((), "int64")),
        vjp=lambda arguments, cotangents: (cotangents[0] * np.cos(arguments[0]),),
    )
    ours = compiled(lambda x: sine(x)[0])
    for size in (2, 3):
        assert_same_values_and_gradients(ours, torch.sin, torch.randn(size, requires_grad=True))


def test_a_functions_own_error_does_not_ask_for_result():
    with pytest.raises(Exception, match="incompatible shapes") as caught:
        compiled(interop.bridge(lambda x: x + jnp.ones(3), "jax"))(torch.ones(2))
    assert "result=" not in str(caught.value)


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_traces_a_bridge_and_its_gradient(mode):
    square = interop.bridge(lambda x: x * x, "jax")

    def step(x):
        y = square(x)
        return y, torch.autograd.grad(y.sum(), x)[0]

    graph = make_fx(step, tracing_mode=mode)(torch.ones(2, requires_grad=True))
    assert [x.tolist() for x in graph(torch.tensor([2.0, 3.0]))] == [[4, 9], [4, 6]]


def test_make_fx_refuses_the_backward_pass_of_an_earlier_call():
    x = torch.ones(2, requires_grad=True)
    y = interop.bridge(jnp.sin, "jax")(x)
    with pytest.raises(TypeError, match="inside the traced function"):
        make_fx(lambda cotangent: torch.autograd.grad(y, x, cotangent))(torch.ones(2))


def test_a_mode_that_only_watches_is_no_trace():
    x = torch.ones((), requires_grad=True)
    with FlopCounterMode(display=False):
        interop.bridge(lambda x: 2 * x, "numpy", vjp=lambda _, g: (2 * g,))(x).backward()
    assert x.grad == 2


def test_without_vjp_only_the_backward_pass_fails():
    y = compiled(interop.bridge(np.sin, "numpy", result=lambda x: x))(torch.zeros(1, requires_grad=True))
    with pytest.raises(TypeError, match="vjp="):
        y.backward()


def test_our_own_functions_run_inside_a_trace():
    x = torch.linspace(-3, 3, 8).bfloat16()
    expected = half.gelu(x)  # which also tells torch.compile to keep out of our code
    assert torch.equal(compiled(interop.bridge(half.gelu, "numpy", result=lambda x: x))(x), expected)


@pytest.mark.parametrize(
    ("fn", "framework", "result", "message"),
    [
        (np.sin, "numpy", None, "result="),
        (lambda x: x[x > 0], "jax", None, r"(?s)eval_shape.*result="),
        (lambda x: UserDict(x=x), "jax", None, "named tuples or dataclasses"),
        (lambda x: x[:1], "numpy", lambda x: x, "the trace expects"),
        (lambda x: x.view("int32"), "numpy", lambda x: x, "the trace expects"),
        (lambda x: {}["no such layer"], "numpy", lambda x: x, "no such layer"),
    ],
)
def test_errors(fn, framework, result, message):
    with pytest.raises(Exception, match=message):
        compiled(interop.bridge(fn, framework, result=result))(torch.ones(2))


@pytest.mark.slow
def test_result_lets_a_jax_function_depend_on_values():
    assert compiled(interop.bridge(lambda x: x[x > 0], "jax", result=lambda x: x))(torch.ones(2)).tolist() == [1, 1]


def test_a_torch_function_is_traced_as_it_is():
    function, graphs = counted(interop.bridge(lambda x, scale: x.sin() * scale, "torch"))
    function(torch.ones(1), 2)
    assert "sin" in graphs[0].code


@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.slow
def test_other_nests_break_the_graph_and_still_work():
    function = interop.bridge(lambda nest, w: nest["x"] * w, "jax")
    model = torch.compile(lambda x, w: function(UserDict(x=x + 1), w) * 2, backend="aot_eager")
    x = torch.ones(1, requires_grad=True)
    model(x, jnp.full(1, 3.0)).backward()
    assert x.grad.item() == 6


@pytest.mark.slow
def test_a_numpy_scalar_that_compiled_code_makes_stays_a_scalar():
    function = interop.bridge(lambda x, scale: x * scale, "jax")
    assert torch.compile(lambda x: function(x, 1 / np.sqrt(len(x))), backend="eager")(torch.ones(4))[0] == 0.5


@pytest.mark.slow
def test_a_backward_pass_after_a_graph_break_is_not_traced():
    x = torch.ones(1, requires_grad=True)
    y = interop.bridge(lambda x: 3 * jnp.sum(x), "jax")(x)
    torch.compile(lambda y: y.backward(), backend="eager")(y)
    assert x.grad.item() == 3


@pytest.mark.slow
def test_bridges_do_not_share_a_limit_on_compilations():
    for offset in range(10):
        function = interop.bridge(lambda x, offset=offset: x + offset, "numpy", result=lambda x: x)
        assert compiled(function, "eager")(torch.zeros(1)).item() == offset


def ones_of_length(length_for):
    """A bridged NumPy function, whose result's length is `length_for` the shape of its argument."""
    return interop.bridge(
        lambda x: np.ones(length_for(*x.shape), "f4"),
        "numpy",
        result=lambda x: TensorSpec((length_for(*x.shape),), "float32"),
    )


LENGTHS = {
    "constant": lambda n, m: 7,
    "sum": lambda n, m: 2 * n + m - 1,
    "window": lambda n, m: n - 3,
    "strided": lambda n, m: (n + 2) // 3,
    "product": lambda n, m: 2 * n * n * m,
}


@pytest.mark.parametrize("length_for", LENGTHS.values(), ids=LENGTHS)
def test_with_result_many_sizes_take_two_compilations(length_for):
    function, graphs = counted(ones_of_length(length_for))
    for size in range(4, 16):
        assert len(function(torch.ones(size, 30 - size))) == length_for(size, 30 - size)
    assert len(graphs) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_gradients_of_a_numpy_function_with_many_batch_sizes(backend):
    torch.compiler.reset()  # or the backends would share one limit on compilations
    sine = interop.bridge(np.sin, "numpy", result=lambda x: x, vjp=lambda xs, cotangent: (cotangent * np.cos(xs[0]),))
    ours = compiled(lambda x: 2 * sine(x), backend)
    for size in (*range(2, 14), 1, 0, 5000):
        assert_same_values_and_gradients(ours, lambda x: 2 * x.sin(), torch.randn(size, 3, requires_grad=True))


@pytest.mark.parametrize("cap", [100, 2000])
def test_a_capped_extent_is_not_taken_for_the_size(cap):
    function = compiled(ones_of_length(lambda n: min(n, cap)), "eager")
    assert [len(function(torch.ones(size))) for size in (4, 5, 3000)] == [4, 5, cap]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("framework", ["numpy", "jax"])
def test_a_wrong_formula_is_an_error_even_if_only_the_shape_is_used(framework, backend):
    if framework == "numpy":
        function = ones_of_length(lambda n: 1 if n == 77 else n)
    else:
        function = interop.bridge(lambda x: x[:1] if x.shape[0] == 77 else x, "jax")
    model = compiled(lambda x: x * len(function(x)), backend, dynamic=True)
    assert model(torch.ones(4, requires_grad=True))[0] == 4
    with pytest.raises(ValueError, match="dynamic=False"):
        model(torch.ones(77, requires_grad=True))


def test_a_jax_function_that_tests_for_the_present_size_compiles_for_it():
    function = interop.bridge(lambda x: x[:1] if x.shape[0] == 4 else x, "jax")
    assert len(compiled(function, "eager", dynamic=True)(torch.ones(4))) == 1
