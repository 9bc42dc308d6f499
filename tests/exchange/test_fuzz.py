"""Tests each parser on seeded hostile input, which it must read correctly or refuse with a documented error."""

import math
import pickle
import random
from collections import Counter

import numpy as np
import pytest

import interop
from exchange.handmade import Legacy, Producer, Versioned, offering
from support import DTYPES, numpy_dtype

EXTREMES = [-1, 2**31, 2**32, 2**57, 2**62 - 1, 2**63 - 1, -(2**63), -(2**62)]
JUNK = [None, True, 1.5, "", "x", b"", (), [[]], {}, 2**64, -(2**70), object(), np.ones(2), (1,) * 65]
MEMORY = bytes(range(128))


def mostly(rng, usual, unusual=JUNK):
    return usual if rng.random() < 0.92 else rng.choice(unusual)


def geometry(rng):
    shape = [mostly(rng, rng.randrange(4), EXTREMES) for _ in range(rng.randrange(4))]
    return shape, rng.choice([None, [mostly(rng, rng.randint(-9, 20), EXTREMES) for _ in shape]])


def mutated(rng, text, alphabet):
    letters = list(text)
    for _ in range(rng.randrange(3)):
        place = rng.randint(0, len(letters))
        letters[place : place + rng.randrange(2)] = rng.choices(alphabet, k=rng.randrange(2))
    return "".join(letters)


def assert_inside(tensor, start, size):
    """In Python's integers, which cannot overflow."""
    assert all(extent >= 0 for extent in tensor.shape)
    assert tensor.nbytes == math.prod(tensor.shape) * tensor.dtype.itemsize
    if tensor.size:
        reaches = [(extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.strides, strict=True)]
        assert tensor.data_ptr + sum(min(reach, 0) for reach in reaches) >= start
        assert tensor.data_ptr + sum(max(reach, 0) for reach in reaches) + tensor.dtype.itemsize <= start + size


def layouts(rng):
    text = mutated(rng, "NHWC->NCHW", "NHWCD-> \0é\ud800")
    result = interop.convert(interop.empty((2, 3, 1, 4), "uint8"), layout=text)
    assert (result.size, result.layout) == (24, text.rpartition("->")[2].strip())


def dtype_names(rng):
    text = mutated(rng, rng.choice(DTYPES), "fF816e_ \0İ\ud800")
    name = interop.DType(text).name
    assert name == text.lower() or text.lower() in ("f16", "f32", "f64")


def descriptors(rng):
    producer = Producer(
        *geometry(rng),
        kind=rng.choice([Legacy, Versioned]),
        code=mostly(rng, rng.randrange(2), range(256)),
        bits=mostly(rng, rng.choice([8, 32]), range(256)),
        lanes=mostly(rng, 1, [0, 2, 65535]),
        device_type=mostly(rng, 1, [-1, 0, 3, 4, 99]),
        byte_offset=mostly(rng, rng.randrange(64), [2**63, 2**64 - 1]),
    )
    try:
        assert_inside(interop.view(producer), 1, 2**63)
    finally:
        assert len(producer.deleted) == 1


def interfaces(rng):
    shape, strides = geometry(rng)
    typestr = mutated(rng, rng.choice(["<i2", "|u1", "<f4", "|b1"]), "<|fiuVOU01248,(٤")
    usual = {"shape": shape, "strides": strides, "typestr": typestr, "data": MEMORY, "offset": rng.randrange(64)}
    interface = {key: mostly(rng, value) for key, value in usual.items() if rng.random() < 0.97}
    tensor = interop.view(offering(__array_interface__=mostly(rng, interface)))
    memory = interop.view(interface["data"])
    assert_inside(tensor, memory.data_ptr, memory.nbytes)


def buffers(rng):
    (shape, strides), dtype, offset = geometry(rng), rng.choice(DTYPES), rng.randint(-2, 130)
    tensor = interop.from_buffer(
        MEMORY, dtype, mostly(rng, shape), strides=mostly(rng, strides), offset=mostly(rng, offset)
    )
    start = interop.view(MEMORY).data_ptr
    assert_inside(tensor, start, len(MEMORY))
    if 0 < tensor.size < 100:
        expected = np.ndarray(tensor.shape, numpy_dtype(dtype), MEMORY, tensor.data_ptr - start, tensor.strides)
        if dtype == "bool":  # a copy turns every non-zero byte into 1
            expected = expected.view(np.uint8) != 0
        assert interop.to_numpy(tensor, copy=True).tobytes() == expected.tobytes()


def pickled_state(rng):
    load, state = interop.from_buffer(MEMORY[:12], "bfloat16", (2, 3), layout="HW").__reduce_ex__(4)
    others = [[0, 2], DTYPES, [geometry(rng)[0]], ["HH", "CHW"], [MEMORY, pickle.PickleBuffer(MEMORY[:12])]]
    state = [mostly(rng, mostly(rng, part, other)) for part, other in zip(state, others, strict=True)]
    assert load(*state).as_bytes() == bytes(state[-1])


@pytest.mark.parametrize("attempt", [layouts, dtype_names, descriptors, interfaces, buffers, pickled_state])
def test_fuzz(attempt):
    outcomes = Counter()
    for seed in range(4000):
        try:
            attempt(random.Random(seed))
            outcomes["accepted"] += 1
        except (TypeError, ValueError, OverflowError, BufferError):
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert min(outcomes["accepted"], outcomes["refused"]) > 200
