"""The training workloads in JAX. Each takes the PyTorch module's parameters by name."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.training_settings import GPT_HEADS, LEARNING_RATE

Tree = dict[str, Array]


def linear(weights: Tree, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def layer_norm(weights: Tree, name: str, x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def mlp(weights: Tree, x: Array) -> Array:
    for name in "02":
        x = jax.nn.relu(linear(weights, name, x))
    return linear(weights, "4", x)


def gpt(weights: Tree, ids: Array) -> Array:
    x = weights["words.weight"][ids] + weights["positions.weight"][: ids.shape[1]]
    for layer in range(sum(name.endswith("qkv.bias") for name in weights)):
        block = f"blocks.{layer}"
        qkv = linear(weights, f"{block}.qkv", layer_norm(weights, f"{block}.attention_norm", x))
        q, k, v = (part.reshape(*ids.shape, GPT_HEADS, -1) for part in jnp.split(qkv, 3, -1))
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += linear(weights, f"{block}.projection", attended.reshape(x.shape))
        hidden = linear(weights, f"{block}.up", layer_norm(weights, f"{block}.mlp_norm", x))
        x += linear(weights, f"{block}.down", 0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)))
    return linear(weights, "head", layer_norm(weights, "norm", x))


def resnet18(weights: Tree, images: Array) -> Array:
    """In NHWC with HWIO filters, which XLA runs fastest. It keeps no running statistics."""

    def convolve(conv: str, norm: str, x: Array, stride: int = 1) -> Array:
        taps = weights[f"{conv}.weight"]
        padding = 2 * [(len(taps) // 2, len(taps) // 2)]
        layouts = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, taps, 2 * [stride], padding, dimension_numbers=layouts)
        x = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-5)
        return x * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = jax.nn.relu(convolve("conv1", "bn1", images.transpose(0, 2, 3, 1), stride=2))
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for block in (f"layer{stage}.{number}" for stage in "1234" for number in "01"):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = jax.nn.relu(convolve(f"{block}.conv1", f"{block}.bn1", x, 2 if shrinks else 1))
        if shrinks:
            x = convolve(f"{block}.downsample.0", f"{block}.downsample.1", x, stride=2)
        x = jax.nn.relu(x + convolve(f"{block}.conv2", f"{block}.bn2", y))
    return linear(weights, "fc", x.mean((1, 2)))


MODELS = {"mlp_step": mlp, "gpt_step": gpt, "resnet18_step": resnet18}


def initial_state(parameters: dict[str, Any]) -> tuple[Any, ...]:
    """The step's number, the weights, and AdamW's two moments."""
    weights = {
        name: jnp.array(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value)
        for name, value in parameters.items()
    }
    means, squares = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    return jnp.array(0.0, jnp.float32), weights, means, squares


def training_step(workload: str) -> Callable[..., Any]:
    def loss_of(weights: Tree, x: Array, labels: Array) -> Array:
        log_probabilities = jax.nn.log_softmax(MODELS[workload](weights, x))
        return -jnp.take_along_axis(log_probabilities, labels[..., None], -1).mean()

    def step(state: tuple[Any, ...], x: Array, labels: Array) -> tuple[tuple[Any, ...], Array]:
        count, weights, means, squares = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, labels)
        count += 1
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
        rate, correction = LEARNING_RATE / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)

        def update(weight: Array, mean: Array, square: Array) -> Array:
            decayed = weight * (1 - 0.01 * LEARNING_RATE)
            return decayed - rate * mean / (jnp.sqrt(square) * correction + 1e-8)

        return (count, jax.tree.map(update, weights, means, squares), means, squares), loss

    return jax.jit(step, donate_argnums=0)
