"""Serve requests on a GPU, uploading one while the GPU answers another.

Two sets of buffers are used in turn, so the loop allocates no device memory after its first requests.
"""

import numpy as np

import interop
import interop_cuda

BATCH, SIDE = 4, 128
PREPROCESS = {"layout": "NHWC->NCHW", "channels": (2, 1, 0), "subtract": (124, 116, 104), "scale": 1 / 58}


class Slot:
    """The buffers for one request in flight, and the stream on which its steps run."""

    def __init__(self):
        self.stream = interop_cuda.Stream()
        self.inputs = interop_cuda.empty((BATCH, 3, SIDE, SIDE), "bfloat16", stream=self.stream)
        self.outputs = interop_cuda.empty((BATCH, 3), "float32", stream=self.stream)
        self.reply = interop_cuda.pinned_empty((BATCH, 3), "float32")
        self.done = None

    def submit(self, frames):
        """Queue the upload, the model and the download for one request, without waiting for them."""
        interop_cuda.to_cuda_buffer(frames, out=self.inputs, stream=self.stream, **PREPROCESS)
        # This call stands in for a model. A torch model would take torch.from_dlpack(self.inputs), and run inside
        # `with torch.cuda.stream(torch.cuda.ExternalStream(self.stream.handle))`.
        interop.convert(self.inputs[:, :, 0, 0], out=self.outputs)
        self.done = self.outputs.to_host(out=self.reply, wait=False)

    def collect(self):
        """Wait for the submitted request, and return a copy of its reply."""
        self.done.synchronize()
        self.done = None
        return interop.to_numpy(self.reply, copy=True)


def serve(requests):
    """Yield the reply to each request, in order."""
    slots = [Slot(), Slot()]
    for frames in requests:
        if slots[0].done:
            yield slots[0].collect()
        slots[0].submit(frames)
        slots.reverse()
    yield from (slot.collect() for slot in slots if slot.done)


def main():
    if not interop_cuda.is_available():
        print("No GPU here; `python -m interop` says what is missing.")
        return
    requests = np.random.default_rng(0).integers(0, 256, (8, BATCH, SIDE, SIDE, 3), np.uint8)
    for number, (frames, reply) in enumerate(zip(requests, serve(requests), strict=True)):
        assert (reply == interop.convert(frames, "bfloat16", **PREPROCESS)[:, :, 0, 0]).all()
        memory = interop_cuda.memory_info()
        print(f"reply {number} matches the CPU; {memory.in_use + memory.cached:,} bytes of device memory held")


if __name__ == "__main__":
    main()
