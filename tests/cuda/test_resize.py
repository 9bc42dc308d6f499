"""Tests that resizing on a GPU, or during an upload to one, gives the CPU's bytes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import interop
from cuda_sim.peers import Graph, PeerStream
from interop import Resize
from interop_cuda import empty, prefetch, to_cuda_buffer
from oracles.resize import DTYPES, STYLES, labels, nearest, photo, resized

TO_PLANES = {"layout": "HWC->CHW", "channels": (2, 0, 1), "subtract": (124, 116, 104), "scale": 1 / 58}
RESIZES = [Resize(20, crop=(1, 2, 18, 17), method="bicubic"), Resize((90, 70), letterbox=(114, 3, 250), match="opencv")]


@pytest.mark.parametrize("style", STYLES, ids=str)
def test_a_device_array(style):
    image = photo(50, 33, 3)
    on_device = to_cuda_buffer(image)
    for size in ((22, 22), (22, 10), (70, 41), (1, 1), (50, 2)):
        assert_array_equal(
            interop.convert(on_device, resize=Resize(size, **style)).to_host(), resized(image, size, **style)
        )


@pytest.mark.usefixtures("_any_schedule")
@pytest.mark.parametrize("resize", RESIZES, ids=repr)
def test_with_every_option_on_either_side_of_the_bus(resize):
    image = photo(50, 33, 3)
    expected = interop.convert(image[::-1], "float16", resize=resize, **TO_PLANES)
    for source in (image, to_cuda_buffer(image)):
        assert_array_equal(to_cuda_buffer(source[::-1], "float16", resize=resize, **TO_PLANES).to_host(), expected)
    (fetched,) = prefetch([image[::-1]], "float16", resize=resize, **TO_PLANES)
    assert_array_equal(fetched.to_host(), expected)


@pytest.mark.parametrize("resize", RESIZES, ids=repr)
def test_stack(resize):
    photos = [photo(50, 33, 3), photo(21, 64, 3)]
    batch = interop.stack([to_cuda_buffer(each) for each in photos], "float16", resize=resize, **TO_PLANES)
    assert_array_equal(batch.to_host(), interop.stack(photos, "float16", resize=resize, **TO_PLANES))


def test_a_large_batch_goes_in_pieces():
    batch = photo(3, 1300, 1300, 3)
    assert_array_equal(
        to_cuda_buffer(batch, resize=(1200, 1250)).to_host(), interop.convert(batch, resize=(1200, 1250))
    )


@pytest.mark.parametrize("channels", [1, 2, 4])
@pytest.mark.parametrize("size", [(3, 70), (70, 3)])
def test_other_numbers_of_channels(channels, size):
    """Each is a kernel of its own. `.ci/platforms` compiles them with NVRTC 13.0, which torch's wheels bring."""
    image = photo(40, 50, channels)
    assert_array_equal(
        interop.convert(to_cuda_buffer(image), resize=size).to_host(), interop.convert(image, resize=size)
    )


def test_many_picked_channels():
    image, options = photo(4, 5, 3), {"channels": (0, 2, 1) * 50, "resize": (3, 7)}
    assert_array_equal(interop.convert(to_cuda_buffer(image), **options).to_host(), interop.convert(image, **options))


@pytest.mark.usefixtures("_two_devices")
def test_from_another_device():
    image = photo(50, 33, 3)
    moved = to_cuda_buffer(to_cuda_buffer(image, device=1), device=0, resize=RESIZES[0])
    assert_array_equal(moved.to_host(), interop.convert(image, resize=RESIZES[0]))


@pytest.mark.parametrize(
    ("resize", "pixels"), [((30, 40), 30 * 40), ((200, 300), 120 * 160), (Resize((480, 640), crop=80), 22 * 22)]
)
def test_the_smaller_image_crosses_the_bus(sim, resize, pixels):
    image = photo(120, 160, 3)
    with sim.call_log() as calls:
        buffer = to_cuda_buffer(image, "float32", resize=resize)
    assert 3 * pixels in [call.nbytes for call in calls if "HtoD" in call.name]
    assert sum(call.nbytes for call in calls if "HtoD" in call.name) <= 3 * pixels + 16 * sum(buffer.shape)
    assert_array_equal(buffer.to_host(), interop.convert(image, "float32", resize=resize))


def test_a_graph_replays_a_resize_and_a_decoding():
    stream, first, second = PeerStream(), photo(40, 68, 3), photo(40, 68, 3, seed=1)
    image, out = to_cuda_buffer(first, stream=stream), empty((90, 70, 3), "uint8", stream=stream)
    values = empty((90, 420), "float32", stream=stream)

    def step():
        interop.convert(image, resize=RESIZES[1], out=out)
        interop.blocks.decode([out.reshape(90, -1)], "uint4", out=values)

    step()
    with Graph(stream) as graph:
        step()
    for width in range(30_000, 30_040):  # more tables than the host keeps
        interop.convert(first[:1, :9, 0], resize=(1, width))
    to_cuda_buffer(second, out=image)
    graph.replay()
    expected = interop.convert(second, resize=RESIZES[1])
    assert_array_equal(values.to_host(), np.stack([expected % 16, expected // 16], -1).reshape(90, -1))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_nearest_takes_any_dtype_on_either_side_of_the_bus(dtype):
    mask = labels((20, 40, 2), dtype)
    for side in (10, 70):  # an upload shrinks on the host, and enlarges on the device
        expected = np.ones((side, side, 2), dtype)
        expected[side // 4 :][: side // 2] = nearest(mask, (side // 2, side))
        resize = Resize(side, letterbox=1, method="nearest")
        for source in (mask, to_cuda_buffer(mask)):
            assert_array_equal(to_cuda_buffer(source, resize=resize).to_host(), expected)
        planes = to_cuda_buffer(mask, "complex64", layout="HWC->CHW", channels=(1, 0, 0), scale=2, resize=resize)
        assert_array_equal(planes.to_host(), 2 * expected.transpose(2, 0, 1)[[1, 0, 0]].astype(np.complex64))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "F"])
def test_an_upload_follows_pillows_mode(mode):
    image = Image.fromarray(photo(20, 30, 4)).convert(mode)
    for size in ((9, 11), (40, 50)):
        expected = image.resize(size[::-1], Image.Resampling.BILINEAR)
        assert_array_equal(to_cuda_buffer(image, resize=size).to_host(), expected)


def test_a_fixed_shape_padded_on_the_left():
    members = [labels((3, 2), "int64"), labels((1, 4), "int64")]
    options = {"pad": -1, "shape": (5, None), "pad_side": "left"}
    batch = interop.stack([to_cuda_buffer(member) for member in members], **options)
    assert_array_equal(batch.to_host(), interop.stack(members, **options))
