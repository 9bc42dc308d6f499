"""Tests Tensors on a real Dask cluster: a scheduler and two worker processes, which talk over TCP on loopback."""

import pytest

from support import run_python


@pytest.mark.slow
@pytest.mark.unsanitized
def test_bfloat16_tensors_on_a_distributed_cluster():
    run_python("""
        import os, ml_dtypes, numpy as np, interop
        from dask.sizeof import sizeof
        from distributed import Client, LocalCluster
        from distributed.protocol import serialize

        values = np.random.default_rng(0).standard_normal((300, 400), np.float32).astype(ml_dtypes.bfloat16)
        tensor = interop.view(values, layout="HW")
        assert sizeof(tensor) >= values.nbytes

        # The frames that Dask puts on the wire: a small pickle, then the Tensor's own memory.
        _, (pickled, elements) = serialize(tensor)
        assert len(pickled) < 200
        assert interop.view(elements).data_ptr == tensor.data_ptr

        def arrival(x):
            # A Tensor sent inside the pickle would own a bytearray of its own, and not a piece of Dask's frame.
            from interop._exchange.views import owner_of
            return os.getpid(), type(owner_of(x).obj).__name__

        # Even without a dashboard the scheduler serves its health check, by default on a fixed port.
        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            first, second = client.nthreads()
            sent = client.scatter(tensor, workers=[first])
            pid, holder = client.submit(arrival, sent, workers=[first]).result()
            assert pid != os.getpid() and holder not in ("bytes", "bytearray"), holder

            wide = client.submit(interop.convert, sent, "float32", layout="WH", scale=2, workers=[first])
            result = client.submit(interop.convert, wide, "bfloat16", workers=[second]).result()
        assert (type(result), result.dtype, result.layout) == (interop.Tensor, "bfloat16", "WH")
        assert np.array_equal(interop.to_numpy(result), values.T * 2)
    """)
