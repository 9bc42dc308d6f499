"""What needs an interpreter of its own: imports, one core, several devices, and Inductor's cache on disk."""

import pytest

from support import needs_linux, run_python

pytest.importorskip("jax")

pytestmark = pytest.mark.unsanitized


def test_a_bridge_imports_no_framework_unasked():
    loaded = run_python("""
        import sys, numpy, interop
        interop.bridge(numpy.sin, "numpy")(interop.view(numpy.ones(1)))
        print(*sys.modules)
    """).split()
    assert not {"torch", "jax"} & set(loaded)


@pytest.mark.slow
def test_what_is_made_before_torch_is_imported_compiles_on_its_first_call():
    pytest.importorskip("torch", minversion="2.13")
    run_python("""
        import numpy, interop
        from interop import to_torch
        sine = interop.bridge(numpy.sin, "numpy", result=lambda x: x)

        import torch
        work = torch.compile(lambda x: sine(to_torch(interop.to(x, "torch"))), fullgraph=True, backend="eager")
        assert work(torch.zeros(1)).item() == 0
    """)


@pytest.mark.slow
def test_inductors_cache_does_not_give_one_program_anothers_code(tmp_path):
    pytest.importorskip("torch", minversion="2.13")
    for dtype in ("float32", "int32"):
        printed = run_python(
            f"""
            import torch, interop
            spec = interop.TensorSpec(2, "{dtype}")
            cast = interop.bridge(lambda x: x.astype("{dtype}"), "numpy", result=lambda x: spec)
            print(torch.compile(lambda x: cast(x).view(2, 1), fullgraph=True)(torch.ones(2)).dtype)
            """,
            timeout=600,
            TORCHINDUCTOR_CACHE_DIR=str(tmp_path),
        )
        assert printed.split() == [f"torch.{dtype}"]


@pytest.mark.slow
@needs_linux
def test_nothing_deadlocks_on_one_core():
    run_python("""
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import jax, jax.numpy as jnp, numpy as np, torch, interop

        # Large arguments of computations that are still queued.
        in_torch = interop.bridge(lambda x: (2 * x).sum(), "torch")
        in_numpy = interop.bridge(np.sum, "numpy", result=lambda x: interop.TensorSpec((), x.dtype))
        grow = jax.jit(lambda x: x + 1)
        step = jax.jit(lambda x: jax.grad(in_torch)(x + 1) + 0 * in_numpy(x + 1))
        x = jnp.zeros((1500, 1500))
        for _ in range(3):
            queued = step(grow(x))
            assert in_torch(queued) == 4 * x.size  # waits for a callback that needs the same lock

        # A torch function that waits for another, on a thread of XLA's.
        inner = interop.bridge(jax.jit(lambda x: in_torch(jnp.tanh(x) * 0 + x)), "jax")
        outer = interop.bridge(lambda x: 3 * inner(x), "torch")
        assert (jax.grad(outer)(x) == 6).all()
    """)


@pytest.mark.slow
@needs_linux
def test_ctrl_c_never_leaves_a_turn_taken():
    run_python("""
        import random, signal, threading, numpy as np, interop

        function, x, is_armed = interop.bridge(lambda x: x, "torch"), np.ones(1), False
        function(x)

        def interrupt(*_):
            if is_armed:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        random.seed(0)
        for _ in range(5000):
            try:
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
                for _ in range(20):
                    function(x)
                is_armed = False
            except KeyboardInterrupt:
                is_armed = False
        other = threading.Thread(target=function, args=[x], daemon=True)
        other.start()
        other.join(20)
        assert not other.is_alive()
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("jax.jit = lambda fn, **_: lambda *arguments: fn(*arguments)", "no type of its own"),
        ("type(jnp.ones(1)).unsafe_buffer_pointer = lambda _: 0", "share memory"),
        ("jax.typeof = lambda x: None", "axes of a shard_map"),
    ],
)
def test_a_jax_that_breaks_an_assumption_is_refused(change, message):
    if "typeof" in change:
        pytest.importorskip("jax", minversion="0.6")
    assert message in run_python(f"""
        import jax, jax.numpy as jnp, numpy as np, interop
        {change}
        try:
            jax.jit(interop.bridge(np.sin, "numpy", result=lambda x: x))(1.0)
            interop.bridge(jax.jit(lambda x: x), "jax")(np.ones(1, "f4"))
        except RuntimeError as error:
            print(error)
    """)


@pytest.mark.slow
def test_several_devices():
    run_python(
        """
        import jax, jax.numpy as jnp, numpy as np, torch, interop
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

        shapes = set()
        scale = interop.bridge(lambda x, w: shapes.add(tuple(x.shape)) or x * x * w, "torch")
        mesh, values, w = Mesh(np.array(jax.devices()), ["rows"]), np.arange(4, dtype="f4"), np.float32(3)

        for placement in (jax.devices()[1], NamedSharding(mesh, P("rows"))):
            x = jax.device_put(values, placement)
            assert scale(x, w).sharding == jax.grad(lambda x: scale(x, w).sum())(x).sharding == x.sharding
            assert jax.jit(scale)(x, w).tolist() == [0, 3, 12, 27]
        assert shapes == {(4,)}

        if hasattr(jax, "shard_map"):
            def loss(x, w):
                return jax.lax.psum((scale(x, w) * x).sum(), "rows")

            total = jax.shard_map(loss, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P())
            by_x, by_w = jax.jit(jax.grad(total, (0, 1)))(x, w)
            assert (by_x.tolist(), by_w.item(), shapes) == ([0, 9, 36, 81], 36, {(4,), (2,)})
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        JAX_PLATFORMS="cpu",
    )
