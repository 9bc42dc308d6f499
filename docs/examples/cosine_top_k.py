"""Cosine top-k over float16 embeddings in a memory-mapped Arrow file, with no float32 copy of them.

The embeddings are of real data: each is a 16 x 16 patch of a photograph that scikit-image ships, less its mean.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import skimage.data

import interop
from interop import half

SIDE, STEP, K = 16, 2, 5


def write_index(path):
    windows = np.lib.stride_tricks.sliding_window_view(skimage.data.camera(), (SIDE, SIDE))[::STEP, ::STEP]
    patches = interop.convert(windows, "float16").reshape(-1, SIDE * SIDE)
    half.subtract(patches, interop.convert(half.mean(patches, 1, keepdims=True), "float16"), out=patches)
    rows, columns = np.indices(windows.shape[:2]).reshape(2, -1) * STEP
    embeddings = pa.FixedSizeListArray.from_arrays(patches.ravel(), SIDE * SIDE)
    table = pa.table({"row": rows, "column": columns, "embedding": embeddings})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def top_k(embeddings, norms, query):
    """The rows most like `query`, best first, and their cosines. Scores stay float32, so close ones stay apart."""
    scores = interop.to_numpy(half.matmul(embeddings, query, dtype="float32")) / (norms * half.norm(query))
    best = np.argpartition(-scores, K)[:K]
    best = best[np.argsort(-scores[best])]
    return best, scores[best]


with tempfile.TemporaryDirectory() as folder:
    path = str(Path(folder, "patches.arrow"))
    write_index(path)
    table = pa.ipc.open_file(pa.memory_map(path)).read_all()
    embeddings = interop.view(table["embedding"])
    print(f"index: {embeddings}, {embeddings.nbytes / 1e6:.0f} MB, read in place")

    norms = np.maximum(interop.to_numpy(half.norm(embeddings, 1)), 1e-6)
    wanted = len(embeddings) // 3
    best, cosines = top_k(embeddings, norms, embeddings[wanted])
    assert best[0] == wanted
    for index, cosine in zip(best, cosines, strict=True):
        print(f"patch at row {table['row'][index]}, column {table['column'][index]}: cosine {cosine:.4f}")
