"""Keeps compiled programs on disk, so that a run that starts again need not compile them again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from runner.support.cache_parts import cache_folder

_MOST_BYTES = 2 << 30  # beyond this, JAX removes the programs that were used longest ago


@contextlib.contextmanager
def keeping_programs(cache: Path) -> Iterator[None]:
    """JAX keys each by its text, the devices and its own version. A folder that the user gave JAX stays in use."""
    # Only the first of several workers would write. It might then skip a compile in which the others wait for it.
    if jax.config.jax_compilation_cache_dir or jax.process_count() > 1:
        yield
        return
    usual_limit = jax.config.jax_compilation_cache_max_size
    _use(str(cache_folder(cache, "programs", hold=True)), _MOST_BYTES)
    try:
        yield
    finally:
        _use(None, usual_limit)


def _use(folder: str | None, limit: int) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_compilation_cache_max_size", limit)
    compilation_cache.reset_cache()  # JAX looks at the setting only once
