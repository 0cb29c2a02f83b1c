"""The fusion workloads in JAX. Each takes the PyTorch module's parameters, then its inputs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def bias_gelu(bias: Array, x: Array) -> Array:
    # jax.nn.gelu goes through erfc, which XLA runs more slowly than erf.
    hidden = x + bias
    return 0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5))


def residual_layer_norm(weight: Array, bias: Array, x: Array, residual: Array) -> Array:
    return jax.nn.standardize(x + residual, epsilon=1e-5) * weight + bias


def masked_softmax(scores: Array, mask: Array) -> Array:
    return jax.nn.softmax(jnp.where(mask, -jnp.inf, scores * 0.125))


def swiglu_rms_norm(weight: Array, gate: Array, up: Array) -> Array:
    hidden = jax.nn.silu(gate) * up
    return hidden * jax.lax.rsqrt(jnp.square(hidden).mean(-1, keepdims=True) + 1e-6) * weight


def adamw(*state: Array) -> list[Array]:
    rate, decay, beta1, beta2, step = 1e-2, 0.1, 0.9, 0.999, 10
    updated = []
    for first in range(0, len(state), 4):
        parameter, gradient, mean, variance = state[first : first + 4]
        mean = beta1 * mean + (1 - beta1) * gradient
        variance = beta2 * variance + (1 - beta2) * gradient * gradient
        direction = mean / (1 - beta1**step) / (jnp.sqrt(variance / (1 - beta2**step)) + 1e-8)
        updated += [parameter * (1 - rate * decay) - rate * direction, mean, variance]
    return updated


def column_sum(x: Array) -> Array:
    return x.sum(0)


XLA_WORKLOADS: dict[str, Callable[..., object]] = {
    "bias_gelu": bias_gelu,
    "residual_layer_norm": residual_layer_norm,
    "masked_softmax": masked_softmax,
    "swiglu_rms_norm": swiglu_rms_norm,
    "adamw": adamw,
    "column_sum": column_sum,
}
