"""Train a torch model in JAX: move its weights and its DataLoader's batches to JAX, and the weights back again."""

import jax
import numpy as np
import torch
from torch.utils.data import DataLoader

import interop

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(100, 16), torch.nn.Linear(16, 100, bias=False))
model[1].weight = model[0].weight  # the output layer is tied to the embedding table
samples = [
    {"tokens": torch.randint(100, (12,)), "weight": np.float64(index), "name": f"#{index}"} for index in range(32)
]


@jax.jit
def step(table, tokens, weight):
    """Take one gradient step on next-token prediction, and return the loss and the new embedding table."""

    def loss(table):
        scores = jax.nn.log_softmax(table[tokens[:, :-1]] @ table.T)
        return -(jax.numpy.take_along_axis(scores, tokens[:, 1:, None], -1)[..., 0].mean(1) * weight).mean()

    value, gradient = jax.value_and_grad(loss)(table)
    return value, table - 0.05 * gradient


params = interop.to(model.state_dict(), "jax")
assert params["0.weight"] is params["1.weight"]  # tied weights stay tied

for epoch in range(3):
    for batch in DataLoader(samples, batch_size=8):
        # The int64 tokens become int32, after a check that they fit. The list of names passes through unchanged.
        batch = interop.to(batch, "jax", dtype="float32")
        loss, table = step(params["0.weight"], batch["tokens"], batch["weight"])
        params = dict.fromkeys(params, table)
    print(f"epoch {epoch}: loss {loss:.1f} on {batch['name'][0]} to {batch['name'][-1]}")

model.load_state_dict(interop.to(params, "torch"))
assert np.array_equal(model[1].weight.detach(), table)
