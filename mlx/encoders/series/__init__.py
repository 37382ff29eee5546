"""Encoders of time series and audio."""
