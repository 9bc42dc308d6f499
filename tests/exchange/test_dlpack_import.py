"""Tests the import of DLPack from unusual or faulty producers, and when their deleters are called."""

import ctypes
import threading

import numpy as np
import pytest

import interop
from exchange.handmade import (
    COPIED,
    READ_ONLY,
    TABLE_NAME,
    FromObject,
    Legacy,
    Producer,
    Table,
    Versioned,
    new_capsule,
    offering,
)

kinds = pytest.mark.parametrize("kind", [Legacy, Versioned])


@kinds
@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ({"shape": (2, 2)}, [[0, 1], [2, 3]]),
        ({"shape": (2, 2), "byte_offset": 64}, [[16, 17], [18, 19]]),
        ({"shape": None, "byte_offset": 64}, 16),
        ({"shape": (1,), "byte_offset": 1}, [1 << 24]),
        ({"shape": (3,), "strides": (-2,), "byte_offset": 16}, [4, 2, 0]),
        ({"shape": (2, 2), "strides": (0, 3)}, [[0, 3], [0, 3]]),
        ({"shape": (1, 2), "strides": (2**63 - 1, 1)}, [[0, 1]]),
        ({"shape": (0, 3), "strides": (-(2**63), 2**62), "data": None}, []),
        ({"shape": (2,), "device_type": 3}, [0, 1]),
        ({"shape": (2,), "minor": 99}, [0, 1]),
    ],
)
def test_odd_descriptions_are_honoured(kind, description, expected):
    producer = Producer(kind=kind, **description)
    tensor = interop.view(producer)
    assert tensor.tolist() == interop.to_torch(tensor).tolist() == expected
    assert tensor.device == "cpu"
    assert not producer.deleted
    del tensor
    assert producer.deleted == [ctypes.addressof(producer.managed)]


@kinds
@pytest.mark.parametrize(
    ("description", "error", "match"),
    [
        ({"shape": (2**32, 2**32)}, OverflowError, "overflows"),
        ({"shape": (0, 2**40, 2**40)}, OverflowError, "overflows"),
        ({"shape": (2,), "strides": (2**62 - 1,)}, OverflowError, "overflow"),
        ({"shape": (2,), "strides": (2**62 - 1,), "bits": 8}, OverflowError, "overflow"),
        ({"shape": (2,), "strides": (-(2**63),), "bits": 8}, OverflowError, "overflow"),
        ({"shape": (2,), "strides": (-(2**54),)}, OverflowError, "address space"),
        ({"byte_offset": 2**64 - 8}, OverflowError, "byte offset"),
        ({"byte_offset": 2**63}, OverflowError, "byte offset"),
        ({"shape": (2, -1)}, ValueError, "negative extent"),
        ({"data": None}, ValueError, "NULL"),
        ({"data": None, "byte_offset": 64}, ValueError, "NULL"),
        ({"shape": None, "ndim": 1}, ValueError, "NULL"),
        ({"ndim": -1}, ValueError, "rank -1"),
        ({"shape": (1,) * 65}, ValueError, "rank 65"),
        ({"lanes": 4}, TypeError, "4 lanes"),
        ({"bits": 4}, TypeError, "4 bits"),
        ({"code": 3, "bits": 64}, TypeError, "code 3"),
        ({"code": 255}, TypeError, "code 255"),
        ({"device_type": 10}, TypeError, "ROCm device 0"),
        ({"device_type": 2, "device_id": -1}, ValueError, "device"),
    ],
)
def test_impossible_descriptions_are_refused_and_deleted_at_once(kind, description, error, match):
    producer = Producer(kind=kind, **description)
    with pytest.raises(error, match=match) as still_held:
        interop.view(producer)
    assert len(producer.deleted) == 1
    del still_held
    assert len(producer.deleted) == 1


def test_another_major_version_is_only_deleted():
    producer = Producer(major=2, ndim=-1)
    with pytest.raises(BufferError, match=r"DLPack 2\.3"):
        interop.view(producer)
    assert len(producer.deleted) == 1


def test_a_later_refusal_also_deletes():
    for call in (lambda x: interop.view(x, layout="HW"), lambda x: interop.to_torch(x, copy=False)):
        producer = Producer(flags=READ_ONLY)
        with pytest.raises((ValueError, BufferError)):
            call(producer)
        assert len(producer.deleted) == 1


def test_arbitrary_strides_of_unit_and_empty_axes_are_row_major():
    for producer in (Producer((1, 3, 1), (0, 1, 7)), Producer((0, 3), (5, 5), data=None)):
        assert interop.is_row_major(producer)


@kinds
def test_the_deleter_may_be_null(kind):
    producer = Producer(kind=kind, deleter=False)
    assert interop.to_jax(producer).tolist() == [0, 1, 2, 3]


@kinds
def test_the_last_view_deletes_on_whichever_thread_drops_it(kind):
    producer = Producer(kind=kind)
    held = [interop.to_torch(interop.to_numpy(interop.view(producer)[1:]))]
    assert not producer.deleted
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    assert len(producer.deleted) == 1


@kinds
def test_a_bare_capsule_is_consumed_once_and_not_by_questions(kind):
    producer = Producer(kind=kind)
    capsule = producer.__dlpack__()
    assert interop.is_row_major(capsule)
    assert interop.explain(capsule, "torch").zero_copy
    assert not producer.deleted
    assert interop.view(capsule).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="consumed"):
        interop.view(capsule)
    assert len(producer.deleted) == 1


def test_the_read_only_flag():
    producers = Producer(flags=READ_ONLY), Producer(flags=4)
    assert [interop.view(producer).readonly for producer in producers] == [True, False]


def test_a_capsule_flagged_as_copied_is_read_but_not_viewed():
    for share in (interop.view, lambda x: interop.to_numpy(x, copy=False)):
        with pytest.raises(BufferError, match="only a copy"):
            share(Producer(flags=COPIED))
    with pytest.raises(ValueError, match="only a copy"):
        interop.convert(np.zeros(4, np.int32), out=Producer(flags=COPIED))
    assert interop.to_numpy(Producer(flags=COPIED)).tolist() == [0, 1, 2, 3]
    assert interop.convert(Producer(flags=COPIED), "float32").tolist() == [0, 1, 2, 3]


def test_a_producer_without_keywords():
    array = np.arange(3)
    assert interop.view(offering(__dlpack__=lambda self, stream=None: array.__dlpack__())).data_ptr == array.ctypes.data


def test_a_producer_of_something_else():
    for wrong in (None, interop.Tensor.__dlpack_c_exchange_api__):
        with pytest.raises(TypeError, match="DLPack capsule"):
            interop.view(offering(__dlpack__=lambda self, result=wrong, **options: result))


def with_table(table, **attributes):
    return offering(__dlpack_c_exchange_api__=new_capsule(ctypes.addressof(table), TABLE_NAME, None), **attributes)


def table_for(producer):
    def from_object(x, out):
        out[0] = ctypes.addressof(producer.managed)
        return 0

    return Table(major=1, minor=3, from_object=FromObject(from_object))


def test_an_exchange_table_comes_first_even_behind_a_newer_one():
    producer = Producer(flags=READ_ONLY)
    table = table_for(producer)
    newer = Table(major=2, previous=ctypes.addressof(table))
    for first in (table, newer):
        assert interop.view(with_table(first, __dlpack__=None)).tolist() == [0, 1, 2, 3]
    assert len(producer.deleted) == 2


def test_an_unusable_exchange_table_is_passed_over():
    for table in (Table(major=2), Table(major=1)):
        assert interop.view(with_table(table, __dlpack__=staticmethod(np.arange(2).__dlpack__))).tolist() == [0, 1]


def test_an_exchange_table_that_gives_nothing():
    table = Table(major=1, from_object=FromObject(lambda x, out: 0))
    with pytest.raises(ValueError, match="NULL"):
        interop.view(with_table(table))
