"""From scores to probabilities, and from probabilities to label sets."""

from mlx.calibration.held_out import HeldOut, Scored
from mlx.calibration.platt import Calibration
from mlx.calibration.rule import CutRule, Rule

__all__ = ["Calibration", "CutRule", "HeldOut", "Rule", "Scored"]
