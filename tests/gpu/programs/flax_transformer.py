"""Trains a small transformer with Flax and Optax."""

import json
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState

STEPS, WIDTH, VOCABULARY = 20, 512, 8192


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x + nn.MultiHeadDotProductAttention(8, name="attn")(nn.LayerNorm()(x))  # attention
        return x + nn.Dense(WIDTH, name="down")(nn.gelu(nn.Dense(4 * WIDTH, name="up")(nn.LayerNorm()(x))))  # mlp


class LM(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Embed(VOCABULARY, WIDTH)(tokens)
        for _ in range(3):
            x = Block()(x)
        return nn.Dense(VOCABULARY, name="head")(x)  # head


@jax.jit
def train_step(state: TrainState, tokens: jax.Array) -> tuple[TrainState, jax.Array]:
    def loss_of(parameters: Any) -> jax.Array:
        logits = state.apply_fn(parameters, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss


model, random = LM(), np.random.default_rng(0)
initial = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 8), np.int32))
state = TrainState.create(apply_fn=model.apply, params=initial, tx=optax.adamw(1e-3))
for _ in range(STEPS):
    state, loss = train_step(state, random.integers(0, VOCABULARY, (32, 513), np.int32))
    last_loss = float(loss)
print(json.dumps({"backend": jax.default_backend(), "steps": STEPS, "loss": last_loss}))
