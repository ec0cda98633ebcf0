"""Changes to the values of the image: light, colour, blur and noise."""

import functools
import math

import numpy as np

from runner.data.spec import Batch
from runner.pipeline.augment.draw_table import COLOR_DRAWS, Draws, seed_from, signed
from runner.pipeline.augment.planes import in_each_plane
from runner.pipeline.ops import Ops
from runner.plan.schema import Plan
from runner.plan.sections import Augment
from runner.support.tensor import Tensor


def lighting(draws: Draws, augment: Augment) -> tuple[Tensor, Tensor] | None:
    """Each sample's contrast factor, and its brightness change in standard deviations."""
    if not (augment.brightness or augment.contrast):
        return None
    return 1 + signed(draws.contrast, augment.contrast), signed(draws.brightness, augment.brightness)


def degraded(image: Tensor, batch: Batch, plan: Plan, ops: Ops) -> Tensor:
    """The changes to the model's input that go beyond `lighting`."""
    augment = plan.augment
    draws = Draws.of(batch, ops)
    mean = np.array(plan.scaling.mean, np.float32)
    std = np.array(plan.scaling.std, np.float32)
    grid = (1,) * plan.geometry.rank
    if augment.color:
        drawn = ops.reshape(batch[COLOR_DRAWS], (-1, 2, *grid, plan.channels))
        image += (image - mean) * signed(drawn[:, 0], augment.color) + std * signed(drawn[:, 1], augment.color)
    if augment.blur:
        blur = functools.partial(blurred, sigmas=draws.blur * augment.blur, largest=augment.blur, ops=ops)
        image = in_each_plane(blur, image, plan.geometry.rank, ops)
    if augment.noise:
        grain = ops.normal(seed_from(draws.grain, ops), image.shape[1:])
        image += grain * std * ops.reshape(draws.noise * augment.noise, (-1, *grid, 1))
    return image


def blurred(images: Tensor, sigmas: Tensor, largest: float, ops: Ops) -> Tensor:
    """The samples become channels of one image, so that one convolution gives each its own kernel."""
    batch, height, width, channels = images.shape
    radius = min(math.ceil(3 * largest), height - 1, width - 1)
    offsets = np.arange(-radius, radius + 1, dtype=np.float32)[:, None]
    kernels = ops.softmax(-0.5 * ops.square(offsets / ops.maximum(ops.repeat(sigmas, channels), 1e-3)), axis=0)
    x = ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (1, height, width, batch * channels))
    x = ops.pad(x, [[0, 0], [radius, radius], [radius, radius], [0, 0]], mode="reflect")
    for kernel in (kernels[:, None, :, None], kernels[None, :, :, None]):
        x = ops.depthwise_conv(x, kernel)
    return ops.transpose(ops.reshape(x, (height, width, batch, channels)), (2, 0, 1, 3))
