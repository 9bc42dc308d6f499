"""Tests when an array is shared or copied, for every source, target, dtype and kind of strides."""

import jax
import numpy as np
import pytest
import torch

import interop
from exchange.handmade import aligned, offering
from support import DTYPES, FP8, NUMPY_HAS_DLPACK_1, jax_x64, numpy_dtype

TARGETS = {"numpy": interop.to_numpy, "torch": interop.to_torch, "jax": interop.to_jax}
KINDS = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array}


def read_only(array):
    array.flags.writeable = False
    return array


def packed_field(array):
    records = aligned(np.zeros(array.shape, [("value", array.dtype), ("tag", "u1")]))
    records["value"] = array
    return records["value"]


# How to make each form from an aligned (2, 3, 4) array, and which targets must copy it.
FORMS = {
    "dense": (lambda a: a, ""),
    "column-major": (lambda a: a.T, ""),
    "permuted": (lambda a: a.transpose(2, 0, 1), ""),
    "rank 0": (lambda a: a[0, 0, 0, ...], ""),
    "empty": (lambda a: a[:, :0, ::-1], ""),
    "odd unit axes": (lambda a: np.ndarray((1, 4, 1), a.dtype, a.base, aligned_start(a), (-7, a.itemsize, 3)), ""),
    "reversed": (lambda a: a[..., ::-1], "torch jax"),
    "gaps": (lambda a: a[:, :2], "jax"),
    "zero strides": (lambda a: np.ndarray((3, 4), a.dtype, a.base, aligned_start(a), (0, a.itemsize)), "jax"),
    "read-only": (read_only, "torch"),
    "off 64": (lambda a: aligned(a, 16), "jax"),
    "odd address": (lambda a: aligned(a, 1), "torch jax"),
    "odd stride": (packed_field, "torch jax"),
}


def aligned_start(array):
    return array.ctypes.data - array.base.ctypes.data


def sample(dtype):
    """Arbitrary bits, NaN payloads among them."""
    dtype = numpy_dtype(dtype)
    raw = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 24 * dtype.itemsize, np.uint8)
    return aligned(raw.view(dtype).reshape(2, 3, 4))


def torch_twin(array):
    """The same memory and strides in torch, without interop."""
    if not array.size:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    carrier = array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}")
    return torch.from_numpy(carrier).view(getattr(torch, array.dtype.name))


def sources(array, form):
    """Each kind of array that can hold this memory as it lies."""
    yield "numpy", array
    yield "Tensor", interop.view(array)
    yield "interface", offering(__array_interface__=array.__array_interface__, dtype=array.dtype)
    yield "__array__", offering(__array__=lambda self, copy=None: array)
    if array.dtype.type.__module__ == "numpy":
        yield "buffer", memoryview(array)
        if form != "odd stride" and (array.flags.writeable or NUMPY_HAS_DLPACK_1):
            yield "dlpack", offering(__dlpack__=staticmethod(array.__dlpack__))
    if hasattr(torch, array.dtype.name) and "torch" not in FORMS[form][1] and form != "odd unit axes":
        yield "torch", torch_twin(array)


def describe(result):
    """Address, dtype name, shape and row-major bytes, by the framework's own means."""
    if isinstance(result, torch.Tensor):
        dense = torch.empty(result.shape, dtype=result.dtype).copy_(result).reshape(-1)
        data = dense.view(torch.uint8).numpy().tobytes() if dense.numel() else b""
        return result.data_ptr(), str(result.dtype).removeprefix("torch."), tuple(result.shape), data
    address = result.ctypes.data if isinstance(result, np.ndarray) else result.unsafe_buffer_pointer()
    return address, result.dtype.name, result.shape, np.asarray(result).tobytes()


def check(x, target, expected, address, shared, needs_promise=False):
    """With `needs_promise`, memory that can be `shared` is so only under copy=False."""
    hand_over, explanation = TARGETS[target], interop.explain(x, target)
    assert explanation.zero_copy == (shared and not needs_promise) == (explanation.reasons == ())
    for copy in (None, False, True):
        if copy is False and not shared:
            with pytest.raises(BufferError, match=next(each for each in explanation.reasons if "writable" not in each)):
                hand_over(x, copy=False)
            continue
        result = hand_over(x, copy=copy)
        assert isinstance(result, KINDS[target])
        found_at, *found = describe(result)
        assert found == [expected.dtype.name, expected.shape, expected.tobytes()]
        if expected.size:
            assert (found_at == address) == (shared and (copy is False or (copy is None and not needs_promise)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", TARGETS)
def test_every_source_and_form(target, dtype):
    if target == "torch" and not hasattr(torch, dtype):
        for call in (interop.to_torch, lambda x: interop.explain(x, "torch")):
            with pytest.raises(TypeError, match=f"torch has no {dtype}"):
                call(sample(dtype))
        return
    with jax_x64(True):
        for form, (make, copiers) in FORMS.items():
            array = make(sample(dtype))
            if array.itemsize == 1 and form in ("odd address", "odd stride"):
                copiers = "jax"
            for source, x in sources(array, form):
                print(source, form)
                shared = source == target or target not in copiers
                needs_promise = target == "jax" and array.size > 0  # its base is writable in every form
                check(x, target, array, array.ctypes.data, shared, needs_promise)


@pytest.mark.parametrize("dtype", DTYPES)
def test_jax_as_source(dtype):
    with jax_x64(True):
        for array in (sample(dtype), sample(dtype)[0, 0, 0, ...], sample(dtype)[:0]):
            x = jax.device_put(array)
            for target in TARGETS:
                if target != "torch" or hasattr(torch, dtype):
                    check(x, target, array, x.unsafe_buffer_pointer(), shared=target != "torch" or not array.size)


@pytest.mark.parametrize("dtype", ["int16", "uint32", "float16", "float32", "complex64"])
@pytest.mark.parametrize("target", TARGETS)
def test_foreign_byte_order_is_swapped_in_a_copy(target, dtype):
    native = np.arange(6).astype(dtype).reshape(2, 3).T
    foreign = native.astype(native.dtype.newbyteorder())
    for x in (foreign, memoryview(foreign), offering(__array_interface__=foreign.__array_interface__)):
        with pytest.raises(BufferError, match="byte order"):
            interop.view(x)
        assert interop.to_numpy(interop.convert(x)).tolist() == native.tolist()
        if x is not foreign or target != "numpy":
            check(x, target, native, foreign.ctypes.data, shared=False)


@pytest.mark.parametrize("target", TARGETS)
def test_lazy_torch_bits_are_resolved_in_a_copy(target):
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    for x, expected in ((conjugate, np.array([1 - 2j, 3 + 4j], "c8")), (conjugate.imag, np.array([-2, 4], "f4"))):
        with pytest.raises(BufferError, match="lazy"):
            interop.view(x)
        assert interop.convert(x).tolist() == expected.tolist()
        if target == "torch":
            assert interop.to_torch(x) is x
            assert interop.to_torch(x, copy=True).numpy().tolist() == expected.tolist()
        else:
            check(x, target, expected, x.data_ptr(), shared=False)


def test_an_array_of_the_target_is_returned_as_it_is():
    for target, x in (
        ("numpy", np.arange(3, dtype=">i4")),
        ("torch", torch.ones(2, requires_grad=True)),
        ("jax", jax.device_put(np.ones(2, "f4"))),
    ):
        assert TARGETS[target](x) is TARGETS[target](x, copy=False) is interop.to_like(x, x) is x
        assert interop.explain(x, target).zero_copy


def test_read_only_memory_stays_read_only():
    array = read_only(sample("float32"))
    shared = interop.to_numpy(interop.view(array))
    with pytest.raises(ValueError, match="WRITEABLE"):
        shared.flags.writeable = True
    assert interop.to_numpy(shared, copy=True).flags.writeable
    assert interop.to_torch(array, share_readonly=True, copy=False).data_ptr() == array.ctypes.data
    assert interop.to_torch(array[::-1], share_readonly=True).is_contiguous()


@pytest.mark.parametrize("dtype", ["bfloat16", *FP8, "float32", "int8"])
def test_numpy_scalars_have_rank_0(dtype):
    scalar = numpy_dtype(dtype).type(2)
    tensor = interop.view(scalar)
    assert (tensor.shape, tensor.dtype, tensor.readonly, tensor.tolist()) == ((), dtype, True, 2)
    assert type(interop.to_numpy(scalar)) is np.ndarray
    assert np.asarray(interop.to_jax(scalar)) == scalar


def test_to_like_gives_the_kind_of_the_other():
    x = sample("bfloat16")
    for other, kind in (
        (np.float32(1), np.ndarray),
        (torch.ones(1, requires_grad=True), torch.Tensor),
        (jax.device_put(x), jax.Array),
        (interop.view(x), interop.Tensor),
        (b"bytes", interop.Tensor),
    ):
        assert isinstance(interop.to_like(x, other), kind)
        assert interop.may_share_memory(interop.to_like(x, other, copy=False), x)
        assert not interop.may_share_memory(interop.to_like(x, other, copy=True), x)
    with pytest.raises(TypeError, match="other must be an array"):
        interop.to_like(x, [1])


def test_explanations_read_well():
    x = sample("float32")
    assert str(interop.explain(x, "torch")) == "shared with torch, with no copy"
    assert str(interop.explain(read_only(x[::-1]), "torch")) == (
        "copied for torch, because it has negative strides and it is read-only"
    )
    assert interop.explain(x, "cupy").reasons == ("it is in host memory",)


def test_bad_arguments():
    x = sample("int8")
    with pytest.raises(ValueError, match="to must be one of"):
        interop.explain(x, "keras")
    for hand_over in TARGETS.values():
        with pytest.raises(TypeError, match="copy must be"):
            hand_over(x, copy="no")
        for wrong in ([1], 1.0, "text", None, np.ndarray):
            with pytest.raises(TypeError, match="x must be an array"):
                hand_over(wrong)


def test_may_share_memory_compares_byte_ranges():
    x = np.arange(12, dtype="f4")
    assert interop.may_share_memory(x[:5], torch.from_numpy(x)[4:])
    assert interop.may_share_memory(x[::-2], x[::2])
    assert interop.may_share_memory(x[3:4], x.view("u1")[15:])
    assert not interop.may_share_memory(x[:4][::-1], torch.from_numpy(x)[4:])
    assert not interop.may_share_memory(x[2:2], x)


def test_contiguous_copies_only_what_is_not_row_major():
    array = aligned(np.arange(6, dtype="f4").reshape(2, 3))
    for wrap in (np.asarray, torch.from_numpy, interop.view, lambda x: interop.to_jax(x, copy=False)):
        dense, transposed = wrap(array), wrap(array.T)
        assert interop.contiguous(dense) is dense
        assert (interop.is_row_major(transposed), interop.is_column_major(transposed)) == (False, True)
        result = interop.contiguous(transposed)
        assert type(result) is type(transposed)
        assert interop.is_row_major(result)
        assert result.tolist() == array.T.tolist()
    assert interop.contiguous(interop.view(array, layout="HW").transpose()).layout == "WH"


def test_split_gives_views_of_the_same_kind():
    array = aligned(np.arange(12, dtype="f4").reshape(3, 4))
    for x, kind in (
        (array[::-1], np.ndarray),
        (array[:, 0], np.ndarray),
        (array.astype(">f4"), np.ndarray),
        (array.view(np.matrix), np.ndarray),
        (torch.from_numpy(array).T, torch.Tensor),
        (torch.tensor([[1j], [2j]]).conj(), torch.Tensor),
        (jax.device_put(array), interop.Tensor),
        (memoryview(array), interop.Tensor),
    ):
        parts = interop.split(x)
        assert [part.tolist() for part in parts] == x.tolist()
        assert all(type(part) is kind and interop.may_share_memory(part, x) for part in parts)


def test_split_keeps_labels_padding_and_read_only():
    batch = interop.from_buffer(bytes(256), "uint8", (2, 4, 5, 3), strides=(128, 32, 3, 1), layout="NHWC")
    assert [(p.data_ptr - batch.data_ptr, p.strides, p.layout, p.readonly) for p in interop.split(batch)] == [
        (0, (32, 3, 1), "HWC", True),
        (128, (32, 3, 1), "HWC", True),
    ]
    assert interop.split(batch[:0]) == interop.split(np.zeros((0, 2))) == []
    for scalar in (np.zeros(()), np.float32(1), torch.zeros(()), batch[0, 0, 0, 0]):
        with pytest.raises(ValueError, match="rank 0"):
            interop.split(scalar)


def test_rank_64_and_more_than_2_to_the_32_elements():
    deep = np.arange(2.0).reshape((1,) * 63 + (2,))
    assert interop.to_numpy(interop.to_torch(deep[..., ::-1])).reshape(2).tolist() == [1, 0]
    wide = interop.view(np.ones(1, "u1")).broadcast_to((2**20, 2**20))
    assert wide.size == interop.to_numpy(wide).size == interop.to_torch(wide, share_readonly=True).numel() == 2**40
