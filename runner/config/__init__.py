"""Composes a job with Hydra, then parses it once into typed, frozen objects."""
