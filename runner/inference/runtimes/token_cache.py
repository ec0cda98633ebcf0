"""Keeps an encoder's tokens by the content of its input, so that folds, splits and final scores share them."""

import contextlib
from collections.abc import Callable

import numpy as np
import xxhash

from runner.findings import JobError
from runner.support.cache import Cache

_CHECKSUM_BYTES = 8


class TokenCache:
    def __init__(self, cache: Cache, encoder: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        """`encoder` is a digest of all else that the tokens depend on."""
        self._cache = cache
        self._encoder = encoder
        self._shape = shape
        self._dtype = dtype

    def get(self, image: np.ndarray, make: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Tokens that are missing or damaged are made again."""
        key = xxhash.xxh3_128_hexdigest(image.tobytes())
        name = f"tokens/{self._encoder}/{key[:2]}/{key}"
        stored = self._cache.read(name) or b""
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == xxhash.xxh3_64_digest(content):
            return np.frombuffer(content, self._dtype).reshape(self._shape)

        tokens = make(image)
        content = tokens.tobytes()
        with contextlib.suppress(OSError, JobError):  # a cache that is full or read-only costs only time
            if self._cache.has_room_to_spare:
                self._cache.write(name, xxhash.xxh3_64_digest(content) + content)
        return tokens
