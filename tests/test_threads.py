"""Tests calls from many Python threads at once. These matter most in a free-threaded Python, which has no GIL."""

import sys
import sysconfig

import numpy as np
import pytest

import interop
from support import numpy_dtype, on_threads, run_python

DTYPES = ["float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "uint8"]
VALUES = np.arange(12.0).reshape(3, 4)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_importing_every_module_leaves_the_gil_off():
    code = """
        import importlib, pathlib, sys, interop, interop_cuda
        root = pathlib.Path(interop.__file__).parents[1]
        for path in root.glob("interop*/**/*.pyi"):
            importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
        print(sys._is_gil_enabled())
    """
    assert run_python(code) == "False\n"


def test_each_thread_gets_its_own_dtype_and_kind():
    def work(number):
        dtype = DTYPES[number]
        x, kind = (VALUES, np.ndarray) if number % 2 else (memoryview(VALUES), interop.Tensor)
        for _ in range(5000):
            result = interop.convert(x, dtype)
            assert (type(result), result.dtype) == (kind, numpy_dtype(dtype))
        assert result.tolist() == VALUES.tolist()

    on_threads(work)


def test_each_thread_gets_its_own_framework():
    import jax.numpy as jnp
    import torch

    arrays = [VALUES, torch.from_numpy(VALUES), jnp.asarray(VALUES), interop.view(VALUES)]

    def work(number):
        x = arrays[number % 4]
        for _ in range(300):
            result = interop.half.add(interop.convert(x, DTYPES[number // 4]), 1)
            assert type(result) is type(x)
            assert interop.to({"x": result}, "torch", dtype="float32")["x"].tolist() == (VALUES + 1).tolist()

    on_threads(work)


def test_no_thread_can_make_a_bare_tensor_while_others_make_views():
    tensor = interop.view(VALUES)

    def work(number):
        for _ in range(20_000):
            if number % 2:
                assert tensor[1:].shape == (2, 4)
            else:
                with pytest.raises(TypeError, match="cannot be made directly"):
                    interop.Tensor()

    on_threads(work, 4)


def test_threads_that_build_the_same_programs_and_tables_at_once():
    code = f"""
        import sys
        sys.path[:] = {sys.path!r}
        import numpy as np, interop
        from support import DTYPES, on_threads

        x, image = np.arange(20_000) % 2 + 1.0, np.arange(30_000).astype(np.uint8).reshape(100, 100, 3)

        def work(number):
            casts = [interop.convert(interop.convert(x, name), "complex64") for name in DTYPES[1:]]
            assert all((cast == x).all() for cast in casts)
            results = [interop.convert(image, resize=(side, 60)) for side in range(20, 60)]
            results += [interop.half.sin(x.astype("float16")), *interop.blocks.encode(x, "nvfp4")]
            return b"".join(result.tobytes() for result in results)

        print(set(on_threads(work)) == {{work(0)}})
    """
    assert run_python(code) == "True\n"


def test_recordings_begin_and_end_while_others_copy():
    def work(number):
        for _ in range(30_000):
            if number:
                assert interop.convert(VALUES, "float16").shape == VALUES.shape
            else:
                with interop.profiling.record():
                    pass

    on_threads(work, 3)


def test_long_chains_of_views_are_freed_on_many_threads():
    def work(number):
        memory = bytearray(8)
        for _ in range(20):
            x = interop.view(memory)
            for _ in range(200):
                x = interop.view(memoryview(interop.to_numpy(x)))
            del x
        return memory

    for memory in on_threads(work):
        memory.clear()  # a BufferError while any view is left
