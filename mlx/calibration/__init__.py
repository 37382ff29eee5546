"""From scores to probabilities, and from probabilities to label sets."""

from mlx.calibration.decider import Decider
from mlx.calibration.held_out import HeldOut
from mlx.calibration.platt import Calibration
from mlx.calibration.prediction import Prediction
from mlx.calibration.rule import CutRule, Rule
from mlx.calibration.scored import Scored

__all__ = ["Calibration", "CutRule", "Decider", "HeldOut", "Prediction", "Rule", "Scored"]
