"""Tests what is particular to torch: autograd, subclasses, tensors without memory, and resized storage."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import interop
from exchange.handmade import offering
from support import run_python

READERS = (interop.view, interop.to_numpy, interop.to_jax, interop.convert, lambda x: interop.explain(x, "numpy"))

needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.10", reason="an older torch lacks what this tries")


def assert_refused(x, error, match):
    for read in READERS:
        with pytest.raises(error, match=match):
            read(x)


def test_data_that_requires_grad_is_read_only_with_grad_off():
    weight = torch.nn.Parameter(torch.ones(2, 3))
    assert_refused(weight, BufferError, r"x\.detach\(\)")
    with pytest.raises(BufferError, match="detach"):
        interop.to_torch(weight, copy=True)
    with torch.no_grad():
        assert interop.view(weight).data_ptr == weight.data_ptr()


def test_what_reads_no_data_accepts_a_tensor_that_requires_grad():
    weight = torch.nn.Parameter(torch.ones(2, 3))
    assert interop.is_row_major(weight)
    assert interop.may_share_memory(weight, weight[1])
    assert interop.contiguous(weight) is weight
    interop.split(weight)[1].sum().backward()
    assert weight.grad.tolist() == [[0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    "replace",
    [
        lambda module: module.half(),
        lambda module: module.weight.set_(torch.zeros(3)),
        lambda module: setattr(module.weight, "data", torch.zeros(3)),
        lambda module: module.weight.t_(),
    ],
)
def test_a_view_outlives_changes_to_the_tensor(replace):
    module = torch.nn.Linear(512, 256).requires_grad_(False)
    expected, tensor = module.weight.numpy().copy(), interop.view(module.weight)
    replace(module)
    gc.collect()
    torch.full((256, 512), 7.0)  # would reuse the freed block
    assert np.array_equal(interop.to_numpy(tensor), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: torch.ones(2).to_sparse(), "to_dense"),
        (lambda: torch.ones(2, 2).to_sparse_csr(), "to_dense"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 1.0, 0, torch.qint8), "dequantize"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])), "MaskedTensor"),
        (lambda: torch._efficientzerotensor(4), "without memory"),
        (lambda: torch.empty(2, dtype=torch.uint4), "uint4"),
        pytest.param(lambda: torch.empty(2, dtype=torch.int4), "int4", marks=needs_recent_torch),
        (lambda: torch.empty(2, dtype=torch.bits8), "bits8"),
        (lambda: torch.empty(2, dtype=torch.complex32), "not supported"),
    ],
)
def test_tensors_that_are_no_plain_arrays(make, match):
    assert_refused(make(), TypeError, match)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("start", [0, 1, 50_000])
def test_tensors_without_memory_are_refused_at_any_storage_offset(start):
    freed = torch.ones(100_000)[start:]
    freed.untyped_storage().resize_(0)
    for x in (freed, FakeTensorMode().from_tensor(torch.ones(100_000)[start:])):
        with pytest.raises(TypeError, match="without memory"):
            interop.view(x)
    with pytest.raises(TypeError, match="without memory"):
        torch.func.functionalize(lambda x: interop.view(x[start:]))(torch.ones(100_000))


def test_function_transforms_are_refused():
    with pytest.raises(TypeError, match="without plain memory"):
        torch.vmap(interop.view)(torch.ones(2, 3))
    with pytest.raises(BufferError, match="requires grad"):
        torch.func.grad(interop.view)(torch.ones(3))


def test_inference_mode():
    array = np.arange(3, dtype="f4")
    with torch.inference_mode():
        x = torch.zeros(3)
        assert interop.to_torch(array).data_ptr() == array.ctypes.data
    assert interop.convert(array, out=x) is x
    assert interop.to_numpy(x).tolist() == [0, 1, 2]


def test_autograd_notices_a_write_through_out():
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * x).sum()
    interop.convert(np.zeros(2), out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_subclass_is_read_as_a_tensor():
    x = torch.arange(3).as_subclass(type("Mine", (torch.Tensor,), {}))
    assert interop.view(x).data_ptr == x.data_ptr()
    assert interop.to_torch(x) is x


@needs_recent_torch
def test_torch_reads_a_tensor_in_its_own_dtype():
    tensor = interop.view(np.arange(4, dtype=np.int32))
    for read in (torch.asarray, torch.as_tensor, torch.from_dlpack):
        assert (read(tensor).dtype, read(tensor).tolist()) == (torch.int32, [0, 1, 2, 3])
    with pytest.raises(TypeError):
        memoryview(tensor)


def test_a_stranger_may_lend_torchs_capsule():
    x = torch.arange(6).reshape(2, 3)
    tensor = interop.view(offering(__dlpack__=staticmethod(x.__dlpack__)))
    x.t_()  # the capsule points at the live shape and strides
    assert tensor.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    "share",
    [
        interop.view,
        interop.to_numpy,
        lambda x: interop.to({"x": x}, "tensor")["x"],
        lambda x: interop.to_jax(x, copy=False),
        interop.TensorSpec().check,
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shared_memory_cannot_be_freed_by_resizing(share, dtype):
    x = torch.ones(100_000, dtype=dtype)
    shared = share(x[64:])
    for free in (lambda: x.untyped_storage().resize_(0), lambda: x.view(-1).resize_(200_000)):
        with pytest.raises(RuntimeError, match="not resizable"):
            free()
    assert interop.convert(interop.view(shared), "float64", to="numpy").sum() == 100_000 - 64


def test_a_call_that_only_reads_leaves_a_tensor_resizable():
    x = torch.ones(4, dtype=torch.bfloat16)
    interop.convert(x, "float32"), interop.half.sum(x), interop.stack([x]), interop.convert(np.ones(4), out=x)
    interop.explain(x, "numpy"), interop.is_row_major(x), interop.to_torch(x), interop.to_like(np.ones(1), x)
    interop.to_numpy(x, copy=True), interop.to_jax(x), interop.to([x], "numpy", dtype="float32")
    with pytest.raises(OverflowError):
        interop.to([x, np.array([300])], "numpy", dtype={"int64": "int8"})
    assert len(x.resize_(1000)) == 1000


def test_a_view_is_safe_under_a_default_device():
    x = torch.ones(3)
    with torch.device("meta"), torch.inference_mode():
        assert interop.view(x).tolist() == [1, 1, 1]
    assert not x.untyped_storage().resizable()


TRACED_CALLS = {
    "convert": lambda x: interop.convert(x, "float16"),
    "out": lambda x: interop.convert(np.ones(2), out=x),
    "stack": lambda x: interop.stack([x, x]),
    "half": lambda x: interop.half.exp(x.half()),
    "to": lambda x: interop.to([x], "torch", dtype="float16"),
    "a round trip": lambda x: interop.to_torch(interop.to_numpy(x)),
}


@pytest.mark.parametrize("pre_dispatch", [False, True])
@pytest.mark.parametrize("call", TRACED_CALLS.values(), ids=TRACED_CALLS)
def test_make_fx_is_refused_and_not_frozen(call, pre_dispatch):
    with pytest.raises(TypeError, match="being traced by make_fx"):
        make_fx(call, pre_dispatch=pre_dispatch)(torch.ones(2))
    with FlopCounterMode(display=False):  # which only watches
        call(torch.ones(2))


@needs_recent_torch
def test_round_trips_build_no_chain_of_owners():
    array, storages = np.zeros(4, "f4"), []
    for _ in range(10):
        tensor = interop.to_torch(array).add_(1)
        storages.append(weakref.ref(tensor.untyped_storage()))
        array = interop.to_numpy(tensor)
    assert array.tolist() == [10] * 4
    assert sum(storage() is not None for storage in storages) == 2


@pytest.mark.slow
@pytest.mark.unsanitized
def test_torchs_private_names_may_go_or_change_their_meaning():
    printed = run_python("""
        import sys, types, pytest, torch
        from torch.autograd import forward_ad

        # Only we lose the names, since torch's own functions need them.
        torch.autograd.forward_ad = types.SimpleNamespace(unpack_dual=forward_ad.unpack_dual)
        names = {name: vars(torch._C).pop(name) for name in ("_is_tracing", "_increment_version")}
        del torch.utils._python_dispatch._is_in_torch_dispatch_mode
        import interop
        from interop._exchange.frameworks import torch_internals
        vars(torch._C).update(names)
        torch.utils._python_dispatch._is_in_torch_dispatch_mode = False

        x = torch.ones(2)
        print(interop.convert(x, "float16").tolist())
        assert interop.convert(x, out=torch.zeros(2))._version == 1
        with forward_ad.dual_level(), pytest.raises(BufferError, match="tangent"):
            interop.convert(forward_ad.make_dual(x, x))
        with pytest.raises(TypeError, match="torch.jit.trace"):
            torch.jit.trace(lambda x: interop.convert(x), x)

        torch_internals.keeps_unresizable_storage.cache_clear()
        torch_internals.forbid_resizing = lambda storage: None
        with pytest.raises(BufferError, match="copy=True"):
            interop.to_numpy(x)
        print(interop.to_numpy(x, copy=True).tolist())

        sys.modules["torch._dynamo.trace_rules"] = None
        with pytest.warns(RuntimeWarning, match="torch.compiler.disable"):
            torch_internals.keep_compiler_out()
    """)
    assert printed == "[1.0, 1.0]\n" * 2
