"""Tests `interop.npy` with the kinds of path and file that users really have."""

import ctypes
import io
import os
import tarfile
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interop import npy

VALUES = np.arange(100_000, dtype=np.float32).reshape(100, -1)


@pytest.mark.parametrize("descr", ["<d", "?", "float32", ">h", "B", "uint16"])
def test_any_spelling_of_a_dtype_that_numpy_reads(descr):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": (3,)})
    file.write(np.array([1, 0, 1], descr).tobytes())
    loaded = npy.load(io.BytesIO(file.getvalue()))
    assert (loaded.dtype.name, loaded.tolist()) == (np.dtype(descr).name, [1, 0, 1])


def test_several_arrays_in_one_file_object():
    file = io.BytesIO()
    for x in (VALUES[:, 1:], VALUES.T.astype(">f4")):
        npy.save(file, x)
    for load in (np.load, npy.load):
        file.seek(0)
        assert_array_equal(load(file), VALUES[:, 1:])
        assert_array_equal(load(file), VALUES.T)
    with pytest.raises(ValueError, match="truncated"):
        npy.load(io.BytesIO(file.getvalue()[:999]))
    with pytest.raises(ValueError, match="mmap"):
        npy.load(io.BytesIO(file.getvalue()), mmap=True)
    with pytest.raises(TypeError, match="binary"):
        npy.save(io.StringIO(), VALUES)


def test_a_member_of_an_archive(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "a.npy", "a.npy")
    with tarfile.open(tmp_path / "a.tgz") as archive:
        assert_array_equal(npy.load(archive.extractfile("a.npy")), VALUES)


def test_a_pipe():
    reading, writing = (open(end, mode, buffering=0) for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True))  # noqa: SIM115
    writer = threading.Thread(target=npy.save, args=(writing, VALUES))
    with reading, writing:
        writer.start()
        assert_array_equal(npy.load(reading), VALUES)
        writer.join()


def test_a_write_protected_file_and_a_folders_name_are_refused(tmp_path):
    path = tmp_path / "a.npy"
    path.write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError):
        npy.save(path, VALUES)
    with pytest.raises(IsADirectoryError):
        npy.save(f"{tmp_path}/results/", VALUES)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("a.npy", b"old")]


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can give a file away")
def test_another_users_file_stays_theirs(tmp_path):
    (path := tmp_path / "a.npy").touch()
    os.chown(path, 1234, 5678)
    npy.save(path, VALUES)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_view_is_saved_through_little_memory(tmp_path):
    x = np.arange(8_000_000, dtype=np.float32).reshape(2, 2000, -1)[..., 1:]
    tracemalloc.start()
    npy.save(tmp_path / "a.npy", x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20
    assert np.array_equal(np.load(tmp_path / "a.npy"), x)


def test_a_write_that_ignores_the_read_only_flag_of_a_map_is_harmless(tmp_path):
    path = tmp_path / "x.npy"
    npy.save(path, np.ones(4096, np.uint8))
    mapped = npy.load(path, mmap=True)
    assert not mapped.flags.writeable
    ctypes.memset(mapped.ctypes.data, 0, 4096)
    assert (mapped.sum(), npy.load(path).sum()) == (0, 4096)


def test_the_files_bytes_and_what_is_no_npy_file():
    npy.save(file := io.BytesIO(), np.arange(3))
    assert npy.load(file.getvalue()).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="Git LFS pointer"):
        npy.load(b"version https://git-lfs.github.com/spec/v1\n")


@pytest.mark.parametrize("source", [bytes, io.BytesIO, lambda contents: io.BufferedReader(io.BytesIO(contents))])
def test_bytes_and_streams_that_claim_256_tb_are_truncated_files(source):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (2**48,)})
    with pytest.raises(ValueError, match=f"truncated: its header claims {2**48} bytes of data, but it holds 5"):
        npy.load(source(header.getvalue() + bytes(5)))
