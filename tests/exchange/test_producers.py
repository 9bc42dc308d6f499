"""Tests input that is copied on export, masked or traced, and how a Tensor behaves in NumPy's functions."""

import ctypes

import dask
import dask.array
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal
from PIL import Image

import interop
from interop import half
from support import NUMPY_HAS_DLPACK_1, run_python

VALUES = np.arange(6, dtype=np.float32)


class OldProducer:
    def __init__(self, make):
        self.make = make

    def __array__(self):
        return self.make()


class CopyingExporter:
    def __dlpack__(self, **options):
        return interop.view(VALUES).__dlpack__(max_version=(1, 0), copy=True)


KEPT = []
COPIERS = {
    "new memory": lambda: OldProducer(VALUES.copy),
    "a view of new memory": lambda: OldProducer(lambda: np.stack([VALUES, VALUES])[1]),
    "new bytes": lambda: OldProducer(lambda: np.frombuffer(bytearray(VALUES.tobytes()), np.float32)),
    "new memory that it remembers": lambda: OldProducer(lambda: KEPT.append(VALUES.copy()) or KEPT[-1]),
    "a flagged export": CopyingExporter,
    "a flagged capsule": lambda: CopyingExporter().__dlpack__(),
    "dask": lambda: dask.array.from_array(VALUES),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", COPIERS.values(), ids=COPIERS)
def test_a_producers_copy_is_neither_written_nor_called_shared(make):
    x = make()
    with pytest.raises(ValueError, match="out cannot be written in place"):
        interop.convert(VALUES, out=x)
    for refused in (interop.view, lambda x: interop.to_numpy(x, copy=False)):
        with pytest.raises(BufferError, match="cannot be shared"):
            refused(x)
    assert not interop.explain(x, "numpy").zero_copy
    assert interop.is_row_major(x)
    result = interop.to_numpy(x)
    assert_array_equal(result, VALUES)
    assert result.flags.writeable
    assert not np.shares_memory(result, VALUES)


def test_a_producer_that_gives_its_own_memory_is_written():
    own = np.zeros(12, np.float32)
    interop.convert(VALUES, out=OldProducer(lambda: own[::2]))
    assert_array_equal(own[::2], VALUES)


def test_explain_computes_nothing_and_a_lazy_mask_is_seen():
    lazy = dask.array.from_delayed(dask.delayed(pytest.fail)("computed"), (3,), np.float32)
    assert interop.explain(lazy, "torch").reasons == ("it is yet to be computed",)
    with pytest.raises(TypeError, match="masked"):
        interop.to_numpy(dask.array.ma.masked_less(dask.array.from_array(VALUES), 1))


def test_pillows_pixels_are_a_copy_and_its_bits_are_true():
    image = Image.new("1", (8, 3), 1)
    assert not interop.explain(image, "numpy").zero_copy
    assert (interop.to_jax(image) == True).all()  # noqa: E712
    assert interop.view(image).readonly


def test_a_failing_export_leads_to_the_next_protocol():
    class Broken(OldProducer):
        def __dlpack__(self, **options):
            raise NotImplementedError

    assert interop.view(Broken(lambda: VALUES)).data_ptr == VALUES.ctypes.data


@pytest.mark.skipif(not NUMPY_HAS_DLPACK_1, reason="this NumPy gives only legacy capsules")
def test_a_legacy_capsule_stays_writable():
    assert not interop.view(VALUES.copy().__dlpack__()).readonly


@pytest.mark.parametrize("view", [np.s_[:], np.s_[7:]])
def test_a_tensor_past_its_shrunken_storage_is_refused(view):
    tensor = torch.zeros(8)[view]
    tensor.untyped_storage().resize_(16)
    with pytest.raises(ValueError, match="resized to 16 bytes"):
        interop.view(tensor)


def test_a_mask_that_hides_nothing_is_no_obstacle():
    result = interop.to_numpy(np.ma.array(VALUES, mask=False))
    assert (type(result), result.ctypes.data) == (np.ndarray, VALUES.ctypes.data)


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_arrow_lists_of_one_length(kind):
    column = pa.array([[9], [1, 2], [3, 4], [5]], kind(pa.float32()))
    assert interop.to_numpy(column[1:3]).tolist() == [[1, 2], [3, 4]]
    assert interop.to_numpy(pa.chunked_array([column[2:3], column[1:2]])).tolist() == [[3, 4], [1, 2]]
    assert interop.to_numpy(column[2]).tolist() == [3, 4]
    with pytest.raises(ValueError, match="1 in row 2, but 2 in row 0"):
        interop.to_numpy(pa.chunked_array([column[1:2], column[2:]]))


@pytest.mark.parametrize("permutation", [None, [2, 0, 1]])
def test_arrow_tensors_in_any_container(permutation):
    stored = np.arange(4 * 24, dtype=np.int16).reshape(4, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int16(), (2, 3, 4), permutation=permutation)
    column = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    whole = stored.transpose(0, *(1 + axis for axis in permutation or range(3)))
    for x, expected in [
        (column, whole),
        (column[2], whole[2]),
        (column[1:][1], whole[2]),
        (column[1:3], whole[1:3]),
        (column[:0], whole[:0]),
        (pa.chunked_array([column[:1], column[:0], column[1:]]), whole),
        (pa.chunked_array([], kind), whole[:0]),
    ]:
        assert_array_equal(interop.to_numpy(x), expected, strict=True)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_results_stay_on_their_jax_devices():
    code = """
        import jax, numpy as np, interop
        second = jax.device_put(np.ones((4, 4), np.float16), jax.devices()[1])
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "d")
        spread = jax.device_put(second, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("d")))
        for x in second, spread:
            for result in interop.convert(x, "float32"), interop.half.exp(x), interop.half.sum(x, 0):
                assert result.devices() == x.devices() and (result + x).shape == (4, 4)
    """
    run_python(code, XLA_FLAGS="--xla_force_host_platform_device_count=2")


@pytest.mark.slow
@pytest.mark.unsanitized
def test_torch_compile_breaks_its_graph_and_gets_our_bits():
    run_python("""
        import torch, interop
        from interop import half

        def work(x):
            codes = interop.quantize(x, "int8", interop.quantization_scale(x, "int8"))
            return half.exp(x) * 2, half.gelu(x), half.softmax(x), half.var(x, 0), half.matmul(x, x), codes

        x = torch.linspace(-4, 4, 64).half().view(8, 8)
        assert all(map(torch.equal, torch.compile(work, backend="eager")(x), work(x)))
    """)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("read", [interop.view, interop.to_numpy, interop.convert])
def test_a_trace_is_refused_since_it_would_keep_a_constant(read):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no torch.jit.trace")
    with pytest.raises(TypeError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda x: interop.to_torch(read(x)) + x, torch.ones(3), check_trace=False)
    traced = torch.jit.trace(lambda x: (interop.TensorSpec((3,)).check(x), x + 1)[1], torch.ones(3))
    assert traced(torch.zeros(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("read", [interop.view, interop.to_numpy, interop.convert])
def test_a_tangent_is_refused_since_it_would_be_dropped(read):
    x = torch.ones(3)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x)
        with pytest.raises(BufferError, match=r"tangent.*detach"):
            read(dual)
        assert read(dual.detach()).tolist() == [1, 1, 1]


def test_a_parameter_may_be_checked_and_reported_on():
    parameter = torch.nn.Parameter(torch.tensor([1e6]))
    assert interop.cast_report(parameter, "float16").overflow == 1
    assert interop.TensorSpec((1,), "float32").check(parameter).shape == (1,)


class Packed(ctypes.Structure):
    _pack_, _layout_, _fields_ = 1, "ms", (("a", ctypes.c_uint16), ("b", ctypes.c_uint16))


@pytest.mark.parametrize(
    ("x", "words"),
    [((Packed * 2)(), "records"), ({"a": VALUES}, r"interop\.to"), (scipy.sparse.eye(2), r"\.toarray\(\)")],
)
def test_a_refusal_names_a_remedy(x, words):
    with pytest.raises(TypeError, match=words):
        interop.convert(x)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["to_numpy(from_buffer(x, 'uint8'))", "view(x).as_bytes()"])
def test_a_long_chain_of_views_is_freed(step):
    run_python(f"""
        from interop import from_buffer, to_numpy, view
        x = first = bytearray(8)
        for _ in range(300_000):
            x = {step}
        del x
        first.clear()  # which a view would forbid
    """)


def outcome(manner, x):
    try:
        return np.asarray(manner(x)).tolist()
    except (TypeError, ValueError) as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int64"])
@pytest.mark.parametrize("part", [np.s_[...], np.s_[0, 0, ...], np.s_[1:2, :1], np.s_[:0]])
def test_a_tensor_has_a_numpy_users_manners(dtype, part):
    array = interop.convert(VALUES.reshape(3, 2), dtype)[part]
    for manner in (
        *(bool, float, int, complex, str, lambda x: x.item(), lambda x: x.T.shape),
        *(lambda x: x == 2, lambda x: x != np.float32(3), lambda x: x == x[...], lambda x: x != [0, 1]),
        *(lambda x: 0 in x, lambda x: 9 in x, lambda x: "a" in x, lambda x: bool(x == x[...])),
    ):
        assert outcome(manner, interop.view(array)) == outcome(manner, array)


def test_a_tensor_is_no_condition_and_hashes_by_identity():
    matrix = interop.view(VALUES.astype("f2"))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(half.isnan(matrix))
    assert len({matrix, matrix, matrix[:]}) == 2
    batch = interop.TensorBatch.of([matrix[:], matrix])
    assert (batch.index(matrix), batch.count(matrix), matrix[:] in batch) == (1, 1, False)
    batch.remove(matrix)
    assert matrix not in batch
