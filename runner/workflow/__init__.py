"""The stages put together: what `check`, `train`, `evaluate` and the other commands do."""
