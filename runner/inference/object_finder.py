"""Finds an image's objects. The windows' maps are blended and decoded once, so no seam cuts or doubles one."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from runner.data.spec import EDGES
from runner.grid import Size, Window, regrouped
from runner.inference.predictor import Predictor
from runner.io.raster import Raster
from runner.objects import Objects
from runner.plan.schema import Plan
from runner.resampling import resampled_strips
from runner.tasks.objects import decoding
from runner.tasks.objects.targets import ObjectTargets
from runner.tasks.objects.writer import ObjectWriter

Watcher = Callable[[Window, np.ndarray], None]
_PIXELS_PER_STRIP = 1 << 20


def targets_and_writer(plan: Plan) -> tuple[ObjectTargets, ObjectWriter]:
    writer = plan.main.writer
    assert isinstance(plan.targets, ObjectTargets)
    assert isinstance(writer, ObjectWriter)
    return plan.targets, writer


def find_objects(
    predictors: Sequence[Predictor], rasters: Sequence[Raster], area: Window, watch: Watcher | None = None
) -> Objects:
    """Also those below their threshold, in the area's pixels. `watch` sees each strip of the raw maps.

    Several runs' maps are averaged at the scale of the first.
    """
    plan = predictors[0].plan
    size = plan.size_as_read(area.size)
    rows = max(1, _PIXELS_PER_STRIP // size[1])
    by_run = [regrouped(_maps(predictor, rasters, area, size), rows) for predictor in predictors]

    def strips() -> Iterator[np.ndarray]:
        for number, of_runs in enumerate(zip(*by_run, strict=True)):
            maps = np.mean(of_runs, axis=0)
            if watch:
                watch(Window.whole(size).strip(number * rows, rows), maps)
            yield decoding.condensed(maps)

    return decoding.decoded(strips(), size, area.size, targets_and_writer(plan)[0].has_masks)


def _maps(predictor: Predictor, rasters: Sequence[Raster], area: Window, size: Size) -> Iterator[np.ndarray]:
    own_size = predictor.plan.size_as_read(area.size)
    strips = predictor.maps(rasters, area)
    if own_size == size:
        yield from strips
        return
    for strip in resampled_strips(strips, own_size, size):
        strip[..., EDGES] += np.tile(np.log(np.divide(size, own_size))[::-1], 2)
        yield strip
