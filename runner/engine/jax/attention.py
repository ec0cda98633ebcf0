"""Gives the network's attention the plan's kernel. Keras would pick one by the devices at hand, whatever the plan."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from runner.plan.sections import Device
from runner.support.accelerators import FIRST_FUSED_ATTENTION_CAPABILITY
from runner.support.tensor import Tensor

# What cuDNN takes on every card that has the kernel.
_WIDEST_HEAD = 128
_HEAD_MULTIPLE = 8
_DTYPES = ("float16", "bfloat16")


def as_planned(device: Device) -> contextlib.AbstractContextManager[None]:
    """JAX cannot even trace cuDNN's kernel without such a card, so the CPU stands in with the plain one."""
    if device.attention == "cudnn" and has_card_for_cudnn():
        return _replaced(_by_cudnn)
    return contextlib.nullcontext()


def in_float32() -> contextlib.AbstractContextManager[None]:
    """JAX's attention multiplies float16 and sums in float32, which a CPU can only do by widening the factors."""
    return _replaced(_widened)


def has_card_for_cudnn() -> bool:
    first = jax.local_devices()[0]
    is_nvidia = first.platform == "gpu" and "cuda" in first.client.platform_version
    return is_nvidia and float(first.compute_capability) >= FIRST_FUSED_ATTENTION_CAPABILITY


@contextlib.contextmanager
def _replaced(wrapper: Callable[..., Tensor]) -> Iterator[None]:
    original = jax.nn.dot_product_attention
    jax.nn.dot_product_attention = functools.partial(wrapper, original)
    try:
        yield
    finally:
        jax.nn.dot_product_attention = original


def _by_cudnn(attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """A layer that the kernel does not suit stays plain."""
    head = query.shape[-1]
    suits_head = head <= _WIDEST_HEAD and head % _HEAD_MULTIPLE == 0 and value.shape[-1] == head
    is_unmasked = options.get("bias") is None and options.get("mask") is None
    if not (suits_head and is_unmasked and query.dtype.name in _DTYPES):
        return attend(query, key, value, **options)

    options["implementation"] = "cudnn"
    batch, queries = query.shape[:2]
    keys = key.shape[1]
    if queries % 2 or keys % 2:  # JAX refuses the gradient for an odd length, which a class token usually makes
        options["query_seq_lengths"] = jnp.full(batch, queries, "int32")
        options["key_value_seq_lengths"] = jnp.full(batch, keys, "int32")
    return attend(_of_even_length(query), _of_even_length(key), _of_even_length(value), **options)[:, :queries]


def _of_even_length(tokens: Tensor) -> Tensor:
    return jnp.pad(tokens, ((0, 0), (0, tokens.shape[1] % 2), (0, 0), (0, 0)))


def _widened(attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    wide = [part.astype("float32") for part in (query, key, value)]
    return attend(*wide, **options).astype(query.dtype)
