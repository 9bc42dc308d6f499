"""Tests that `interop.to` rebuilds a container whole or refuses it, in time that is linear in its distinct parts."""

import collections
import configparser
import dataclasses
import enum
import types
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import pytest

import interop
from support import run_python

X = np.arange(3, dtype=np.float32)


def moved(container):
    result = interop.to(container, "torch")
    assert type(result) is type(container)
    return result


def is_new(leaf):
    import torch

    return isinstance(leaf, torch.Tensor) and leaf.data_ptr() == X.ctypes.data


class ItemsAreAttributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class ItemsAreMirrored(dict):
    def __init__(self, **items):
        for name, value in items.items():
            self[name] = value

    def __setitem__(self, name, value):
        super().__setitem__(name, value)
        object.__setattr__(self, name, value)


class ItemsAreLookedUp(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Frozen(ItemsAreMirrored):
    def __init__(self, **items):
        dict.update(self, items)
        vars(self).update(items)

    def __setitem__(self, name, value):
        raise TypeError("frozen")

    def __copy__(self):
        return self


@pytest.mark.parametrize("kind", [ItemsAreAttributes, ItemsAreMirrored, ItemsAreLookedUp, Frozen])
def test_items_and_attributes_agree(kind):
    original = kind(x=X, inner=[X], name="cat")
    result = moved(original)
    assert is_new(result["x"])
    assert result.x is result.inner[0] is result["x"]
    assert result.name == "cat"
    assert result.inner is result["inner"]
    assert original["x"] is original.x is original.inner[0] is X


def test_a_dict_that_is_its_own_attributes_stays_so():
    result = moved(ItemsAreAttributes(x=X))
    result["later"] = 1
    assert result.later == 1


def test_rebuilding_writes_nothing_into_the_original():
    class Logged(dict):
        def __init__(self):
            self.log = []

        def __setitem__(self, key, value):
            self.log.append(key)
            super().__setitem__(key, value)

    @dataclasses.dataclass
    class SharesItsState:
        x: Any

        def __getstate__(self):
            return self.__dict__

        def __setstate__(self, state):
            self.__dict__ = state

    logged, record = Logged(), SharesItsState(X)
    logged["x"] = X
    assert moved(logged).log == logged.log == ["x"]
    assert is_new(moved(record).x)
    assert record.x is X


def test_sequences_with_constructors_of_their_own():
    import torch

    class Spread(tuple):
        def __new__(cls, *items):
            return super().__new__(cls, items)

    class Tagged(list):
        def __init__(self, tag, items):
            super().__init__(items)
            self.tag, self.first = tag, items[0]

    spread = Spread(X, 1)
    spread.note = "kept"
    result = moved(spread)
    assert (is_new(result[0]), result[1:], result.note) == (True, (1,), "kept")
    result = moved(Tagged("train", [X]))
    assert (is_new(result[0]), is_new(result.first), result.tag) == (True, True, "train")
    result = moved(collections.deque([X, 1], maxlen=5))
    assert (is_new(result[0]), result[1], result.maxlen) == (True, 1, 5)
    assert is_new(moved(collections.UserList([X]))[0])
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2)])
    assert isinstance(interop.to(packed, "numpy").batch_sizes, np.ndarray)


def test_an_ordered_dict_keeps_its_order_and_its_attributes():
    original = collections.OrderedDict(a=X, b=1)
    original.move_to_end("a")
    original._metadata, original.a, original.me = {"version": 2}, [X], original
    result = moved(original)
    assert (list(result), is_new(result["a"]), is_new(result.a[0])) == (["b", "a"], True, True)
    assert (result._metadata, result.me is result, original.me is original) == ({"version": 2}, True, True)
    original.read = original.get
    assert is_new(moved(original).read("a"))


def test_a_default_factory_survives_another_constructor():
    class Lists(collections.defaultdict):
        def __init__(self):
            super().__init__(list)

    original = Lists()
    original["x"] = X
    result = moved(original)
    assert (is_new(result["x"]), result["absent"]) == (True, [])


class Store(MutableMapping):
    def __init__(self, batch_size, items):
        self.batch_size, self._items = batch_size, items

    def __getitem__(self, key):
        value = self._items[key]
        return Store(self.batch_size, value) if isinstance(value, dict) else value

    def __setitem__(self, key, value):
        self._items[key] = value

    def __delitem__(self, key):
        del self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


def test_a_mapping_keeps_its_attributes_and_gets_storage_of_its_own():
    original = Store(8, {"x": X, "inner": {"y": X}})
    result = moved(original)
    assert (result.batch_size, is_new(result["x"]), is_new(result["inner"]["y"])) == (8, True, True)
    result["more"] = 1
    assert (list(original), original["x"] is X, original["inner"]["y"] is X) == (["x", "inner"], True, True)
    assert is_new(moved(collections.ChainMap({"a": 1}, {"x": X})).maps[1]["x"])


def test_a_mapping_whose_storage_is_out_of_sight():
    class Shelf:
        def __init__(self):
            self.things = {"x": X}

        def __getitem__(self, key):
            return self.things[key]

        def __iter__(self):
            return iter(self.things)

    original = Store(8, Shelf())
    assert is_new(moved(original)["x"])
    assert original["x"] is X


def test_a_container_that_cannot_show_the_new_arrays_is_refused():
    class Computed(Mapping):
        def __init__(self, make):
            self.make = make

        def __getitem__(self, key):
            return self.make()

        def __iter__(self):
            return iter("x")

        def __len__(self):
            return 1

    with pytest.raises(TypeError, match=r"x\['a'\] is a Computed, which cannot be rebuilt"):
        interop.to({"a": Computed(X.copy)}, "torch")
    assert moved(Computed(object)).make is object


def test_records():
    @dataclasses.dataclass
    class Derived:
        x: Any

        def __post_init__(self):
            assert isinstance(self.x, np.ndarray)
            self.alias = self.x

    class Colour(tuple, enum.Enum):
        RED = (255, 0, 0)

    result = moved(types.SimpleNamespace(x=X, record=Derived(X), colour=Colour.RED, kind=Derived))
    assert all(map(is_new, (result.x, result.record.x, result.record.alias)))
    assert (result.colour is Colour.RED, result.kind is Derived) == (True, True)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"frozen": True, "slots": True}])
def test_dataclasses_of_every_make(options):
    record = dataclasses.make_dataclass("Record", ["x", ("step", int, 5)], **options)
    originals = [record(X, 1), record([X]), record(None)]
    first, second, without_arrays = moved(originals)
    assert (type(first), is_new(first.x), first.step) == (record, True, 1)
    assert (type(second), is_new(second.x[0]), second.step) == (record, True, 5)
    assert without_arrays is originals[2]
    assert originals[0].x is X


def test_a_record_with_other_state_comes_back_whole_among_plain_ones():
    @dataclasses.dataclass
    class Record:
        x: Any
        read: Any = None

        def get(self):
            return self.x

    class Pair(collections.namedtuple("Pair", "x y")):
        pass

    noted, swapped, bound, pair = Record(X), Record(X), Record(X), Pair(X, 1)
    noted.cached = pair.cached = X
    del swapped.read
    swapped.other = "kept"
    bound.read = bound.get
    plain, noted, swapped, bound, plain_pair, pair = moved([Record(X), noted, swapped, bound, Pair(X, 1), pair])
    assert all(map(is_new, (plain.x, noted.cached, swapped.x, bound.read(), plain_pair.x, pair.x, pair.cached)))
    assert (list(vars(swapped)), type(plain_pair), plain_pair.y) == (["x", "other"], Pair, 1)


@pytest.mark.parametrize(
    "make", [lambda: dataclasses.make_dataclass("Record", ["x"]), lambda: collections.namedtuple("Record", "x")]
)
def test_a_record_class_that_is_changed_is_examined_again(make):
    cls = make()
    record = cls(X)
    assert is_new(moved(record).x)
    cls.x = property(lambda self: X.copy(), lambda self, value: None)
    with pytest.raises(TypeError, match="cannot be rebuilt"):
        moved(record)


def test_an_error_names_its_leaf_inside_records():
    pair, record = collections.namedtuple("Pair", "a b"), dataclasses.make_dataclass("Record", ["ids"])
    with pytest.raises(OverflowError, match=r"^x\['k'\]\[1\]\.b\.ids holds"):
        interop.to({"k": [X, pair(X, record(np.array([300])))]}, "numpy", dtype={"int64": "int8"})


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_registered_class_is_a_container_from_then_on(framework):
    import jax
    import torch.utils._pytree

    class Layer:
        def __init__(self, weight, name):
            self.weight, self.name = weight, name

    layer = Layer(X, "dense")
    layer.note = "unregistered"
    assert interop.to([layer], "torch")[0] is layer
    flatten = lambda layer: ([layer.weight], layer.name)  # noqa: E731
    if framework == "jax":
        jax.tree_util.register_pytree_node(Layer, flatten, lambda name, children: Layer(*children, name))
    else:
        torch.utils._pytree.register_pytree_node(Layer, flatten, lambda children, name: Layer(*children, name))
    result = moved(layer)
    assert (is_new(result.weight), result.name, result.note, layer.weight is X) == (True, "dense", "unregistered", True)


def test_a_registered_class_that_converts_its_fields_still_gets_the_new_arrays():
    import jax

    @jax.tree_util.register_pytree_node_class
    class Coercing:
        def __init__(self, x):
            self.x = np.asarray(x)

        def tree_flatten(self):
            return [self.x], None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    assert is_new(moved(Coercing(X)).x)


@pytest.mark.parametrize("pair", [lambda x: [x, x], lambda x: types.SimpleNamespace(a=x, b=x)])
def test_a_container_that_is_met_twice_is_rebuilt_once(pair):
    nest = X
    for _ in range(40):
        nest = pair(nest)
    result = moved(nest)
    for _ in range(40):
        result, twin = result if isinstance(result, list) else vars(result).values()
        assert result is twin
    assert is_new(result)


def test_many_slices_that_start_at_one_address():
    row = np.zeros(100_000, np.uint8)
    results = interop.to([row[:length] for length in range(len(row))], "tensor")
    assert list(map(len, results)) == list(range(len(row)))


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: collections.UserDict(x=x)])
def test_the_depth_limit_is_200(wrap):
    nest = X
    for _ in range(200):
        nest = wrap(nest)
    moved(nest)
    with pytest.raises(ValueError, match="over 200"):
        moved(wrap(nest))


def test_a_very_deep_nest_is_refused_under_any_recursion_limit():
    printed = run_python("""
        import sys, interop
        sys.setrecursionlimit(10**7)
        nest = []
        for _ in range(100_000):
            nest = [nest]
        try:
            interop.to(nest, "numpy")
        except ValueError as error:
            print(error)
    """)
    assert "over 200" in printed


def test_a_record_that_holds_itself_is_refused():
    record = types.SimpleNamespace(children=[])
    record.children.append(record)
    with pytest.raises(ValueError, match=r"holds itself: x\.children\[0\] is x"):
        interop.to(record, "numpy")


def test_a_registered_record_is_not_initialised_again():
    import jax

    @dataclasses.dataclass
    class Scaled:
        x: Any

        def __post_init__(self):
            self.x /= 255

    jax.tree_util.register_dataclass(Scaled, ["x"], [])
    original = Scaled(np.full(2, 255, "f4"))
    assert moved(original).x.tolist() == interop.to(original, "numpy").x.tolist() == original.x.tolist() == [1, 1]


def test_state_that_a_registry_does_not_know_is_kept():
    import jax

    @jax.tree_util.register_pytree_node_class
    class Tagged:
        def __init__(self, x):
            self.x, self.tag, self.kind = x, None, type(x).__name__

        def tree_flatten(self):
            return [self.x], None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    original = Tagged(X)
    original.tag, original._id, original.mask = "train", 1, X[:]
    result = moved(original)
    assert (result.tag, result._id, result.kind, is_new(result.mask)) == ("train", 1, "Tensor", True)


def test_a_link_to_a_parent_leads_to_the_new_parent():
    class Tree(dict):
        pass

    root, branch = Tree(), Tree(x=X)
    root["branch"], root.me, branch.parent, branch.ancestors = branch, root, root, [root]
    result = moved(root)
    assert result.me is result["branch"].parent is result["branch"].ancestors[0] is result
    assert is_new(result["branch"]["x"])
    assert root.me is branch.parent is branch.ancestors[0] is root


def test_a_container_without_arrays_passes_unchanged():
    settings = configparser.ConfigParser()
    settings["train"] = {"rate": "1"}
    assert moved({"settings": settings, "x": X})["settings"] is settings


def test_methods_that_are_kept_as_attributes_read_the_new_arrays():
    original = Store(8, {"x": X})
    original.get, original.read = original._items.get, original.__getitem__
    result = moved(original)
    assert result.get("x") is result.read("x") is result["x"]
    assert original.read("x") is X


def test_having_a_close_does_not_make_a_mapping_a_file():
    class Session(collections.UserDict):
        def close(self):
            pass

    class Prices(Store):
        close = None

    assert is_new(moved(Session(x=X))["x"])
    assert is_new(moved(Prices(8, {"x": X}))["x"])


def test_wrappers_made_on_reading_are_read_a_fixed_number_of_times():
    readings = []

    class Counted(Store):
        def __getitem__(self, key):
            readings.append(key)
            value = self._items[key]
            return Counted(0, value) if isinstance(value, dict) else value

    items = {"x": X}
    for _ in range(99):
        items = {"x": items}
    result = moved(Counted(0, items))
    assert len(readings) <= 500
    for _ in range(100):
        result = result["x"]
    assert is_new(result)
