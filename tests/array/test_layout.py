"""Tests `Layout`, the string of axis labels, and the access to an array's axes by their labels."""

import itertools
import pickle

import numpy as np
import pytest

import interop
from interop import Layout


def test_is_an_immutable_value_equal_to_its_string():
    layout = Layout("NHWC")
    assert layout == "NHWC" == Layout(layout) == str(layout)
    assert layout != "nhwc"
    assert {"NHWC": 1}[layout] == 1
    assert pickle.loads(pickle.dumps(layout)) == layout
    assert [len(Layout(labels)) for labels in ("ABCD", "", "0123456789ABCDE")] == [4, 0, 15]
    with pytest.raises(AttributeError):
        layout.labels = "NCHW"


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [("0123456789ABCDEF", ValueError, "15"), ("HWH", ValueError, "repeats"), (3, TypeError, "int")],
)
def test_refuses_bad_labels(labels, error, message):
    with pytest.raises(error, match=message):
        Layout(labels)


def test_indexing_and_slicing():
    layout = Layout("ABCD")
    assert [layout[index] for index in (1, -1, -4)] == ["B", "D", "A"]
    assert [layout[1:3], layout[-5:-3], layout[-1:-2], layout[:2], layout[:9], layout[-1:]] == [
        "BC", "A", "", "AB", "ABCD", "D",
    ]  # fmt: skip
    assert isinstance(layout[1:], Layout)
    for index in (4, -5):
        with pytest.raises(IndexError):
            layout[index]


def test_searching():
    layout = Layout("ABCD")
    searches = [("C", 0), ("C", 2), ("C", 3), ("D", -2), ("C", -1), ("z", 0), ("A", -9), ("D", 4)]
    assert [layout.find(*search) for search in searches] == [2, 2, -1, 3, -1, -1, 0, -1]
    assert [layout.startswith(prefix) for prefix in ("ABC", "ACD", "ABCDE", "")] == [True, False, False, True]
    assert [layout.endswith(suffix) for suffix in (Layout("BCD"), "ZABCD", "")] == [True, False, True]
    assert Layout("").startswith("")


@pytest.mark.parametrize(
    ("question", "yes", "no"),
    [
        ("is_batch", "Nabc", "aNbc abcN"),
        ("is_image", "W NW aWbc", "N"),
        ("has_row_major_order", "W HW HWC CW H.WC", "WH WHC WCH HW.C"),
        ("is_channel_first", "CzWc NCzxW", "N.CzWc WC HCW NC"),
        ("is_channel_last", "WC NW.C HW", "CzxW NCzWc HCW NC"),
        (
            "is_planar",
            "W HW CW WC CHW HWC NW NHW NCW NWC NCHW NHWC NDHWC",
            "WH WHC CWH CxW HxWC CNW HNWC HWCN NCDHW NC",
        ),
    ],
)
def test_questions(question, yes, no):
    for labels in yes.split():
        assert getattr(Layout(labels), question) is True, labels
    for labels in [*no.split(), ""]:
        assert getattr(Layout(labels), question) is False, labels


def test_axes_by_meaning():
    assert [Layout(labels).depth_axis for labels in ("DabW", "aDWc", "aWD", "abcdefghijklmnW")] == [0, 1, 2, None]
    assert (Layout("WbC").channel_axis, Layout("aHbW").height_axis, Layout("aHbW").width_axis) == (2, 1, 3)
    assert Layout("HW").channel_axis is None


@pytest.mark.parametrize(
    ("labels", "shape", "strides", "by_labels", "by_strides"),
    [
        ("HWC", (4, 5, 3), (15, 3, 1), True, True),
        ("HWC", (4, 5, 3), (32, 3, 1), True, False),
        ("WHC", (5, 4, 3), (12, 3, 1), False, True),
        ("WHC", (5, 4, 3), (3, 15, 1), False, False),
    ],
)
def test_row_major_labels_are_not_row_major_memory(labels, shape, strides, by_labels, by_strides):
    tensor = interop.from_buffer(bytes(128), "uint8", shape, strides=strides, layout=labels)
    assert (tensor.layout.has_row_major_order, tensor.is_row_major) == (by_labels, by_strides)


def test_shapes_with_a_layout():
    def labelled(shape, labels):
        return interop.empty(shape, "uint8", layout=labels)

    assert [labelled((4, 2, 13, 4, 5), labels).num_samples for labels in ("NWxCF", "HNWCF", None)] == [4, 1, 1]
    assert [labelled((4, 2, 13), "HWC").extent(label) for label in "HWC"] == [4, 2, 13]
    assert labelled((4, 5, 3), "HWC").to_layout("NCHW").shape == (1, 3, 4, 5)
    assert labelled((), "").layout is None
    with pytest.raises(ValueError, match="rank 2"):
        labelled((4, 5), "HWC")


def test_strided_access_and_split():
    batch = interop.from_buffer(bytearray(256), "uint8", (2, 4, 5, 3), strides=(128, 32, 3, 1), layout="NHWC")
    assert (batch.num_samples, batch.stride("H"), batch[1][2].data_ptr - batch.data_ptr) == (2, 32, 192)
    described = [(item.data_ptr - batch.data_ptr, item.strides, item.layout) for item in interop.split(batch)]
    assert described == [(0, (32, 3, 1), "HWC"), (128, (32, 3, 1), "HWC")]
    packed = np.zeros((3, 2, 2, 3), np.float32)
    assert [item.ctypes.data - packed.ctypes.data for item in interop.split(packed)] == [0, 48, 96]


def test_more_layouts_than_are_cached_all_work():
    x = interop.empty((1, 2, 3), "uint8")
    for a, b, c in itertools.permutations("ABCDEFGHIJKL", 3):
        moved = x.with_layout(a + b + c).to_layout(c + a + b)
        assert (moved.layout, moved.shape) == (c + a + b, (3, 1, 2))
