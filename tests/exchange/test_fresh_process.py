"""Tests what needs a new interpreter: which modules get imported, exit, and cases where a fault would abort."""

import shutil
from pathlib import Path

import pytest

import interop
from exchange.handmade import FIND_ME
from support import run_python


@pytest.mark.unsanitized
def test_no_framework_is_imported_unasked():
    loaded = run_python("""
        import sys
        at_start = set(sys.modules)  # some releases of cuda-bindings import themselves from a .pth file
        import numpy, interop
        interop.to_numpy(interop.view(b"ab")), interop.convert(numpy.ones(2), "bfloat16", out=interop.empty(2, "bf16"))
        print(*set(sys.modules) - at_start)
    """).split()
    assert "interop" in loaded
    assert not {"torch", "jax", "cupy", "pyarrow", "PIL", "ml_dtypes", "interop_cuda", "cuda"} & set(loaded)


@pytest.mark.unsanitized
def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    shutil.copytree(
        Path(interop.__file__).parent,
        tmp_path / "interop",
        ignore=shutil.ignore_patterns("*.so", "*.pyd"),
        copy_function=shutil.copy,
    )
    message = run_python(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        sys.meta_path = [finder for finder in sys.meta_path if "editable" not in finder.__module__]
        try:
            import interop
        except ImportError as error:
            print(error)
    """)
    assert "not built" in message
    assert "pip install -e ." in message


@pytest.mark.slow
def test_what_kills_torch_elsewhere(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(bytes(range(16)))
    run_python(f"""
        {FIND_ME}
        import numpy as np, pytest, torch, interop
        from exchange.handmade import Producer

        image = np.arange(12, dtype="u1").reshape(2, 2, 3)[..., ::-1]
        assert interop.to_torch(image).tolist() == torch.from_dlpack(interop.view(image)).tolist() == image.tolist()

        mapped = np.memmap({str(path)!r}, mode="r")
        assert interop.to_torch(mapped).add_(1).tolist() == list(range(1, 17))

        for producer in Producer((2**32, 2**32)), Producer((2,), (2**62 - 1,)):
            with pytest.raises(OverflowError):
                interop.to_torch(producer)
            assert len(producer.deleted) == 1
        producer = Producer((), byte_offset=64)
        assert interop.to_torch(producer).item() == 16

        alive_at_exit = [interop.to_torch(np.ones(3)), interop.view(torch.ones(3))]
        alive_at_exit.append(alive_at_exit)
    """)
    assert path.read_bytes() == bytes(range(16))


@pytest.mark.slow
def test_sharded_jax_arrays_and_exit_with_jax_at_work():
    run_python(
        """
        import jax, numpy as np, pytest, interop
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        values = np.arange(8, dtype="f4").reshape(4, 2)
        for spec in PartitionSpec("rows"), PartitionSpec():
            x = jax.device_put(values, NamedSharding(Mesh(jax.devices(), ("rows",)), spec))
            with pytest.raises(BufferError, match="several devices"):
                interop.view(x)
            assert not interop.explain(x, "numpy").zero_copy
            assert interop.to_numpy(x).tolist() == interop.convert(x, "int8").tolist() == values.tolist()
            assert interop.to_jax(x) is x
        assert interop.view(jax.device_put(values, jax.devices()[1])).tolist() == values.tolist()

        # JAX's own threads drop these inputs, some of them while Python exits.
        square = jax.jit(lambda x: x @ x)
        results = [square(interop.to_jax(np.ones((200, 200), "f4"), copy=True)) for _ in range(30)]
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        JAX_PLATFORMS="cpu",
    )


def test_deleters_during_and_after_exit():
    run_python(f"""
        {FIND_ME}
        import ctypes, sys, threading, numpy as np, interop
        from exchange.handmade import consume

        def export():
            return consume(interop.view(np.ones(3)).__dlpack__(max_version=(1, 0)))

        def churn():
            while True:
                managed = export()
                managed.deleter(ctypes.addressof(managed))
                busy.set()

        busy = threading.Event()
        threading.Thread(target=churn, daemon=True).start()
        busy.wait()

        # The C runtime calls this one when the interpreter is gone.
        last = export()
        if sys.platform != "win32":
            ctypes.CDLL(None)["__cxa_atexit"](last.deleter, ctypes.c_void_p(ctypes.addressof(last)), None)
        never_consumed = interop.view(np.ones(3)).__dlpack__()
    """)


def test_a_long_chain_of_owners_is_freed_on_a_small_stack():
    run_python("""
        import threading, weakref, numpy as np, interop

        threading.stack_size(512 * 1024)
        for trip in np.from_dlpack, interop.to_numpy, interop.Tensor.__dlpack__:
            held = [np.arange(3)]
            first = weakref.ref(held[0])
            for _ in range(30_000):
                held.append(trip(interop.view(held.pop())))
            thread = threading.Thread(target=held.clear)
            thread.start()
            thread.join()
            assert first() is None
    """)


@pytest.mark.slow
def test_a_torch_without_the_exchange_table():
    run_python("""
        import ml_dtypes, numpy as np, pytest, torch, interop
        torch.Tensor.__dlpack_c_exchange_api__ = None

        t = torch.arange(6.0).bfloat16().reshape(2, 3).T
        a = interop.to_numpy(t)
        assert (a.dtype, a.ctypes.data, a.tolist()) == (ml_dtypes.bfloat16, t.data_ptr(), t.tolist())
        assert interop.to_torch(a).data_ptr() == t.data_ptr() and interop.to_torch(a[::-1]).equal(t.flip(0))
        assert interop.to_numpy(torch.tensor([1 + 2j]).conj().imag).tolist() == [-2]
        with pytest.raises(BufferError, match="detach"):
            interop.view(torch.ones(1, requires_grad=True))
    """)
