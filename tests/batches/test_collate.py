"""Tests `collate` on the host, against torch's `default_collate`, Pillow and padding by hand."""

import dataclasses
import datetime
import itertools
import pickle
import types
from collections import OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from functools import partial

import jax
import numpy as np
import pyarrow
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import interop

Pair = namedtuple("Pair", "image label")
TEXT = {"pad": 0, "max_length": 3, "pad_multiple": 4, "mask": "mask"}
IDS = [[5, 6, 7, 8, 9], [], [3]]
PADDED = [[5, 6, 7, 0], [0, 0, 0, 0], [3, 0, 0, 0]]


@dataclasses.dataclass(frozen=True)
class Record:
    image: object
    label: object


@dataclasses.dataclass(slots=True)
class Slotted:
    image: object
    label: object


@jax.tree_util.register_pytree_node_class
class Registered:
    def __init__(self, image, label, unit="m"):
        self.image, self.label, self.unit = image, label, unit

    def tree_flatten(self):
        return (self.image, self.label), self.unit

    @classmethod
    def tree_unflatten(cls, unit, children):
        return cls(*children, unit)


def sample(index):
    rng = np.random.default_rng(index)
    return {
        "array": rng.random((2, 3), np.float32),
        "tensor": torch.tensor(rng.random(4)).bfloat16(),
        "numbers": (index, index / 2, index > 1, np.int16(index), np.float64(index), np.bool_(index)),
        "nested": [Pair(np.full(2, index, np.uint8), torch.tensor(index)), OrderedDict(name=f"sample {index}")],
        "words": ["a", str(index)],
        "bytes": bytes(index),
    }


def test_values_and_dtypes_are_those_of_default_collate():
    samples = [sample(index) for index in range(4)]
    ours, theirs = interop.collate(samples, "torch"), default_collate(samples)
    assert [list(words) for words in theirs.pop("words")] == ours.pop("words")
    assert (ours.pop("bytes"), ours["nested"].pop()) == (theirs.pop("bytes"), theirs["nested"].pop())
    assert (type(ours["numbers"]), type(ours["nested"][0])) == (tuple, Pair)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_mixed_dtypes_are_promoted_as_torch_does():
    names = ("bool", "uint8", "int8", "int64", "float16", "bfloat16", "float32", "float64", "complex64")
    for pair in itertools.permutations(names, 2):
        samples = [torch.ones(2, dtype=getattr(torch, name)) for name in pair]
        torch.testing.assert_close(interop.collate(samples, "torch"), default_collate(samples), msg=str(pair))
    with pytest.raises(ValueError, match=r"samples\[1\] has dtype uint64"):
        interop.collate([np.int64([1]), np.uint64([1])], "numpy")


@pytest.mark.parametrize(
    ("make", "read"),
    [
        *[(cls, lambda x: (x.image, x.label)) for cls in (Pair, Record, Slotted, Registered)],
        (lambda a, b: types.SimpleNamespace(image=a, label=b), lambda x: (x.image, x.label)),
        *[(lambda *items, cls=cls: cls(items), tuple) for cls in (tuple, list, deque, UserList)],
        *[
            (lambda a, b, cls=cls: cls({"image": a, "label": b}), lambda x: (x["image"], x["label"]))
            for cls in (OrderedDict, UserDict, types.MappingProxyType, partial(defaultdict, list))
        ],
    ],
)
def test_the_batch_is_the_samples_kind_of_container(make, read):
    samples = [make(np.full(2, index), index) for index in range(3)]
    batch = interop.collate(samples, "numpy")
    assert type(batch) is type(samples[0])
    assert [each.tolist() for each in read(batch)] == [[[0, 0], [1, 1], [2, 2]], [0, 1, 2]]
    assert (read(samples[0])[0].tolist(), read(samples[0])[1]) == ([0, 0], 0)


@pytest.mark.parametrize("cls", [dict, UserDict, OrderedDict])
def test_fields_that_are_one_object_in_the_first_sample_stay_apart(cls):
    batch = interop.collate([cls(a=0, b=0), cls(b=2, a=1)], "numpy")
    assert (batch["a"].tolist(), batch["b"].tolist()) == ([0, 1], [0, 2])


@pytest.mark.parametrize("cls", [dict, UserDict])
@pytest.mark.parametrize("side", ["left", "right"])
def test_tokens_are_padded_and_masked(cls, side):
    samples = [{"text": cls(ids=ids), "label": 1} for ids in IDS]
    batch = interop.collate(samples, "torch", fields={("text", "ids"): {**TEXT, "pad_side": side}})["text"]
    expected = PADDED if side == "right" else [[0, 5, 6, 7], [0, 0, 0, 0], [0, 0, 0, 3]]
    torch.testing.assert_close(dict(batch), {"ids": torch.tensor(expected), "mask": torch.tensor(expected) > 0})
    assert list(samples[0]["text"]) == ["ids"]


def test_a_mask_follows_the_first_axis_of_each_sample():
    samples = [{"frames": np.ones((length, 5))} for length in (3, 1)]
    batch = interop.collate(samples, "numpy", fields={"frames": {"pad": 0, "layout": "TC->CT", "mask": "real"}})
    assert (batch["frames"].shape, batch["real"].tolist()) == ((2, 5, 3), [[True] * 3, [True, False, False]])


def test_photos_are_those_of_pillow():
    rng, mean = np.random.default_rng(0), np.float32([120, 110, 100])
    photos = [Image.fromarray(rng.integers(0, 256, (20 + step, 31 - step, 3), np.uint8)) for step in range(4)]
    options = {"layout": "HWC->CHW", "resize": (8, 12), "subtract": mean, "scale": 1 / 64}
    resized = np.stack([photo.resize((12, 8), Image.Resampling.BILINEAR) for photo in photos])
    expected = ((resized - mean) / 64).transpose(0, 3, 1, 2)
    samples = [Pair(photo, 1) for photo in photos]
    for key in (0, "image"):
        batch = interop.collate(samples, "numpy", dtype="float32", fields={key: options})
        assert_array_equal(batch.image, expected, strict=True)
    with pytest.raises(TypeError, match=r"need a dtype.*samples\[0\].image"):
        interop.collate(samples, "numpy", fields={0: options})


def test_dtype_is_read_as_in_to_and_a_field_overrides_it():
    samples = [{"x": np.ones(2), "weight": 0.1, "id": 7}] * 2

    def dtypes(**options):
        return [str(each.dtype) for each in interop.collate(samples, "numpy", **options).values()]

    assert dtypes(dtype="float16", fields={"weight": {"dtype": "float32"}}) == ["float16", "float32", "int64"]
    assert dtypes(dtype={"int64": "int8"}) == ["float64", "float64", "int8"]
    with pytest.raises(ValueError, match="look quantised"):
        interop.collate([interop.convert(np.ones(2), "float8_e4m3fn")], "numpy", dtype="float16")


def test_jax_gets_32_bits():
    batch = interop.collate(
        [{"ids": ids, "weight": 0.1, "row": np.arange(2)} for ids in IDS], "jax", fields={"ids": TEXT}
    )
    assert all(isinstance(each, jax.Array) for each in batch.values())
    assert [str(each.dtype) for each in batch.values()] == ["int32", "float32", "int32", "bool"]
    with pytest.raises(TypeError, match=r"samples\[0\]\['x'\] is float64.*dtype="):
        interop.collate([{"x": np.ones(2)}], "jax")


@pytest.mark.parametrize("form", [int, np.int64, lambda n: [0, n], lambda n: np.int64([0, 0, n])[::2], np.uint64])
def test_an_integer_that_does_not_fit_names_its_sample(form):
    samples = [{"id": form(number)} for number in (1, 2**31 - 1, 98765432100)]
    assert interop.collate(samples[:2], "jax")["id"].max() == 2**31 - 1
    with pytest.raises(OverflowError, match=r"samples\[2\]\['id'\]") as caught:
        interop.collate(samples, "jax")
    assert "987" not in f"{caught.value} {caught.value.__context__}"


def test_other_objects_become_lists():
    objects = [datetime.date(2020, 1, 1), object(), np.str_("a"), np.array(["a", "b"]), np.datetime64("2020"), {1}]
    objects += [jax.random.key(0), pyarrow.scalar("a")]
    for each in objects:
        assert interop.collate([(each,), (each,)], "numpy")[0][1] is each


def test_a_torch_size_is_a_tuple():
    heights, widths = interop.collate([torch.Size([1, 2]), torch.Size([3, 4])], "numpy")
    assert (heights.tolist(), widths.tolist()) == ([1, 3], [2, 4])


def test_an_error_in_an_option_names_its_field():
    with pytest.raises(ValueError, match=r"(?s)int64 cannot hold.*fields\['ids'\]"):
        interop.collate([{"ids": [1]}], "numpy", fields={"ids": {"pad": 0.5}})


def as_polars(table):
    return pytest.importorskip("polars").from_arrow(table)


def as_pandas(table, **options):
    pytest.importorskip("pandas")
    return table.to_pandas(**options)


TABLES = [
    lambda table: table,
    lambda table: table.to_batches()[0],
    lambda table: pyarrow.concat_tables([table[:1], table[1:]]),
    pytest.param(as_polars, marks=pytest.mark.neighbours),
    pytest.param(as_pandas, marks=pytest.mark.neighbours),
    pytest.param(
        lambda table: as_pandas(table, types_mapper=pytest.importorskip("pandas").ArrowDtype),
        marks=pytest.mark.neighbours,
    ),
]


@pytest.mark.parametrize("make", TABLES)
def test_a_table_gives_each_column_in_its_own_dtype(make):
    arrays = {
        "id": np.int64([2**53 + 1, 2, 3]),
        "score": np.float32([0.5, np.inf, 2]),
        "flag": np.array([True, False, True]),
        "vector": np.ones((3, 2), np.float32),
    }
    columns = {name: interop.to(array, "arrow") for name, array in arrays.items()}
    columns["ids"] = pyarrow.array(IDS, pyarrow.list_(pyarrow.int32()))
    columns["name"] = pyarrow.array(["a", "b", "a"]).dictionary_encode()
    columns["words"] = pyarrow.array([["a"], [], ["b", "c"]])
    batch = interop.collate(make(pyarrow.table(columns)), "numpy", fields={"ids": TEXT})
    assert list(batch) == [*columns, "mask"]
    for name, expected in {**arrays, "ids": np.int32(PADDED), "mask": np.array(PADDED) > 0}.items():
        assert_array_equal(batch[name], expected, strict=True)
    assert (batch["name"], list(map(list, batch["words"]))) == (["a", "b", "a"], [["a"], [], ["b", "c"]])


@pytest.mark.parametrize("make", TABLES)
@pytest.mark.parametrize("column", [["a", None], [[1], None], [True, None]], ids=str)
def test_a_null_in_a_table_names_its_row_and_column(make, column):
    with pytest.raises((TypeError, ValueError), match=r"samples\['x'\]\[1\]"):
        interop.collate(make(pyarrow.table({"x": column})), "numpy")


@pytest.mark.parametrize("row", [0, 4, 6])
def test_a_row_that_does_not_fit_is_named(row):
    values = np.zeros((7, 2), np.int64)
    values[row:, 1] = 2**31
    table = pyarrow.table({"x": interop.to(values, "arrow")})
    assert not interop.collate(table, "jax", fields={"x": {"pad": 0, "max_length": 1}})["x"].any()
    with pytest.raises(OverflowError, match=rf"samples\['x'\]\[{row}\]"):
        interop.collate(table, "jax")


def test_a_lone_column_or_its_rows_are_samples():
    column = pyarrow.array([[1], [2]])
    assert interop.collate(column, "numpy").tolist() == interop.collate(list(column), "numpy").tolist() == [[1], [2]]
    assert interop.collate(pyarrow.array(["a"]), "numpy") == ["a"]


def test_struct_and_tensor_columns():
    cubes = np.arange(12).reshape(3, 2, 2)
    table = pyarrow.table({"text": [{"ids": ids} for ids in IDS], "cube": interop.to(cubes, "arrow")})
    batch = interop.collate(table, "numpy", fields={("text", "ids"): TEXT})
    assert (batch["text"]["ids"].tolist(), batch["cube"].tolist()) == (PADDED, cubes.tolist())
    with pytest.raises(ValueError, match="several columns called 'cube'"):
        interop.collate(table.rename_columns(["cube", "cube"]), "numpy")


def packed(samples, **options):
    return interop.pack(interop.collate(samples, "numpy", **options))


FOR_TORCH = partial(interop.collate, target="torch")


@pytest.mark.parametrize(
    ("function", "workers"), [(FOR_TORCH, 0), (packed, 0), pytest.param(FOR_TORCH, 1, marks=pytest.mark.slow)]
)
def test_it_is_a_data_loaders_collate_fn(function, workers):
    collate_fn = pickle.loads(pickle.dumps(partial(function, fields={"ids": TEXT})))
    options = {"num_workers": 1, "multiprocessing_context": "spawn"} if workers else {}
    loader = DataLoader([{"ids": ids} for ids in IDS * 2], batch_size=3, collate_fn=collate_fn, **options)
    assert [interop.to(batch, "torch")["ids"].tolist() for batch in loader] == [PADDED] * 2


@pytest.mark.neighbours
def test_a_tokenizers_output_is_padded_as_transformers_pads_it():
    tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
    lines = interop.collate.__doc__.split("\n")[:12]
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator(lines, special_tokens=["<unknown>", "<pad>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words._tokenizer, pad_token="<pad>")
    samples = [tokenizer(line) for line in lines]
    fields = {key: {"pad": int(key == "input_ids"), "pad_multiple": 8} for key in samples[0]}
    ours = interop.collate(samples, "torch", fields=fields)
    theirs = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)(samples)
    assert type(ours) is type(theirs)
    torch.testing.assert_close(dict(ours), dict(theirs))


GOOD = {"a": {"b": [4242, 1]}, "name": "secret"}
CYCLE = {}
CYCLE["a"] = CYCLE


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"a": {}, "name": "secret"}, ValueError, r"samples\[2\]\['a'\]\['b'\] is missing"),
        ({"a": {"c": 1}, "name": "secret"}, ValueError, r"samples\[2\]\['a'\]\['b'\] is missing"),
        ({**GOOD, "more": 4242}, ValueError, r"samples\[0\]\['more'\] is missing, but samples\[2\]"),
        (defaultdict(list, a=GOOD["a"], other=1), ValueError, r"samples\[2\]\['name'\] is missing"),
        ({**GOOD, "name": None}, ValueError, r"samples\[2\]\['name'\] is None"),
        ({**GOOD, "a": None}, ValueError, r"samples\[2\]\['a'\] is None"),
        ({**GOOD, "a": {"b": None}}, ValueError, r"samples\[2\]\['a'\]\['b'\] is None"),
        ({**GOOD, "a": {"b": [4242]}}, ValueError, r"samples\[2\]\['a'\]\['b'\] gives shape \(1,\).*pad="),
        ({**GOOD, "a": {"b": 4242}}, ValueError, r"samples\[2\]\['a'\]\['b'\] has rank 0.*pad="),
        ({**GOOD, "a": {"b": "secret"}}, TypeError, r"samples\[2\]\['a'\]\['b'\]"),
        ({**GOOD, "a": [4242]}, TypeError, r"samples\[2\]\['a'\] is a list"),
        (None, ValueError, r"samples\[2\] is None"),
    ],
)
def test_a_bad_sample_is_named_with_its_field_and_without_its_values(bad, error, message):
    with pytest.raises(error, match=message) as caught:
        interop.collate([GOOD, GOOD, bad], "numpy")
    assert "4242" not in str(caught.value)
    assert "secret" not in str(caught.value)
    with pytest.raises((TypeError, ValueError), match=r"samples\[[01]\]"):
        interop.collate([bad, GOOD], "numpy")


@pytest.mark.parametrize(
    ("samples", "fields", "error", "message"),
    [
        ([], None, ValueError, "empty"),
        (GOOD, None, TypeError, "sequence of samples"),
        (iter([GOOD]), None, TypeError, "sequence of samples"),
        ([Registered(1, 2), Registered(1, 2, "km")], None, ValueError, r"samples\[1\] has other static data"),
        ([CYCLE], None, ValueError, "holds itself"),
        ([GOOD], {"b": {}}, ValueError, r"matches nothing; the keys are \('a', 'b'\), 'name'"),
        ([GOOD], {"name": {"pad": 0}}, TypeError, "becomes a list"),
        ([GOOD], {("a", "b"): {"out": 0}}, TypeError, "option 'out'"),
        ([GOOD], {("a", "b"): {"mask": "m"}}, ValueError, "not padded"),
        ([GOOD], {("a", "b"): {"pad": 0, "mask": "b"}}, ValueError, "already"),
        ([GOOD], {("a", "b"): {"pad": 0, "mask": True}}, TypeError, "name of the new entry"),
        ([([1], 2)], {0: {"pad": 0, "mask": "m"}}, TypeError, "put it in a dict"),
    ],
)
def test_mistakes_in_the_call(samples, fields, error, message):
    with pytest.raises(error, match=message):
        interop.collate(samples, "numpy", fields=fields)


@pytest.mark.parametrize("form", [list, np.int64, torch.tensor])
def test_a_fields_integer_dtype_clamps_only_with_saturate(form):
    samples = [{"labels": form([5, 3])}, {"labels": form([-100, 3])}]
    for given in (samples, pyarrow.table({"labels": [[5, 3], [-100, 3]]})):
        with pytest.raises(OverflowError, match=r"\[1\].* holds a value that uint16 cannot"):
            interop.collate(given, "numpy", fields={"labels": {"dtype": "uint16"}})
        batch = interop.collate(given, "numpy", fields={"labels": {"dtype": "uint16", "saturate": True}})
        assert_array_equal(batch["labels"], np.uint16([[5, 3], [0, 3]]), strict=True)


EMPTY = [[], np.array([]), np.array([], object), torch.tensor([])]


@pytest.mark.parametrize("empty", EMPTY, ids=repr)
@pytest.mark.parametrize("full", [np.int64([2**24 + 1, 7]), np.float16([[1, 2, 3, 4]])], ids=["labels", "boxes"])
def test_an_empty_vector_takes_the_dtype_and_the_rank_of_the_others(empty, full):
    batch = interop.collate([{"x": empty}, {"x": full}, {"x": empty}], "numpy", fields={"x": {"pad": -1}})
    assert_array_equal(batch["x"], np.stack([np.full_like(full, -1), full, np.full_like(full, -1)]), strict=True)


@pytest.mark.parametrize(
    "samples", [*([{"boxes": empty}] * 2 for empty in EMPTY), pyarrow.table({"boxes": [[], []]})], ids=repr
)
@pytest.mark.parametrize("rows", [3, None])
def test_shape_gives_the_rank_of_a_field_that_is_empty_in_every_sample(samples, rows):
    boxes = {"dtype": "float32", "pad": -1, "shape": (rows, 4), "mask": "is_box"}
    batch = interop.collate(samples, "numpy", fields={"boxes": boxes})
    assert_array_equal(batch["boxes"], np.full((2, rows or 0, 4), -1, np.float32), strict=True)
    assert_array_equal(batch["is_box"], np.zeros((2, rows or 0), bool), strict=True)


def test_the_advice_for_ragged_lists_of_strings_works():
    with pytest.raises(ValueError, match=r"numpy\.array\(entries, object\)"):
        interop.collate([{"words": ["a", "b"]}, {"words": ["c"]}], "numpy")
    batch = interop.collate([{"words": np.array(words, object)} for words in ([], ["a", "b"], ["c"])], "numpy")
    assert [words.tolist() for words in batch["words"]] == [[], ["a", "b"], ["c"]]


def test_text_among_numbers_is_named():
    with pytest.raises(TypeError, match=r"samples\[1\]\['x'\] is a str"):
        interop.collate([{"x": 1}, {"x": "s"}], "numpy")


def test_a_wrapper_of_a_table_is_not_a_sequence_of_columns():
    class Wrapper(UserList):
        table = pyarrow.table({"a": [1, 2], "b": [3, 4]})

    assert interop.collate(Wrapper(Wrapper.table.columns), "numpy")["b"].tolist() == [3, 4]
