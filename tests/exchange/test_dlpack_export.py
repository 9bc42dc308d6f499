"""Tests a Tensor's export by DLPack, both as a capsule and through the C exchange table."""

import ctypes
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import interop
from exchange.handmade import (
    COPIED,
    READ_ONLY,
    TABLE_NAME,
    Legacy,
    Producer,
    SetError,
    Table,
    Versioned,
    aligned,
    call_on_a_foreign_thread,
    capsule_pointer,
    consume,
    look_inside,
    offering,
)
from support import NUMPY_HAS_DLPACK_1, ROOT, needs_cc

TABLE = Table.from_address(capsule_pointer(interop.Tensor.__dlpack_c_exchange_api__, TABLE_NAME))
MODERN = {"max_version": (1, 0)}


@pytest.fixture
def array():
    return aligned(np.arange(6, dtype=np.int32).reshape(2, 3))


def export(x, **options):
    return look_inside(interop.view(x).__dlpack__(**options))


def test_the_description(array):
    managed = export(array.T[1:], **MODERN)
    tensor = managed.tensor
    assert (managed.major, managed.flags) == (1, 0)
    assert (tensor.data, tensor.byte_offset) == (array.ctypes.data + 4, 0)
    assert (tensor.shape[: tensor.ndim], tensor.strides[: tensor.ndim]) == ([2, 2], [1, 3])
    assert (tensor.code, tensor.bits, tensor.lanes) == (0, 32, 1)
    assert (tensor.device_type, tensor.device_id) == interop.view(array).__dlpack_device__() == (1, 0)
    assert export(array[:0]).tensor.data is None


@pytest.mark.parametrize(
    ("version", "kind"), [(None, Legacy), ((0, 8), Legacy), ((1, 0), Versioned), ((2, 0), Versioned)]
)
def test_max_version(array, version, kind):
    assert type(export(array, max_version=version)) is kind


def test_copy(array):
    for copy in (None, False, True):
        managed = export(array, copy=copy, **MODERN)
        assert (managed.flags, managed.tensor.data == array.ctypes.data) == ((COPIED, False) if copy else (0, True))


def test_what_a_consumer_might_mishandle_is_copied(array):
    records = np.zeros(3, "u1,i4")
    records["f1"] = 1, 2, 3
    for x in (array[:, ::-1], aligned(array, 1), records["f1"]):
        assert export(x, **MODERN).flags == COPIED
        assert np.from_dlpack(interop.view(x)).tolist() == x.tolist()
        with pytest.raises(BufferError, match="cannot be shared"):
            export(x, copy=False, **MODERN)


def test_read_only_memory_is_flagged_or_else_copied(array):
    array.flags.writeable = False
    flagged = export(array, **MODERN)
    assert (flagged.flags, flagged.tensor.data) == (READ_ONLY, array.ctypes.data)
    assert export(array, copy=True, **MODERN).flags == COPIED
    assert export(array).tensor.data != array.ctypes.data
    with pytest.raises(BufferError, match="read-only"):
        export(array, copy=False)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"stream": 1}, ValueError),
        ({"stream": -1}, ValueError),
        ({"stream": "default"}, TypeError),
        ({"dl_device": (2, 0)}, BufferError),
        ({"dl_device": "cpu"}, TypeError),
        ({"max_version": 1}, TypeError),
        ({"copy": "yes"}, TypeError),
    ],
)
def test_bad_keywords_are_named(array, options, error):
    with pytest.raises(error, match=next(iter(options))):
        export(array, **options)


def test_real_consumers_share(array):
    import jax
    import torch
    import tvm_ffi

    tensor, address = interop.view(array), array.ctypes.data
    keywords = {"device": "cpu", "copy": False} if NUMPY_HAS_DLPACK_1 else {}
    assert np.from_dlpack(tensor, **keywords).ctypes.data == address
    assert torch.from_dlpack(tensor).data_ptr() == address
    assert jax.dlpack.from_dlpack(tensor).unsafe_buffer_pointer() == address
    assert np.from_dlpack(tvm_ffi.from_dlpack(tensor)).ctypes.data == address
    assert interop.view(tvm_ffi.from_dlpack(array)).data_ptr == address


@pytest.mark.parametrize("options", [{}, MODERN])
def test_an_export_holds_one_reference_until_it_is_deleted(array, options):
    before = sys.getrefcount(array)
    capsule = interop.view(array).__dlpack__(**options)
    assert sys.getrefcount(array) == before + 1
    del capsule
    assert sys.getrefcount(array) == before

    managed = consume(interop.view(array).__dlpack__(**options))
    del managed.capsule
    assert sys.getrefcount(array) == before + 1
    call_on_a_foreign_thread(managed.deleter, ctypes.c_void_p(ctypes.addressof(managed)))
    assert sys.getrefcount(array) == before


def test_tvm_ffi_uses_the_table_in_both_directions(array):
    import tvm_ffi

    echo = tvm_ffi.get_global_func("testing.echo")
    before = sys.getrefcount(array)
    result = echo(interop.view(array).transpose())
    assert type(result) is interop.Tensor
    assert (result.data_ptr, result.tolist()) == (array.ctypes.data, array.T.tolist())
    assert echo(interop.view(array[::-1])).tolist() == array[::-1].tolist()
    del result
    assert sys.getrefcount(array) == before


def test_the_table_refuses_other_objects():
    for wrong in (None, np.ones(2)):
        with pytest.raises(TypeError):
            TABLE.from_object(ctypes.py_object(wrong), ctypes.c_void_p())


def test_the_table_takes_ownership_even_of_what_it_refuses():
    producer = Producer((-1,))
    with pytest.raises(ValueError, match="negative"):
        TABLE.to_object(ctypes.addressof(producer.managed), ctypes.c_void_p())
    assert len(producer.deleted) == 1


def test_the_table_allocates():
    out, errors = ctypes.c_void_p(), []
    set_error = SetError(lambda context, kind, message: errors.append(kind))
    assert TABLE.allocate(Producer((2, 3), data=None).managed.tensor, out, None, set_error) == 0
    managed = Versioned.from_address(out.value)
    assert (managed.tensor.shape[:2], managed.tensor.strides[:2], managed.tensor.data % 64) == ([2, 3], [3, 1], 0)
    managed.deleter(out)
    for prototype in (Producer((-1,)), Producer(bits=3), Producer(device_type=2), Producer((2**40, 2**40))):
        assert TABLE.allocate(prototype.managed.tensor, out, None, set_error) == -1
    assert errors == [b"ValueError", b"TypeError", b"BufferError", b"OverflowError"]
    assert TABLE.current_work_stream(1, 0, out) == 0
    assert out.value is None


def test_array_method(array):
    tensor = interop.view(array)
    assert np.asarray(tensor).ctypes.data == array.ctypes.data
    assert not np.shares_memory(np.array(tensor), array)
    assert np.asarray(tensor, "f8").tolist() == array.tolist()
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(tensor, "f8", copy=False)
    assert interop.view(offering(__array__=staticmethod(tensor.__array__))).data_ptr == array.ctypes.data


FIELDS = {
    "DLPackVersion": "major minor",
    "DLDevice": "device_type device_id",
    "DLDataType": "code bits lanes",
    "DLTensor": "data device ndim dtype shape strides byte_offset",
    "DLManagedTensor": "dl_tensor manager_ctx deleter",
    "DLManagedTensorVersioned": "version manager_ctx deleter flags dl_tensor",
    "DLPackExchangeAPIHeader": "version prev_api",
    "DLPackExchangeAPI": "header managed_tensor_allocator managed_tensor_from_py_object_no_sync "
    "managed_tensor_to_py_object_no_sync dltensor_from_py_object_no_sync current_work_stream",
}
CONSTANTS = {
    "DLPACK_MAJOR": "DLPACK_MAJOR_VERSION",
    "DEVICE_CPU": "kDLCPU",
    "DEVICE_CUDA": "kDLCUDA",
    "DEVICE_PINNED": "kDLCUDAHost",
    "DEVICE_MANAGED": "kDLCUDAManaged",
    "FLAG_READ_ONLY": "DLPACK_FLAG_BITMASK_READ_ONLY",
    "FLAG_COPIED": "DLPACK_FLAG_BITMASK_IS_COPIED",
}


def measure(header, constants, folder):
    """Every size, offset and constant, as the C compiler sees them."""
    values = list(constants)
    for struct, fields in FIELDS.items():
        values.append(f"sizeof({struct})")
        for field in fields.split():
            values += [f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})"]
    body = "".join(f'printf("%ld ", (long)({value}));' for value in values)
    source = f'#include <stddef.h>\n#include <stdio.h>\n#include "{header}"\nint main(void) {{ {body} }}'
    compiler = shlex.split(sysconfig.get_config_var("CC"))
    subprocess.run([*compiler, "-x", "c", "-", "-o", folder / "measure"], input=source, text=True, check=True)
    return subprocess.run([folder / "measure"], capture_output=True, text=True, check=True).stdout.split()


@needs_cc
@pytest.mark.unsanitized
def test_our_structs_match_the_official_header(tmp_path):
    import torch

    official = measure(Path(torch.__file__).parent / "include/ATen/dlpack.h", CONSTANTS.values(), tmp_path)
    assert len(official) > 60
    assert measure(ROOT / "interop/_exchange/dlpack_abi.h", CONSTANTS, tmp_path) == official
