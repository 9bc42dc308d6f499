"""Find the nearest float16 embeddings in a memory-mapped Arrow file, without making a float32 copy of them.

Each embedding is a 16 x 16 patch of a photograph that ships with scikit-image, minus the patch's mean. Embeddings are
compared by cosine similarity.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import skimage.data

import interop
from interop import half

SIDE = 16  # the height and width of a patch
STEP = 2  # the distance between neighbouring patches, in pixels
K = 5  # the number of matches to find


def write_index(path):
    """Write an Arrow file with the row, the column and the embedding of every patch."""
    windows = np.lib.stride_tricks.sliding_window_view(skimage.data.camera(), (SIDE, SIDE))[::STEP, ::STEP]
    patches = interop.convert(windows, "float16").reshape(-1, SIDE * SIDE)
    half.subtract(patches, interop.convert(half.mean(patches, 1, keepdims=True), "float16"), out=patches)
    rows, columns = np.indices(windows.shape[:2]).reshape(2, -1) * STEP
    embeddings = pa.FixedSizeListArray.from_arrays(patches.ravel(), SIDE * SIDE)
    table = pa.table({"row": rows, "column": columns, "embedding": embeddings})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def top_k(embeddings, norms, query):
    """Return the indices of the K rows that are most similar to `query`, best first, and their cosines."""
    # The scores stay in float32, because rounding them to float16 would turn close scores into ties.
    scores = interop.to_numpy(half.matmul(embeddings, query, dtype="float32")) / (norms * half.norm(query))
    cosines, best = half.top_k(scores, K)
    return best, cosines


with tempfile.TemporaryDirectory() as folder:
    path = str(Path(folder, "patches.arrow"))
    write_index(path)
    table = pa.ipc.open_file(pa.memory_map(path)).read_all()
    embeddings = interop.view(table["embedding"])
    print(f"index: {embeddings.shape} of {embeddings.dtype}, {embeddings.nbytes / 1e6:.0f} MB, read in place")

    norms = np.maximum(interop.to_numpy(half.norm(embeddings, 1)), 1e-6)
    wanted = len(embeddings) // 3
    best, cosines = top_k(embeddings, norms, embeddings[wanted])
    assert best[0] == wanted
    for index, cosine in zip(best, cosines, strict=True):
        print(f"patch at row {table['row'][index]}, column {table['column'][index]}: cosine {cosine:.4f}")
