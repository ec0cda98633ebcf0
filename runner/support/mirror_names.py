"""The names of files that stand for a bucket's objects or a zip file's members. `io/mirror.py` makes those files."""

import re

MIRROR = "runner-mirror"  # their folder


def with_addresses(text: str) -> str:
    """Names each file of a mirror by its object, which means the same on any machine."""
    if MIRROR not in text:
        return text
    text = re.sub(rf"/[^\s:,]*/remote/{MIRROR}/(?:zip\+)*zip/", "/", text)
    return re.sub(rf"/[^\s:,]*/remote/{MIRROR}/(?:zip\+)*([a-z0-9+]+)/", r"\1://", text)
