"""Tests `interop.safetensors` against the safetensors package."""

import io
import json
import os
import random
import tracemalloc

import numpy as np
import pytest

import interop
from interop.safetensors import load, metadata, save
from support import FIXTURES, needs_linux, needs_posix, run_python

DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "complex64"),
    *("float16", "bfloat16", "float32", "float64", "float4_e2m1fn_x2"),
    *(f"float8_{name}" for name in ("e4m3fn", "e5m2", "e8m0fnu", "e4m3fnuz", "e5m2fnuz")),
]
NOTES = {"format": "pt", "größe 重さ": 'a "quoted"\nline 😀', "number": "007"}


def samples():
    import torch

    pattern = torch.arange(48, dtype=torch.uint8).reshape(3, 16)
    tensors = {name: (pattern % 2 if name == "bool" else pattern.clone()).view(getattr(torch, name)) for name in DTYPES}
    return tensors | {"odd": pattern[0, :3].clone(), "rank 0": torch.tensor(1.5), "empty é": torch.ones(0, 3)}


def contents(tensors):
    views = {name: interop.view(tensor) for name, tensor in tensors.items()}
    return {name: (each.dtype, each.shape, bytes(interop.contiguous(each).as_bytes())) for name, each in views.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle.safetensors"


@pytest.mark.parametrize("shape", [(70_000, 3), (700, 300), (70, 2048), (9, 2049), (3, 70_000)])
def test_a_weights_columns_are_those_of_the_packages_slice(tmp_path, shape):
    import safetensors.numpy

    path = tmp_path / "x.safetensors"
    safetensors.numpy.save_file({"x": np.random.default_rng(0).random(shape, np.float32)}, path)
    weight, theirs = interop.checkpoints.open(path)["x"], safetensors.safe_open(path, "numpy").get_slice("x")
    for key in (np.s_[:, :1], np.s_[1:, 1:], np.s_[:, shape[1] // 2 :]):
        np.testing.assert_array_equal(interop.to_numpy(weight[key]), theirs[key], strict=True)
    out = np.zeros((shape[0], shape[1] + 1), np.float32)
    interop.convert(weight, out=out[:, 1:])
    np.testing.assert_array_equal(out, np.pad(theirs[:], ((0, 0), (1, 0))))


def test_their_file_is_read(path):
    import safetensors.torch

    safetensors.torch.save_file(samples(), path, NOTES)
    tensors = load(path)
    assert contents(tensors) == contents(samples())
    assert all(type(tensor) is interop.Tensor and not tensor.readonly for tensor in tensors.values())
    assert metadata(path) == NOTES


def test_they_read_our_file(path):
    import safetensors.torch

    save(path, samples(), metadata=NOTES)
    assert contents(safetensors.torch.load_file(path)) == contents(samples())
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == NOTES
    assert list(load(path)) == list(samples())
    assert all(tensor.data_ptr % tensor.dtype.itemsize == 0 for tensor in load(path, mmap=True).values())
    assert "größe 重さ".encode() in path.read_bytes()


def test_a_released_file_keeps_opening():
    stored = FIXTURES / "safetensors/every-dtype-0.1.safetensors"
    assert (contents(load(stored)), metadata(stored)) == (contents(samples()), NOTES)


def test_any_array_is_saved(path):
    import jax.numpy as jnp
    import torch

    x = np.arange(3 * 2**19, dtype=np.float32).reshape(3, -1)
    tied, waves = torch.from_numpy(x), torch.from_numpy(x * 1j)
    arrays = {
        "turned": x.T,
        "backwards": x[::-1, ::-3],
        "swapped": x.astype(">f4"),
        "jax": jnp.asarray(x[:, :9]),
        "tied": tied,
        "twin": tied,
    }
    save(path, arrays | {"lazy": waves.conj(), "broadcast": np.broadcast_to(x[0, 1], (4, 2))})
    for name, expected in (arrays | {"lazy": (x * 1j).conj(), "broadcast": np.ones((4, 2))}).items():
        np.testing.assert_array_equal(load(path)[name], expected)
    save(path, {})
    assert load(path) == metadata(path) == {}


@pytest.mark.unsanitized
def test_saving_and_mapping_take_little_memory(path):
    x = np.ones((4096, 2048), np.float32).T
    tracemalloc.start()
    save(path, {"x": x})
    assert load(path, mmap=True)["x"].shape == x.shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 << 20


@needs_posix
def test_a_file_can_be_saved_over_its_own_mapping(path):
    save(path, {"x": np.arange(5)})
    old = load(path, mmap=True)
    save(path, old | {"y": np.ones(2)})
    assert old["x"].tolist() == load(path)["x"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses")
def test_windows_says_why_a_mapped_file_stays(path):
    save(path, {"x": np.arange(5)})
    old = load(path, mmap=True)
    with pytest.raises(PermissionError, match="mapped by a live array"):
        save(path, {"y": np.ones(2)})
    assert (list(load(path)), list(path.parent.iterdir())) == (["x"], [path])
    del old
    save(path, {"y": np.ones(2)})
    assert list(load(path)) == ["y"]


@pytest.mark.parametrize(
    ("arrays", "notes", "error", "message"),
    [
        ({"x": np.ones(2, np.complex128)}, None, TypeError, r"arrays\['x'\] has dtype complex128"),
        ({"x": interop.empty(2, "int4")}, None, TypeError, "blocks.encode"),
        ({"x": "text"}, None, TypeError, r"arrays\['x'\]"),
        ({1: np.ones(2)}, None, TypeError, "must be a str"),
        ({"__metadata__": np.ones(2)}, None, ValueError, "reserves"),
        ({"\ud800": np.ones(2)}, None, ValueError, "surrogates"),
        ([np.ones(2)], None, TypeError, "must be a mapping"),
        ({}, {"step": 1}, TypeError, "from str to str"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, arrays, notes, error, message):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        save(path, arrays, metadata=notes)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def write_index(folder, homes):
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 24, "by": "me"}, "weight_map": homes}))
    return index


def test_shards_also_as_links_in_a_download_cache(tmp_path):
    import safetensors.torch
    import torch

    (snapshot := tmp_path / "snapshot").mkdir()
    safetensors.torch.save_file({"a": torch.ones(2), "c": torch.zeros(1)}, tmp_path / "blob")
    (os.symlink if os.name == "posix" else os.link)(tmp_path / "blob", snapshot / "1.safetensors")
    save(snapshot / "2.safetensors", {"b": np.arange(2)})
    index = write_index(snapshot, {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"})
    model = interop.to(load(index), "torch", dtype="bfloat16")
    assert [(name, x.dtype, x.tolist()) for name, x in model.items()] == [
        ("a", torch.bfloat16, [1, 1]),
        ("b", torch.int64, [0, 1]),
        ("c", torch.bfloat16, [0]),
    ]
    assert metadata(index) == {"total_size": "24", "by": "me"}
    with pytest.raises(ValueError, match=r"puts tensor 'a' in 2\.safetensors"):
        load(write_index(snapshot, {"a": "2.safetensors"}))
    with pytest.raises(FileNotFoundError, match=r"3\.safetensors"):
        load(write_index(snapshot, {"a": "3.safetensors"}))


@pytest.mark.parametrize("home", ["../x", "a/../../x", "..\\x", "C:x", "", ".", "a\0", "{folder}/x", 7])
def test_a_shard_must_be_in_the_folder(tmp_path, home):
    save(tmp_path / "x", {"a": np.ones(1)})
    (tmp_path / "model").mkdir()
    with pytest.raises(ValueError, match=r"outside its folder|weight_map"):
        load(write_index(tmp_path / "model", {"a": home if home == 7 else home.format(folder=tmp_path)}))


def file_of(header, nbytes=8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(nbytes)


def entry(start=0, end=8, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_headers_as_other_readers_leave_them(path):
    path.write_bytes(
        file_of(
            json.dumps({"__metadata__": None, "b": entry(1, 9), "a": entry(0, 1, [], "U8")}, indent=1).encode()
            + b"\n ",
            9,
        )
    )
    assert {name: x.tolist() for name, x in load(path).items()} == {"a": 0, "b": [0, 0]}


DAMAGE = {
    "only 3 bytes": b"abc",
    "claims a header of over": b"some other text",
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1",
    "HTML or XML page": b"\n<!doctype html><html>",
    "zip archive.*checkpoints.open": b"PK\x03\x04" + bytes(60),
    "GGUF file.*checkpoints.open": b"GGUF\x03" + bytes(60),
    "F4 tensor 'a' of shape .2, 3., and odd rows of F4 are not supported": file_of({"a": entry(0, 3, [2, 3], "F4")}, 3),
    "over 4,000,000 entries": file_of(b'{"a":[' + b"[]," * 2_100_000),
    "truncated: its header": file_of({"a": entry()})[:20],
    "4 bytes past its end": file_of({"a": entry()}, 4),
    "overlap": file_of({"a": entry(), "b": entry(4, 12)}, 12),
    "leave a gap": file_of({"a": entry(4, 12)}, 12),
    "needs 12 bytes": file_of({"a": entry(shape=[3])}),
    "unknown dtype": file_of({"a": entry(dtype="F24")}),
    "too large": file_of({"a": entry(0, 0, [0, 2**62, 2**62])}, 0),
    "whole bytes": file_of({"a": entry(0, 1, [3, 1], "F4")}, 1),
    "needs a dtype": file_of({"a": entry(shape=[-2, -1])}),
    "given twice": file_of(b'{"a":1,"a":2}'),
    "cannot be read": file_of(b"[" * 100_000),
    "utf-8": file_of(b'{"\xff":1}'),
    "must be an object": file_of([]),
    "text to text": file_of({"__metadata__": {"a": 1}}, 0),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(path, message):
    path.write_bytes(DAMAGE[message])
    for read in (load, metadata):
        with pytest.raises(ValueError, match=f"modèle.*{message}"):
            read(path)


def test_a_huge_header_is_refused_unread(path):
    path.write_bytes((100_000_001).to_bytes(8, "little"))
    os.truncate(path, 200_000_000)
    with pytest.raises(ValueError, match="over 100,000,000 bytes"):
        load(path)


def test_fuzzed_headers_are_judged_as_safetensors_judges_them(tmp_path):
    import safetensors.torch

    rng, accepted = random.Random(0), 0
    junk = [0, 1, 2, 4, 8, 16, -1, 2**63, 2**64, 1.5, True, None, "F32", "U8", "F4", [], [0], [2, 1], [8, 16], {}]
    for trial in range(1500):
        header = {"a": entry(shape=[2]), "b": entry(8, 16, [2, 4], "U8")}
        for _ in range(rng.randrange(3)):
            fields = header[rng.choice("ab")]
            key = rng.choice(list(fields))
            if isinstance(fields[key], list) and fields[key] and rng.random() < 0.7:
                fields[key] = [rng.choice(junk) if rng.random() < 0.5 else old for old in fields[key]]
            else:
                fields[key] = rng.choice(junk)
        data = bytearray(file_of(header, 16))
        if trial % 3 == 0:
            data[rng.randrange(len(data))] = rng.randrange(256)
        (path := tmp_path / f"{trial}.safetensors").write_bytes(data)
        try:
            theirs = {name: bytes(fields["data"]) for name, fields in safetensors.deserialize(bytes(data))}
        except safetensors.SafetensorError as error:
            if "not fully covered" in str(error):  # stray bytes at the end are let pass
                continue
            with pytest.raises(ValueError, match="damaged"):
                load(path)
        else:
            assert {name: bytes(x.as_bytes()) for name, x in load(path).items()} == theirs
            accepted += 1
    assert 200 < accepted < 1300


@pytest.mark.unsanitized
def test_an_arrow_column_in_chunks_is_joined_a_piece_at_a_time(path):
    import pyarrow as pa

    x = np.arange(2**22, dtype=np.float32).reshape(-1, 64)
    column = pa.chunked_array(
        [pa.FixedSizeListArray.from_arrays(part.ravel(), 64) for part in np.split(x, [7, 40_000])]
    )
    tracemalloc.start()
    save(path, {"x": column})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    np.testing.assert_array_equal(load(path)["x"], x)


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_shares_a_loaded_file_and_its_writes_stay_in_memory(tmp_path, mmap):
    import torch

    path = tmp_path / "model.safetensors"
    save(path, {"w": torch.ones(4096, dtype=torch.bfloat16)})
    before, stored = path.read_bytes(), load(path, mmap=mmap)
    model = interop.to(stored, "torch")
    assert model["w"].data_ptr() == stored["w"].data_ptr
    torch.as_tensor(stored["w"]).mul_(2)
    assert (model["w"] == 2).all()
    del stored, model
    assert path.read_bytes() == before
    assert set(load(path)["w"].tolist()) == {1}


@needs_linux
def test_a_file_larger_than_memory_is_mapped_and_no_descriptor_is_kept(tmp_path):
    path, nbytes = tmp_path / "sparse.safetensors", 8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    header = json.dumps({"w": {"dtype": "U8", "shape": [nbytes], "data_offsets": [0, nbytes]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + nbytes)
    descriptors = set(os.listdir("/proc/self/fd"))
    with pytest.raises(MemoryError, match=r"mmap=True.*checkpoints\.open"):
        load(path)
    weight = interop.to(load(path, mmap=True), "torch", copy=False)["w"]
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    path.unlink()
    assert weight[-2:].add_(7).tolist() == [7, 7]


def test_true_is_saved_as_one_whatever_its_byte(tmp_path):
    mask = np.full(64, 255, np.uint8).view(bool)
    save(tmp_path / "mask.safetensors", {"mask": mask})
    interop.npy.save(tmp_path / "mask.npy", mask)
    for name in ("mask.safetensors", "mask.npy"):
        assert (tmp_path / name).read_bytes()[-64:] == bytes([1]) * 64


def test_stray_bytes_after_the_last_tensor_are_ignored(path):
    path.write_bytes(file_of({"a": entry()}, 8 + 12))
    assert load(path)["a"].tolist() == [0, 0]


def test_brackets_in_text_do_not_count_towards_the_limit(path):
    notes = {"tags": '["a\\",' * 2_100_000}
    save(path, {}, metadata=notes)
    assert metadata(path) == notes


@pytest.mark.unsanitized
def test_a_header_of_junk_is_refused_without_being_parsed(path):
    path.write_bytes(file_of(b'{"a":[' + b"[]," * 7_000_000))
    tracemalloc.start()
    with pytest.raises(ValueError, match="entries"):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_bytes_and_file_objects():
    import safetensors.torch

    save(file := io.BytesIO(), {"a": np.arange(3)}, metadata={"k": "v"})
    contents = file.getvalue()
    assert safetensors.deserialize(contents)[0][0] == "a"
    for source in (contents, bytearray(contents), memoryview(contents)):
        assert (load(source)["a"].tolist(), metadata(source)) == ([0, 1, 2], {"k": "v"})
    assert load(io.BytesIO(contents))["a"].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="Git LFS"):
        load(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(TypeError, match="binary mode"):
        save(io.StringIO(), {})


def test_a_folder_whose_index_leaves_tensors_out(tmp_path):
    save(tmp_path / "1.safetensors", {"a": np.int8(1), "both": np.int8(1), "unlisted": np.int8(1)})
    save(tmp_path / "2.safetensors", {"both": np.int8(2)})
    index = tmp_path / "MODEL.SAFETENSORS.INDEX.JSON"
    index.write_text(json.dumps({"weight_map": {"a": "1.safetensors", "both": "2.safetensors"}}))
    for source in (tmp_path, index):
        assert {name: x.item() for name, x in load(source).items()} == {"a": 1, "both": 2, "unlisted": 1}
    save(tmp_path / "2.safetensors", {"both": np.int8(2), "unlisted": np.int8(2)})
    with pytest.raises(ValueError, match="does not list tensor 'unlisted', which both"):
        load(tmp_path)


@needs_linux
def test_more_shards_than_descriptors(tmp_path):
    homes = {f"x{index}": f"{index}.safetensors" for index in range(300)}
    for name, home in homes.items():
        (tmp_path / home).write_bytes(file_of({name: entry()}))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    printed = run_python(f"""
        import resource, interop
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for read in (interop.safetensors.load, interop.checkpoints.open):
            print(len(interop.to(read({str(tmp_path)!r}), "numpy")))
    """)
    assert printed == "300\n300\n"


def test_loaded_tensors_own_their_memory_so_the_file_may_be_written_over(path):
    values = {"x": np.arange(1 << 20, dtype=np.float32), "odd": np.uint8([1, 2, 3]), "last": np.uint8(7)}
    save(path, values)
    buffer = bytearray(path.read_bytes())
    from_file, from_buffer = load(path), load(buffer)
    with open(path, "wb") as file:
        save(file, from_file)
    again = load(path)
    path.write_bytes(b"")
    buffer[:] = bytes(len(buffer))
    for tensors in (from_file, from_buffer, again):
        for name, x in values.items():
            np.testing.assert_array_equal(tensors[name], x, strict=True)
            assert (tensors[name].data_ptr % 64, tensors[name].readonly) == (0, False)


def test_mmap_views_bytes_and_refuses_a_file_object(path):
    save(path, {"x": np.uint8([1, 2])})
    buffer = bytearray(path.read_bytes())
    assert interop.may_share_memory(load(buffer, mmap=True)["x"], buffer)
    with pytest.raises(ValueError, match="mmap=True needs a path or bytes"):
        load(io.BytesIO(buffer), mmap=True)
