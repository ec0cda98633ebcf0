"""A mean over the replicas, for a function that is traced once for all of them and so has no replica context."""

import functools
import itertools
from collections.abc import Callable

import tensorflow as tf

from runner.plan.sections import Device
from runner.support.tensor import Tensor

_FIRST_KEY = 2**30  # far from those that the strategy hands out


class ReplicaMeans:
    """Every worker traces the same functions in the same order, and so gives each exchange the same key."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._keys = itertools.count(_FIRST_KEY)

    def __call__(self, token: Tensor, values: Tensor) -> Tensor:
        """`token` is the handle of a variable of the replica's own.

        TensorFlow runs stateful calls in turn unless each names a resource, so the first replica would wait for ever.
        """
        exchange = functools.partial(self._mean, token)

        @tf.custom_gradient
        def mean(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return exchange(values), exchange

        return mean(values)

    def _mean(self, token: Tensor, values: Tensor) -> Tensor:
        replicas = self._device.replicas
        if self._device.kind == "tpu":
            return tf.raw_ops.CrossReplicaSum(input=values, group_assignment=[list(range(replicas))]) / replicas
        total = tf.raw_ops.CollectiveReduceV2(
            input=values,
            group_size=replicas,
            group_key=_FIRST_KEY + replicas,
            instance_key=next(self._keys),
            ordering_token=[token],
            merge_op="Add",
            final_op="Id",
            communication_hint="ring",  # NCCL would hang where parallel branches exchange in another order
        )
        return total / replicas
