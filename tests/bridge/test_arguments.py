"""The arguments of `bridge`, and the nests that a bridged function takes and returns."""

import dataclasses
import inspect
import traceback
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch

import interop

jnp = jax.numpy

Pair = namedtuple("Pair", ["a", "b"])


@dataclasses.dataclass(frozen=True)
class Record:
    a: object
    b: object

    def __post_init__(self):
        assert not isinstance(self.a, np.ndarray), "a bridge must not run this again"


@dataclasses.dataclass(slots=True)
class Slotted:
    a: object
    b: object


@jax.tree_util.register_pytree_node_class
class Registered:
    def __init__(self, a, b):
        self.a, self.b = a, b

    def tree_flatten(self):
        return (self.a, self.b), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def both(x):
    if hasattr(x, "a"):
        return x.a, x.b
    return (x["a"], x["b"]) if hasattr(x, "keys") else tuple(x)


CONTAINERS = {
    **{cls.__name__: cls for cls in (dict, OrderedDict, UserDict, SimpleNamespace, Pair, Record, Slotted, Registered)},
    "list": lambda a, b: [a, b],
    "deque": lambda a, b: deque([a, b]),
    "defaultdict": lambda a, b: defaultdict(list, a=a, b=b),
}


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_keep_their_types_and_gradients(make):
    def mix(nest):
        a, b = both(nest)
        assert type(nest) is type(make(a=0, b=0))
        return make(a=a * b, b=a + b)

    a, b = torch.tensor(2.0, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    result = interop.bridge(mix, "jax")(nest=make(a=a, b=b))
    assert type(result) is type(make(a=0, b=0))
    assert torch.autograd.grad(both(result)[0], (a, b)) == (3, 2)

    function = interop.bridge(mix, "torch", result=lambda nest: nest)
    with jax.checking_leaks():
        assert jax.jit(jax.grad(lambda a, b: both(function(make(a=a, b=b)))[0], (0, 1)))(2.0, 3.0) == (3, 2)


def test_a_container_keeps_its_other_state():
    state = torch.nn.Linear(1, 1).state_dict()
    assert interop.bridge(lambda state: state, "numpy")(state)._metadata == state._metadata


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_other_values_pass_unchanged(make):
    seen, config = [], Record(1, [2])
    values = (1, 2.5, "text", b"bytes", None, np.array(["a"]), jax.random.key(0), torch.float32, len, config, Record)
    interop.bridge(lambda *values: seen.extend(values), "numpy")(*values, make(a=torch.ones(1), b=config))
    assert all(found is given for found, given in zip(seen, values, strict=False))
    assert both(seen[-1])[1] == config


def test_packed_batches_and_files_are_opened(tmp_path):
    batch = {"x": np.float32([1, 2])}
    np.savez(tmp_path / "batch.npz", **batch)
    total = interop.bridge(lambda nest: nest["batch"]["x"].sum(), "torch")
    with np.load(tmp_path / "batch.npz") as file:
        for source in (interop.pack(batch), file):
            assert total({"batch": source}) == total(UserDict(batch=source)) == 3


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_each_place_of_an_array_or_a_container_is_a_variable(make):
    def add_to_each(*nests):
        return sum(leaf.add_(1) for nest in nests for leaf in both(nest))

    x = jnp.zeros(())
    nest = make(a=x, b=x)
    assert interop.bridge(add_to_each, "torch")(nest, nest) == 4


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_one_spec_may_describe_several_results(make):
    function = interop.bridge(
        lambda x: [make(a=x, b=2 * x), make(a=3 * x, b=4 * x)], "torch", result=lambda x: [make(a=x, b=x)] * 2
    )
    assert jax.jit(lambda x: list(map(both, function(x))))(1.0) == [(1, 2), (3, 4)]


def test_a_jitted_function_may_return_one_argument_twice_in_a_pytree():
    x = torch.ones((), requires_grad=True)
    result = interop.bridge(jax.jit(lambda x: Registered(x, x)), "jax")(x)
    assert torch.autograd.grad(2 * result.a + 3 * result.b, x)[0] == 5


def innermost(nest):
    while not hasattr(nest, "shape"):
        nest = both(nest)[0]
    return nest


def nested(make, x, depth, *, is_doubled):
    for _ in range(depth):
        x = make(a=x, b=x if is_doubled else None)
    return x


@pytest.mark.parametrize("make", [CONTAINERS["list"], Slotted, UserDict])
@pytest.mark.parametrize(("depth", "is_doubled"), [(200, False), pytest.param(40, True, marks=pytest.mark.slow)])
def test_deep_nests_and_shared_parts_work_as_in_to(make, depth, is_doubled):
    x = torch.ones((), requires_grad=True)
    nest = nested(make, x, depth, is_doubled=is_doubled)
    assert torch.autograd.grad(innermost(interop.bridge(lambda nest: nest, "jax")(nest)), x)[0] == 1
    triple = interop.bridge(lambda nest: 3 * innermost(nest), "torch")
    assert jax.jit(jax.grad(lambda x: triple(nested(make, x, depth, is_doubled=is_doubled))))(1.0) == 3


def test_vjp_counts_each_place_of_a_shared_container():
    nest_of = lambda x: nested(CONTAINERS["list"], x, 20, is_doubled=True)  # noqa: E731
    total = interop.bridge(lambda nest: innermost(nest) * 2**20, "numpy", vjp=lambda _, g: (nest_of(g),))
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(total(nest_of(x)), x)[0] == 2**20


def test_a_nest_over_200_deep_is_refused():
    with pytest.raises(ValueError, match="over 200"):
        interop.bridge(len, "numpy")(nested(Slotted, torch.ones(1), 201, is_doubled=False))


def test_numpy_scalars_pass_as_they_are():
    x = torch.ones(4, requires_grad=True)
    in_jax = interop.bridge(jax.jit(lambda x, scale, n: x.reshape(n, -1) * scale, static_argnums=2), "jax")
    y = in_jax(x, 1 / np.sqrt(4), np.int64(2))
    assert (y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()) == ([[0.5, 0.5]] * 2, [0.5] * 4)
    in_torch = interop.bridge(lambda x, scale: x * scale if type(scale) is np.float64 else None, "torch")
    assert [jax.jit(lambda x, d=d: in_torch(x, 1 / np.sqrt(d)))(1.0) for d in (4, 16)] == [0.5, 0.25]


def test_a_container_without_arrays_is_the_callers_own():
    counts = defaultdict(int)
    interop.bridge(lambda x, counts: counts.update(calls=1), "numpy")(torch.ones(1), counts)
    assert counts == {"calls": 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda: interop.bridge(jnp.sin, "jax")(torch.ones(1).double()),
        lambda: interop.bridge(jnp.add, "jax")(jnp.ones(1), np.ones(1)),
        lambda: interop.bridge(torch.Tensor.double, "torch")(jnp.ones(1)),
        lambda: jax.jit(interop.bridge(torch.Tensor.double, "torch"))(jnp.ones(1)),
    ],
)
def test_the_advice_for_float64_names_no_option_that_a_bridge_lacks(call):
    with pytest.raises(TypeError, match=r"is float64.*cast it to float32") as caught:
        call()
    assert "dtype=" not in "".join(traceback.format_exception(caught.value))


def test_a_nest_that_holds_itself_is_refused():
    nest = [torch.ones(1)]
    nest.append(nest)
    with pytest.raises(ValueError, match="holds itself"):
        interop.bridge(len, "numpy")(nest)


@pytest.mark.parametrize("make", [CONTAINERS["dict"], Record, UserDict])
@pytest.mark.parametrize("value", [1.5, "text", object()], ids=["float", "str", "object"])
def test_a_result_that_is_no_array_is_refused(make, value):
    with pytest.raises(TypeError, match=rf"result(\.b|\['b'\]) is of type {type(value).__name__}"):
        interop.bridge(lambda x: make(a=None, b=value), "numpy")(torch.ones(1))


@pytest.mark.parametrize(("framework", "ones"), [("numpy", np.ones), ("torch", torch.ones), ("jax", jnp.ones)])
def test_on_its_own_arrays_it_is_just_the_function(framework, ones):
    function, nest = interop.bridge(lambda *values: values, framework), [ones(1)]
    assert function(nest, "text")[0] is nest
    assert function(3) == (3,)


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
def test_results_are_of_the_kind_of_the_first_torch_or_jax_array(framework):
    kinds = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array}

    def add(*arrays):
        assert all(isinstance(array, kinds[framework]) for array in arrays)
        return sum(arrays)

    function, array = interop.bridge(add, framework), np.ones(1, "f4")
    for arguments, kind in [
        ((array, torch.ones(1), jnp.ones(1)), "torch"),
        ((array, jnp.ones(1), torch.ones(1)), "jax"),
        ((array, interop.view(array), memoryview(array)), "numpy"),
    ]:
        result = function(*arguments)
        assert isinstance(result, kinds[kind])
        assert result.tolist() == [3]


def test_a_function_called_from_its_own_framework_keeps_its_gradients():
    array, x = np.float32([3]), torch.ones(1, requires_grad=True)
    interop.bridge(lambda x, w: x * w.add_(1), "torch")(x, array).backward()
    assert (x.grad.item(), array.item()) == (4, 3)
    dot = interop.bridge(jnp.dot, "jax")
    assert jax.jit(jax.grad(lambda x: dot(x, torch.tensor([5.0]))))(jnp.ones(1)).item() == 5


def test_a_gradient_is_never_dropped_silently():
    with pytest.raises(BufferError, match=r"arguments\[1\] requires grad.*put a tensor first"):
        interop.bridge(jnp.dot, "jax")(jnp.ones(1), torch.ones(1, requires_grad=True))
    with pytest.raises(TypeError, match="tracer"):
        jax.grad(lambda x: interop.bridge(jnp.dot, "jax")(torch.ones(1), x))(jnp.ones(1))


def test_it_keeps_the_functions_name_and_signature():
    def scaled(x, *, factor):
        """Scale it."""
        return x * factor

    function = interop.bridge(scaled, "torch")
    assert (function.__name__, function.__doc__) == ("scaled", "Scale it.")
    assert inspect.signature(function) == inspect.signature(scaled)
    assert jax.jit(interop.bridge(torch.nn.ReLU(), "torch"))(-jnp.ones(1)).tolist() == [0]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((3, "jax"), {}, TypeError, "fn must be a function"),
        ((len, "cupy"), {}, ValueError, "framework must be"),
        ((len, torch), {}, ValueError, "framework must be"),
        ((len, "numpy"), {"result": interop.TensorSpec()}, TypeError, "result must be a function"),
        ((len, "numpy"), {"vjp": True}, TypeError, "vjp must be a function"),
        ((len, "torch"), {"vjp": len}, ValueError, "only for a NumPy function"),
    ],
)
def test_bad_arguments(arguments, options, error, message):
    with pytest.raises(error, match=message):
        interop.bridge(*arguments, **options)


def test_settings_that_change_after_the_call_do_not_change_its_gradient():
    function = interop.bridge(lambda x, settings: x * settings.scale * settings.inner.factors[0], "jax")
    x, settings = torch.ones((), requires_grad=True), SimpleNamespace(scale=2, inner=SimpleNamespace(factors=[3]))
    first = function(x, settings)
    settings.inner.factors[0] = 5
    second = function(x, settings)
    settings.scale = 7
    assert [torch.autograd.grad(y, x)[0].item() for y in (first, second)] == [6, 10]


def test_settings_that_change_during_a_trace_are_seen_as_at_each_call():
    function = interop.bridge(lambda x, settings: x * settings.scale, "torch")

    def sweep(x):
        settings, results = SimpleNamespace(), []
        for scale in (2, 3):
            settings.scale = scale
            results.append(function(x, settings))
        return results

    assert jax.jit(sweep)(1.0) == [2, 3]


def test_equal_keys_of_different_types_are_not_confused_in_a_trace():
    function = interop.bridge(lambda nest: [x * len(str(key)) for key, x in nest.items()], "torch")
    assert [jax.vmap(lambda x, key=key: function({key: x}))(jnp.ones(1))[0].item() for key in (1, True)] == [1, 4]
