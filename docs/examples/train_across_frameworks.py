"""Trains a torch network through a JAX simulator, and JAX parameters through a torch network."""

import jax
import jax.numpy as jnp
import torch

import interop

torch.manual_seed(0)

# 1. A torch network learns how hard to throw a ball. Only the JAX simulator knows where the ball then is.


@jax.jit
def distance_flown(speed):
    def step(state, _):
        position, speed = state
        return (position + 0.1 * speed, speed - 0.02 * speed * abs(speed)), None

    (position, _), _ = jax.lax.scan(step, (jnp.zeros_like(speed), speed), length=20)
    return position


simulate = interop.bridge(distance_flown, "jax")
thrower = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(thrower.parameters(), lr=0.02)
targets = torch.linspace(0.5, 3, 32)[:, None]

losses = []
for _ in range(150):
    loss = torch.nn.functional.mse_loss(simulate(thrower(targets)), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"torch through JAX: the loss falls from {losses[0]:.3f} to {losses[-1]:.3f}")
assert losses[-1] < losses[0] / 20

# 2. A compiled JAX loop trains a torch network to tell whether two numbers have the same sign.

classifier = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))


def torch_loss(params, points, labels):
    scores = torch.func.functional_call(classifier, params, points)
    return torch.nn.functional.cross_entropy(scores, labels.long())  # JAX holds the labels as int32


loss_and_gradients = jax.value_and_grad(interop.bridge(torch_loss, "torch"))


@jax.jit
def train(params, points, labels):
    def step(params, _):
        loss, gradients = loss_and_gradients(params, points, labels)
        return jax.tree.map(lambda param, gradient: param - gradient, params, gradients), loss

    return jax.lax.scan(step, params, length=200)


points = torch.randn(128, 2)
labels = (points.prod(1) > 0).long()
params, losses = train(*interop.to((dict(classifier.state_dict()), points, labels), "jax"))
print(f"JAX through torch: the loss falls from {losses[0]:.3f} to {losses[-1]:.3f}")
assert losses[-1] < losses[0] / 3

classifier.load_state_dict(interop.to(params, "torch"))
assert (classifier(points).argmax(1) == labels).float().mean() > 0.9
