"""Batches from two running workers. One call is an epoch, in which each batch is read once, as torch tensors."""

import multiprocessing
import weakref
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

import interop
from benchmarks import cases
from benchmarks.cases import add

BATCHES, WORKERS, TASKS_AHEAD = 24, 2, 3


def make_batch(contender, size, small_leaves, tag):
    batch = {"x": np.full(size, tag, np.float32), **{f"leaf {i}": np.full(64, tag) for i in range(small_leaves)}}
    if contender == "torch":
        return {name: torch.from_numpy(leaf) for name, leaf in batch.items()}
    return interop.pack(batch) if contender == "interop" else batch


def read_batch(contender, batch):
    if contender == "interop":
        batch = interop.to(batch, "torch")
    elif contender == "NumPy":
        batch = {name: torch.from_numpy(leaf) for name, leaf in batch.items()}
    return batch["x"].numpy().min()


def from_a_loader(size, small_leaves):
    def epoch_of(contender):
        loader = torch.utils.data.DataLoader(
            range(BATCHES),
            batch_size=None,
            num_workers=WORKERS,
            persistent_workers=True,
            collate_fn=partial(make_batch, contender, min(size, cases.largest_extent), small_leaves),
            multiprocessing_context="fork",
        )
        return lambda: [read_batch(contender, batch) for batch in loader]

    return {contender: epoch_of(contender) for contender in ("interop", "NumPy", "torch")}


def from_a_pool(size):
    pool = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork"))

    def epoch(contender):
        waiting, seen = deque(), []
        for tag in range(BATCHES):
            waiting.append(pool.submit(make_batch, contender, min(size, cases.largest_extent), 0, tag))
            if len(waiting) > TASKS_AHEAD:
                seen.append(read_batch(contender, waiting.popleft().result()))
        return seen + [read_batch(contender, task.result()) for task in waiting]

    weakref.finalize(epoch, pool.shutdown)
    return {contender: partial(epoch, contender) for contender in ("interop", "NumPy")}


SECTION = "Between processes"
add(SECTION, "DataLoader, 24 x 10 MB", "NumPy torch", from_a_loader, 2_500_000, 0)
add(SECTION, "DataLoader, 24 x (10 MB + 100 leaves)", "NumPy torch", from_a_loader, 2_500_000, 100)
add(SECTION, "DataLoader, 24 x (16 KB + 3 leaves)", "NumPy torch", from_a_loader, 4000, 3)
add(SECTION, "process pool, 24 x 10 MB", "NumPy", from_a_pool, 2_500_000)
