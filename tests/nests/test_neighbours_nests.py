"""Tests `interop.to` on the containers of the libraries in the `neighbours` extra, where installed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop

pytestmark = pytest.mark.neighbours


@pytest.mark.parametrize(("target", "kind"), [("torch", torch.Tensor), ("numpy", np.ndarray), ("jax", jax.Array)])
def test_a_tensordict_keeps_its_batch_size(target, kind):
    tensordict = pytest.importorskip("tensordict")
    inner = tensordict.TensorDict({"reward": torch.ones(4, 1)}, [4, 1])
    original = tensordict.TensorDict({"x": torch.ones(4, 3), "next": inner, "task": "walk"}, [4], names=["env"])
    result = interop.to(original, target, dtype="float16")
    assert type(result) is type(result["next"]) is tensordict.TensorDict
    assert (result.batch_size, result["next"].batch_size, result.names) == ((4,), (4, 1), ["env"])
    assert result["task"] == "walk"
    for leaf in (result["x"], result["next", "reward"]):
        assert (isinstance(leaf, kind), interop.view(leaf).dtype) == (True, "float16")
    assert original["x"].dtype == torch.float32


def test_tensordicts_other_classes():
    tensordict = pytest.importorskip("tensordict")
    plain = tensordict.TensorDict({"x": torch.ones(2)}, [2])
    lazy = tensordict.lazy_stack([plain, plain.clone()])
    assert interop.to(lazy, "torch", dtype="float16")["x"].dtype == torch.float16
    with pytest.raises(TypeError, match="cannot be rebuilt"):  # it stacks with torch on each reading
        interop.to(lazy, "numpy")
    assert interop.to(plain.clone().lock_(), "torch", dtype="float16").is_locked

    @tensordict.tensorclass
    class Step:
        x: torch.Tensor
        task: str

    result = interop.to(Step(torch.ones(2), "walk", batch_size=[2]), "torch", dtype="float16")
    assert (type(result), result.x.dtype, result.task, result.batch_size) == (Step, torch.float16, "walk", (2,))


def test_a_flax_model_and_its_optimiser_go_to_torch_and_back():
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")
    model = nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(1)))
    params, optimiser = nnx.state(model, nnx.Param), optax.adam(1e-3)
    everything = nnx.state(model), params, optimiser.init(params)

    in_torch = interop.to(everything, "torch")
    assert jax.tree.structure(in_torch) == jax.tree.structure(everything)
    assert all(isinstance(leaf, torch.Tensor) for leaf in jax.tree.leaves(in_torch[1:]))
    state, params, moments = interop.to(in_torch, "jax")
    updates, _ = optimiser.update(params, moments, params)
    nnx.update(model, state)
    nnx.update(model, optax.apply_updates(params, updates))
    assert model(jnp.ones((1, 2))).shape == (1, 3)


def test_a_flax_train_state_keeps_its_static_fields():
    flax, optax = pytest.importorskip("flax.core"), pytest.importorskip("optax")
    params = flax.freeze({"dense": {"kernel": jnp.ones((2, 2))}})
    train_state = pytest.importorskip("flax.training.train_state").TrainState
    state = train_state.create(apply_fn=print, params=params, tx=optax.adam(0.5))
    result = interop.to(state, "jax", dtype="bfloat16")
    assert (type(result.params), result.apply_fn, result.opt_state[0].count.dtype) == (flax.FrozenDict, print, "int32")
    assert result.apply_gradients(grads=result.params).params["dense"]["kernel"].dtype == "bfloat16"


@pytest.mark.parametrize("slots", [True, False])
def test_a_frozen_attrs_object_with_a_converter(slots):
    attrs = pytest.importorskip("attrs")

    @attrs.frozen(slots=slots)
    class Sample:
        _image = attrs.field(converter=np.asarray)
        name = attrs.field(init=False, default="cat")

    (result,) = interop.to([Sample([1.0])], "torch")
    assert (type(result), type(result._image), result.name) == (Sample, torch.Tensor, "cat")


def test_the_outputs_and_batches_of_transformers():
    outputs = pytest.importorskip("transformers.modeling_outputs")
    original = outputs.CausalLMOutput(logits=torch.ones(1, 2), hidden_states=(torch.ones(3),))
    result = interop.to(original, "jax")
    assert (type(result), result.loss, list(result)) == (outputs.CausalLMOutput, None, ["logits", "hidden_states"])
    assert result.logits is result["logits"] is result[0]
    assert isinstance(result.logits, jax.Array)
    assert isinstance(result.hidden_states[0], jax.Array)

    batch = pytest.importorskip("transformers").BatchEncoding({"input_ids": np.ones((1, 2), int)}, n_sequences=2)
    result = interop.to(batch, "torch")
    assert (type(result), type(result.input_ids), result.n_sequences) == (type(batch), torch.Tensor, 2)
    assert isinstance(batch.input_ids, np.ndarray)
