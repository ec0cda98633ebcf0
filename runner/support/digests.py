"""Short names that follow from content."""

import json

import xxhash


def digest(*parts: object) -> str:
    """A name for any JSON-like content."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=str).encode())
