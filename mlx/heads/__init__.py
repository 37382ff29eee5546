"""Heads: from encodings to one score a label."""

from mlx.heads.base import Head, LogitHead

__all__ = ["Head", "LogitHead"]
