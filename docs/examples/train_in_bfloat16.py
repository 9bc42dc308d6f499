"""Train a small model whose weights and optimiser state are all bfloat16, with Adam as one fused formula.

Near 1, neighbouring bfloat16 values are 0.004 to 0.008 apart, and Adam moves a weight by about 0.001 a step. Rounded to
nearest, most weights therefore never change. Rounded stochastically, they move by the right amount on average.

The model learns a photograph that ships with scikit-image. It predicts each pixel as the dot product of an embedding of
the pixel's row and an embedding of its column.
"""

import itertools

import skimage.data
import torch

from interop import half

RANK, STEPS, LEARNING_RATE = 16, 4000, 1e-3
PHOTO = torch.from_numpy(skimage.data.camera()[::4, ::4]) / 64 - 2


def adam(weight, mean, square, gradient, step):
    """Return the new weight, and the new running means of the gradient and of its square."""
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    step_size = LEARNING_RATE * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
    return weight - step_size * mean / (half.sqrt(square) + 1e-8), mean, square


class FusedAdam:
    """An Adam optimiser that updates each weight and its two moments in place, in one pass over their memory."""

    def __init__(self, weights, rounding):
        self.update = half.fuse(adam, rounding=rounding)
        self.states = [(weight, torch.zeros_like(weight), torch.zeros_like(weight)) for weight in weights]
        # A seed for each call makes the run repeatable. The same seed every time would repeat the rounding errors.
        self.seeds = itertools.count() if rounding == "stochastic" else itertools.repeat(None)
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for state in self.states:
            self.update(*state, state[0].grad, self.steps, out=state, seed=next(self.seeds))


def train(dtype, make_optimizer):
    """Train the model with weights of `dtype`, and return the mean squared error at the last step."""
    torch.manual_seed(0)
    rows, columns = (torch.randn(extent, RANK).to(dtype).requires_grad_() for extent in PHOTO.shape)
    optimizer = make_optimizer([rows, columns])
    for _ in range(STEPS):
        rows.grad = columns.grad = None
        loss = (rows.float() @ columns.float().T / RANK**0.5 - PHOTO).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


torch.set_num_threads(1)  # the model is too small to gain from more threads
print(f"float32, torch's Adam: {train(torch.float32, lambda weights: torch.optim.Adam(weights, LEARNING_RATE)):.3f}")
print(f"bfloat16, nearest: {train(torch.bfloat16, lambda weights: FusedAdam(weights, 'nearest')):.3f}")
print(f"bfloat16, stochastic: {train(torch.bfloat16, lambda weights: FusedAdam(weights, 'stochastic')):.3f}")
