"""Exports a trained model, predicts with it, and scores it."""
