"""Tests on which device each framework's arrays end up, with two GPUs and each framework's own setting for that."""

import contextlib

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from cuda_sim.peers import call, context_of
from interop_cuda import Stream, empty, prefetch, to_cuda_buffer

pytestmark = pytest.mark.usefixtures("_two_devices")
VALUES = np.arange(48, dtype=np.float32).reshape(6, 8)
FP8 = VALUES.astype(ml_dtypes.float8_e4m3fn)
CHOOSERS = {
    "torch": lambda torch, index: torch.cuda.device(index),
    "cupy": lambda cupy, index: cupy.cuda.Device(index),
    "jax": lambda jax, index: jax.default_device(jax.devices()[index]),
    "tensorflow": lambda tensorflow, index: tensorflow.device(f"GPU:{index}"),
}
TARGETS = [*CHOOSERS, "onnxruntime"]
UPLOADS = {
    "to": lambda name: interop.to(VALUES, name, device="cuda"),
    "convert": lambda name: interop.convert(VALUES.astype(np.uint8), "float32", to=name, device="cuda"),
    "a nest": lambda name: interop.to([VALUES, VALUES + 1], name, device="cuda")[0],
    "a packed batch": lambda name: interop.to(interop.pack([VALUES, VALUES + 1]), name, device="cuda")[0],
    "prefetch": lambda name: next(prefetch([VALUES], to=name)),
    "prefetch of a nest": lambda name: next(prefetch([{"x": VALUES}], to=name))["x"],
}
each_upload = pytest.mark.parametrize("upload", UPLOADS.values(), ids=UPLOADS)


def assert_on(x, device, values=VALUES):
    assert interop.view(x).device == device
    assert_array_equal(interop.to_numpy(x), values)


def current_context():
    return int(call("cuCtxGetCurrent"))


@each_upload
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("name", CHOOSERS)
def test_cuda_is_the_gpu_that_the_framework_has_been_set_to(with_gpu, name, index, upload):
    with CHOOSERS[name](with_gpu(name), index):
        if name in ("jax", "tensorflow"):  # for the other two, the thread's context is their setting
            call("cuCtxSetCurrent", context_of(1 - index))
        assert_on(upload(name), f"cuda:{index}")


@each_upload
@pytest.mark.parametrize("name", ["jax", "tensorflow", "onnxruntime"])
def test_cuda_is_the_first_gpu_by_default_whichever_was_used_last(with_gpu, name, upload):
    with_gpu(name)
    call("cuCtxSetCurrent", context_of(1))
    assert_on(upload(name), "cuda:0")


@pytest.mark.usefixtures("torch")
def test_torch_is_asked_although_it_restores_its_device_lazily(run_script):
    printed = run_script("""
        import numpy as np, torch, interop, interop_cuda
        x = np.ones(3, np.float32)
        interop.to(x, "torch", device="cuda:1")
        print(interop_cuda.Stream())
        torch.ones(1, device="cuda:1")
        print(interop.to(x, "torch", device="cuda").device, next(interop_cuda.prefetch([x], to="torch")).device)
    """)
    assert printed.endswith("on cuda:0>\ncuda:0 cuda:0\n")


USES = {
    "to": lambda x, name: interop.to(VALUES, name, device="cuda:1"),
    "prefetch": lambda x, name: next(prefetch([VALUES], to=name, device=1)),
    "sharing": lambda x, name: interop.to(to_cuda_buffer(VALUES, device=1), name, copy=False),
    "convert": lambda x, name: interop.convert(x),
    "stack": lambda x, name: interop.stack([x]),
    "to_like": lambda x, name: interop.to_like(VALUES, x),
    "a view": lambda x, name: interop.view(x),
    "a copy": lambda x, name: interop.to(x, name, copy=True),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("name", TARGETS)
def test_work_on_the_second_gpu_stays_there_and_leaves_the_first_current(with_gpu, name, use):
    with_gpu(name)
    x = interop.to(VALUES, name, device="cuda:1")
    call("cuCtxSetCurrent", context_of(0))
    result = use(x, name)
    assert current_context() == int(context_of(0))
    assert interop.view(result).device == "cuda:1"
    assert_array_equal(interop.to_numpy(result).reshape(VALUES.shape), VALUES)
    assert current_context() == int(context_of(0))


@pytest.mark.parametrize("name", TARGETS)
def test_a_streams_gpu_comes_before_the_frameworks(with_gpu, name):
    with_gpu(name)
    assert_on(next(prefetch([VALUES], to=name, stream=Stream(1))), "cuda:1")


@pytest.mark.parametrize("device", [None, "cuda", "cuda:1"])
@pytest.mark.parametrize("name", TARGETS)
def test_a_nest_of_leaves_on_the_host_and_on_both_gpus(with_gpu, name, device):
    with_gpu(name)
    nest = [VALUES, to_cuda_buffer(VALUES, device=0), interop.to(VALUES, name, device="cuda:1")]
    unmoved = ["cuda:0" if name == "cupy" else "cpu", "cuda:0", "cuda:1"]
    places = {None: unmoved, "cuda": ["cuda:0"] * 3, "cuda:1": ["cuda:1"] * 3}[device]
    for leaf, place in zip(interop.to(nest, name, device=device, dtype="float16"), places, strict=True):
        assert_on(leaf, place)


@pytest.mark.parametrize("place", ["cpu", "cuda:0", "cuda:1"])
@pytest.mark.parametrize("name", CHOOSERS)
def test_to_like_follows_the_other_arrays_device(with_gpu, name, place):
    with_gpu(name)
    other = interop.to(VALUES[0], "numpy" if (name, place) == ("cupy", "cpu") else name, device=place)
    nest = [VALUES, to_cuda_buffer(VALUES), *(interop.to(VALUES, name, device=f"cuda:{index}") for index in (0, 1))]
    for leaf in interop.to_like(nest, other):
        assert type(leaf) is type(other)
        assert_on(leaf, place)
    assert interop.to_like(other, other) is other


def cuda_core_device(index):
    return pytest.importorskip("cuda.core").Device(index)


DEVICE_OBJECTS = {
    "torch": lambda with_gpu: with_gpu("torch").device("cuda", 1),
    "cupy": lambda with_gpu: with_gpu("cupy").cuda.Device(1),
    "jax": lambda with_gpu: with_gpu("jax").devices()[1],
    "numba": lambda with_gpu: with_gpu("numba.cuda").gpus[1],
    "cuda.core": lambda with_gpu: cuda_core_device(1),
}


@pytest.mark.parametrize("make", DEVICE_OBJECTS.values(), ids=DEVICE_OBJECTS)
def test_each_frameworks_device_object_is_taken(with_gpu, make):
    device = make(with_gpu)
    assert empty(1, "uint8", device=device).device == "cuda:1"
    assert_on(interop.to(VALUES, "tensor", device=device), "cuda:1")


@pytest.mark.parametrize("scope", ["CPU:0", "GPU:0", None])
def test_tensorflow_keeps_variables_fp8_and_int32_on_their_gpu(tensorflow, scope):
    with tensorflow.device("GPU:1"):
        variable, integers = tensorflow.Variable(VALUES), tensorflow.identity(VALUES.astype(np.int32))
    with tensorflow.device(scope) if scope else contextlib.nullcontext():
        fp8 = interop.to(FP8, "tensorflow", device="cuda:1")
        results = [fp8, interop.convert(variable, "float8_e4m3fn"), interop.to(variable, "tensorflow", dtype=FP8.dtype)]
        results += [interop.convert(x, "float8_e4m3fn") for x in (fp8, integers)]
        results += [interop.to_like(FP8, x) for x in (variable, fp8, integers)]
        results += [interop.convert(x, "float16") for x in (variable, fp8, integers)]
        assert [x.backing_device[-5:] for x in results] == ["GPU:1"] * len(results)
        assert interop.to(fp8, "tensorflow", device="cpu").backing_device.endswith("CPU:0")
    for result in results:
        assert_array_equal(result.numpy().astype(FP8.dtype), FP8)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("tensorflow", "m.config.set_visible_devices(m.config.list_physical_devices('GPU')[1], 'GPU')"),
        ("jax", "m.config.update('jax_cuda_visible_devices', '1')"),
    ],
)
def test_a_framework_that_has_been_given_only_the_second_gpu(with_gpu, run_script, name, setting):
    with_gpu(name)
    printed = run_script(f"""
        import numpy as np, interop, interop_cuda, {name} as m
        {setting}
        x = interop.to(np.float32([1, 2]), {name!r}, device="cuda")
        shared = interop.to(interop_cuda.to_cuda_buffer(x), {name!r}, copy=False)
        print(interop.view(x).device, np.asarray(interop.convert(shared, scale=2)))
    """)
    assert printed == "cuda:1 [2. 4.]\n"


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_convert_moves_a_frameworks_array_between_any_two_devices(with_gpu, name):
    with_gpu(name)
    x = interop.to(VALUES, name, device="cpu")
    for step, device in enumerate(["cuda:1", "cuda:0", "cuda:0", "cpu", "cpu"], 1):
        kind, x = type(x), interop.convert(x, scale=2, device=device)
        assert type(x) is kind
        assert_on(x, device, VALUES * 2**step)


def test_convert_commits_jax_only_to_a_gpu_that_is_named(jax):
    assert interop.convert(VALUES, to="jax", device="cuda:0").committed
    assert not interop.convert(VALUES, to="jax", device="cuda").committed


def test_convert_of_a_cupy_array_to_the_host_gives_a_tensor(cupy):
    result = interop.convert(interop.to_cupy(VALUES), scale=2, device="cpu")
    assert type(result) is interop.Tensor
    assert_on(result, "cpu", VALUES * 2)
