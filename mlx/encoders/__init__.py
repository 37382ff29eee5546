"""Encoders of features, texts, images and their fusion, each with its preprocessing."""

from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, Recipe

__all__ = ["Batch", "Encoder", "Encoding", "Prepared", "Recipe"]
