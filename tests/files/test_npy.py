"""Tests `interop.npy` against NumPy's own reader and writer, and on damaged and stored files."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest

import interop
from interop import npy
from support import DTYPES, FIXTURES, FP8, needs_posix, numpy_dtype, run_python

STORED = [[0.5, 1, -2], [3, -0.25, 8]]
either_way = pytest.mark.parametrize("mmap", [False, True])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "array.npy"


def patterns(dtype):
    if dtype == "bool":
        return np.arange(24).reshape(2, 3, 4) % 5 < 2
    return np.arange(24 * numpy_dtype(dtype).itemsize).astype("u1").view(numpy_dtype(dtype)).reshape(2, 3, 4)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype, actual.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def describing(descr="'<f4'", shape="(2,)"):
    return with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n", bytes(8))


@either_way
@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip_and_numpy_opens_it(path, dtype, mmap):
    x = patterns(dtype)
    for array in (x, x.T, x[::-1, :, ::2], x[:, :0], x[1, 1, 1, ...]):
        npy.save(path, array)
        assert_same(npy.load(path, mmap=mmap), array)
        assert_same(npy.load(path, dtype=dtype), array)
        assert_same(np.load(path).view(array.dtype), array)


def test_saves_any_framework(path):
    import jax.numpy as jnp
    import torch

    for x in (torch.tensor(STORED, dtype=torch.bfloat16), jnp.array(STORED, jnp.float8_e4m3fn)):
        npy.save(str(path), x)
        assert interop.to_like(npy.load(path), x).dtype == x.dtype
        assert npy.load(path).tolist() == STORED
    npy.save(path, np.array(STORED, ">f8"))
    assert npy.load(path).tolist() == STORED


@either_way
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_opens_what_numpy_writes(path, version, mmap):
    x = np.array(STORED)
    for array in (x, np.asfortranarray(x), x.astype(">f4"), (x + 1j).astype(">c8").T, np.array(3), x[:0]):
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, version)
        loaded = npy.load(path, mmap=mmap)
        assert (loaded.shape, loaded.tolist(), loaded.flags.writeable) == (array.shape, array.tolist(), not mmap)
        assert loaded.dtype == (array.dtype if mmap else array.dtype.newbyteorder("="))
        del loaded  # Windows cannot rewrite a file that is mapped


def test_opens_a_file_from_python_2(path):
    path.write_bytes(describing(shape="(1L, 2L)"))
    assert npy.load(path).tolist() == [[0, 0]]


@either_way
@pytest.mark.parametrize("dtype", ["bfloat16", *FP8])
def test_recovers_a_type_that_numpy_lost(path, dtype, mmap):
    np.save(path, patterns(dtype))
    assert_same(npy.load(path, dtype=dtype, mmap=mmap), patterns(dtype))
    with pytest.raises(TypeError, match="dtype="):
        npy.load(path)
    with pytest.raises(ValueError, match="4 bytes"):
        npy.load(path, dtype="float32")


def test_dtype_never_rereads_a_typed_file(path):
    npy.save(path, np.ones(2, np.float16))
    with pytest.raises(ValueError, match="holds float16"):
        npy.load(path, dtype="bfloat16")


@either_way
def test_every_truncation_is_refused(path, mmap):
    npy.save(path, np.arange(3))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            npy.load(path, mmap=mmap)


@pytest.mark.parametrize(
    ("contents", "error", "message"),
    [
        (describing(shape="(2**30,)"), ValueError, "damaged"),
        (describing(shape="(1073741824,)"), ValueError, "claims 4294967296 bytes"),
        (describing(shape=str((2**40, 2**40))), ValueError, "claims"),
        (describing(shape="(-1,)"), ValueError, "damaged"),
        (describing(shape="(1.0,)"), ValueError, "damaged"),
        (describing("'|O'"), ValueError, "pickled"),
        (describing("[('a', '<f4'), ('b', '|O')]"), TypeError, "not supported"),
        (describing("'<U1'"), TypeError, "not supported"),
        (describing("[('half', '<u2')]"), TypeError, "not supported"),
        (with_header("[1, 2]"), ValueError, "damaged"),
        (with_header("{'descr': '<f4'}"), ValueError, "damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", ValueError, "header of 4294967295"),
        (b"\x93NUMPY\x04\x00", ValueError, "version"),
        (pickle.dumps([1.0, 2.0]), ValueError, "not a .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_before_any_large_allocation(path, contents, error, message):
    path.write_bytes(contents)
    tracemalloc.start()
    with pytest.raises(error, match=message):
        npy.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@needs_posix
def test_a_failed_save_leaves_the_old_file(path):
    npy.save(path, np.arange(3))
    with pytest.raises(TypeError):
        npy.save(path, np.array([None]))
    printed = run_python(f"""
        import resource, numpy
        from interop import npy
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        for size in (100, 100_000):
            try:
                npy.save({str(path)!r}, numpy.zeros(size))
            except OSError:
                print("failed")
    """)
    assert printed.split() == ["failed"] * 2
    assert npy.load(path).tolist() == [0, 1, 2]
    assert list(path.parent.iterdir()) == [path]


@needs_posix
def test_save_keeps_links_modes_and_open_maps(path):
    npy.save(path, np.arange(3))
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    mapped = npy.load(path, mmap=True)
    npy.save(link, mapped[::-1])
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert (mapped.tolist(), npy.load(path).tolist()) == ([0, 1, 2], [2, 1, 0])


def test_save_replaces_only_regular_files(path):
    with pytest.raises(FileNotFoundError, match=r"inner\.npy"):
        npy.save(path / "inner.npy", np.arange(3))
    with pytest.raises(IsADirectoryError):
        npy.save(path.parent, np.arange(3))


@needs_posix
def test_a_named_pipe_is_not_replaced(path):
    os.mkfifo(path)
    with pytest.raises(ValueError, match="regular file"):
        npy.save(path, np.arange(3))


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float32"])
def test_files_of_release_0_1_still_open(dtype):
    assert_same(npy.load(FIXTURES / f"npy/{dtype}-0.1.npy"), np.array(STORED, numpy_dtype(dtype)))


def test_pickles_of_release_0_1_still_open():
    tensor, spec, batch = pickle.loads((FIXTURES / "pickles/objects-0.1.pickle").read_bytes())
    assert (tensor.tolist(), tensor.dtype, tensor.layout) == (STORED, "bfloat16", "HW")
    assert spec == interop.TensorSpec((None, 3), "bfloat16", "HW")
    assert (batch.capacity, batch[0].tolist()) == (1, STORED)
