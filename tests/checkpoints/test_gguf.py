"""Tests the reading of GGUF files that the gguf package wrote, and of damaged ones."""

import random
import struct
import sys

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from numpy.testing import assert_array_equal

import interop
from interop import checkpoints
from oracles.checkpoints import write_gguf

OURS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
THEIRS = "IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ1_S IQ1_M TQ1_0 TQ2_0 NVFP4"
VALUES = np.arange(64, dtype=np.float32).reshape(2, 32)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # random bytes hold NaNs


def noise(kind, rows=(3, 5), columns=512):
    elements, nbytes = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(0).integers(0, 256, (*rows, columns // elements * nbytes), np.uint8), kind


@pytest.mark.parametrize("name", f"{OURS} {THEIRS}".split())
def test_each_quantised_type(tmp_path, name):
    stored = noise(Type[name])
    model = checkpoints.open(write_gguf(tmp_path / "model.gguf", {"first": VALUES, "x": stored}))
    expected = gguf.dequantize(*stored)
    assert (model.scheme, model["x"].format, model["x"].dtype) == ("gguf", name, "float32")
    assert_array_equal(model["x"], expected, strict=True)
    assert_array_equal(model["x"][1:, ::2, 300:7:-5], expected[1:, ::2, 300:7:-5])
    assert_array_equal(interop.convert(model["x"], "float16"), expected.astype(np.float16))


def test_plain_types_and_metadata(tmp_path):
    def describe(writer):
        writer.add_custom_alignment(128)
        writer.add_array("tokens", ["a", "", "ü\0"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_array("bytes", [b"\xff"])
        writer.add_bool("flag", True)
        writer.add_float64("pi", np.pi)
        writer.add_uint64("large", 2**63)

    tensors = {
        name: VALUES.astype(name) for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
    }
    stored = tensors | {"bfloat16": (gguf.quantize(VALUES, Type.BF16), Type.BF16)}
    model = checkpoints.open(write_gguf(tmp_path / "any.name", stored, describe))
    assert (model.scheme, [weight.dtype for weight in model.values()]) == (None, list(stored))
    assert all(np.array_equal(weight, VALUES) for weight in model.values())
    assert model.config == {
        **{"general.architecture": "llama", "general.alignment": 128, "tokens": ["a", "", "ü\0"]},
        **{"nested": [[1, 2], [3]], "bytes": ["\udcff"], "flag": True, "pi": np.pi, "large": 2**63},
    }


@pytest.mark.parametrize("scales", [[2.5], [1, 0.3, 7]])
def test_an_nvfp4_weight_is_multiplied_by_its_scale(tmp_path, scales):
    stored, scales = noise(Type.NVFP4), np.float32(scales)
    tensors = {"x.weight": stored, "x.scale": scales, "x.input_scale": scales, "norm.scale": scales}
    model = checkpoints.open(write_gguf(tmp_path / "model.gguf", tensors))
    assert list(model) == ["x.weight", "norm.scale"]
    assert_array_equal(model["x.weight"][:, 2:], (gguf.dequantize(*stored) * scales[:, None, None])[:, 2:])


def test_any_part_of_a_split_file(tmp_path):
    write_gguf(tmp_path / "model.gguf", {f"x{index}": VALUES + index for index in range(5)}, split_max_tensors=2)
    parts = sorted(tmp_path.iterdir())
    for path in (tmp_path, *parts):
        model = checkpoints.open(path)
        assert [float(np.asarray(weight[0, 0])) for weight in model.values()] == [0, 1, 2, 3, 4]
        assert model.config["general.architecture"] == "llama"
    parts[1].rename(tmp_path / "renamed.gguf")
    with pytest.raises(FileNotFoundError, match="00002-of-00003"):
        checkpoints.open(parts[0])
    with pytest.raises(ValueError, match=r"renamed\.gguf is one of 3 parts"):
        checkpoints.open(tmp_path / "renamed.gguf")


def text(string):
    return struct.pack("<Q", len(string)) + string


def header(*pieces, version=3, tensors=0, entries=1):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, entries) + b"".join(pieces)


def one_tensor(*extents, kind=0, offset=0):
    described = struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)
    return header(text(b"x"), described, bytes(64), tensors=1, entries=0)


def test_a_type_that_cannot_be_decoded_fails_only_when_it_is_read(tmp_path, monkeypatch):
    (path := tmp_path / "model.gguf").write_bytes(one_tensor(4, kind=999))
    with pytest.raises(ValueError, match=r"model\.gguf holds tensor 'x' of the GGUF type 999, which is unknown"):
        np.asarray(checkpoints.open(path)["x"])
    model = checkpoints.open(write_gguf(path, {"ours": noise(Type.IQ4_XS), "theirs": noise(Type.TQ1_0)}))
    monkeypatch.setitem(sys.modules, "gguf", None)
    arrays = {name: np.zeros(weight.shape) for name, weight in model.items()}
    with pytest.raises(ValueError, match="TQ1_0, which only the gguf package may decode"):
        model.load_into(arrays)
    assert not arrays["ours"].any()
    assert np.asarray(model["ours"]).any()


DAMAGE = {
    "version 1": header(version=1),
    "big-endian": header(version=3 << 24),
    "limit is 500,000": header(tensors=2**60),
    "over 4,000,000 values": header(text(b"k"), struct.pack("<IIQ", 9, 0, 2**40)),
    "nested over 8 deep": header(text(b"k"), struct.pack("<I", 9), struct.pack("<IQ", 9, 1) * 100),
    "header goes on to byte": header(struct.pack("<Q", 2**63)),
    "unknown type 13": header(text(b"k"), struct.pack("<I", 13)),
    "given twice": header(*[text(b"k") + struct.pack("<IB", 0, 1)] * 2, entries=2),
    "general.alignment": header(text(b"general.alignment"), struct.pack("<II", 4, 0)),
    "claims 9 axes": one_tensor(*[1] * 9),
    "too large": one_tensor(2**40, 2**40),
    "does not fill its blocks": one_tensor(33, kind=8),
    "bytes past its end": one_tensor(4, offset=2**62),
    "is not a multiple of 32": one_tensor(4, offset=4),
    "'x' ends [\\d,]+ bytes past": one_tensor(2**24, 2**24, kind=999),
    "'x' and 'y' overlap": header(
        *(text(name) + struct.pack("<IQIQ", 1, 16, 0, offset) for name, offset in ((b"x", 0), (b"y", 32))),
        bytes(256),
        tensors=2,
        entries=0,
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(tmp_path, message):
    (path := tmp_path / "model.gguf").write_bytes(DAMAGE[message])
    with pytest.raises(ValueError, match=rf"model\.gguf cannot be opened as GGUF: .*{message}"):
        checkpoints.open(path)


def test_a_header_past_the_limit_is_refused_unread(tmp_path):
    with open(path := tmp_path / "model.gguf", "wb") as file:
        file.write(header(struct.pack("<Q", 150_000_000)))
        file.truncate(200_000_000)
    with pytest.raises(ValueError, match="over 100,000,000 bytes"):
        checkpoints.open(path)


def test_fuzzed_files_are_read_or_refused_by_name(tmp_path):
    def describe(writer):
        writer.add_array("tokens", ["a", "bc"])
        writer.add_array("nested", [[1.5], [2.5]])
        writer.add_uint16("split.count", 1)

    tensors = {"a": VALUES[:1, :4], "b.weight": noise(Type.NVFP4, (1,), 64), "b.scale": VALUES[0, :1]}
    path = write_gguf(tmp_path / "model.gguf", tensors | {"c": noise(Type.Q8_0, (2,), 32)}, describe)
    whole, rng, read = path.read_bytes(), random.Random(0), 0
    numbers = [struct.pack("<Q", number) for number in (0, 1, 2, 9, 255, 2**31, 2**32 - 1, 2**62, 2**63, 2**64 - 1)]
    for _ in range(4000):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            place, new = (
                rng.randrange(len(whole) - 170),
                rng.choice([rng.randbytes(1), rng.choice(numbers)[: rng.choice([1, 4, 8])]]),
            )
            data[place : place + len(new)] = new
        path.write_bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)
        try:
            model = checkpoints.open(path)
            assert [np.asarray(weight).shape for weight in model.values()] == [
                weight.shape for weight in model.values()
            ]
            read += 1
        except ValueError as error:
            message = str(error)
        else:
            continue
        assert str(path) in message
    assert 200 < read < 3000


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.TQ2_0, Type.F16])
def test_any_type_is_multiplied_by_its_scale(tmp_path, kind):
    stored = noise(kind) if kind != Type.F16 else (np.ones((3, 4, 5), np.float16), kind)
    scales, values = np.float32([1, 0.3, 7]), gguf.dequantize(*stored)
    router = {"ffn_gate_inp.weight": VALUES, "ffn_gate_inp.scale": VALUES[0]}
    model = checkpoints.open(write_gguf(tmp_path / "a.gguf", {"x.weight": stored, "x.scale": scales} | router))
    assert list(model) == ["x.weight", *router]
    assert_array_equal(model["x.weight"][1:, ::2], (values * scales[:, None, None])[1:, ::2])
    with pytest.raises(ValueError, match=r"x\.scale has shape \(2,\)"):
        checkpoints.open(write_gguf(tmp_path / "b.gguf", {"x.weight": stored, "x.scale": scales[:2]}))


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.TQ2_0, Type.F32])
def test_the_original_shape_that_comfyui_records(tmp_path, kind):
    def opened(shape):
        key = "comfy.gguf.orig_shape.x"
        return checkpoints.open(
            write_gguf(tmp_path / "a.gguf", {"x": stored}, lambda writer: writer.add_array(key, shape))
        )

    stored = noise(kind, (9,), 256) if kind != Type.F32 else (np.arange(9 * 256, dtype="f4").reshape(9, 256), kind)
    values, weight = gguf.dequantize(*stored).reshape(16, 16, 3, 3), opened([16, 16, 3, 3])["x"]
    assert_array_equal(weight, values)
    assert_array_equal(weight[3:9:2, 5, :, 1:], values[3:9:2, 5, :, 1:])
    with pytest.raises(ValueError, match=r"orig_shape\.x is \[16, 16\]"):
        opened([16, 16])
