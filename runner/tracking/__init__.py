"""Mirrors a run folder into MLflow."""
