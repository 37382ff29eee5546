"""How each member of a run did, what it cost, and what share it earned."""

import math
from typing import Any

import pandas as pd

from mlx.calibration import Calibration, HeldOut
from mlx.members import Blend
from mlx.training.members import MemberFitting

BLEND = "the blend"
COLUMNS = ["share", "map", "lrap", "train_seconds", "predict_ms", "note"]


def leaderboard(fitting: MemberFitting, blend: Blend, calibrated: HeldOut) -> pd.DataFrame:
    """Return a row for each member, by share, and one for the blend, whose held-out log-odds are `calibrated`.

    `map` and `lrap` are on the held-out rows. `predict_ms` is for one row through that member alone. The time to train
    features that several members share counts for the first of them.
    """

    def ranking(held_out: HeldOut) -> list[float]:
        return [held_out.validation_metrics()[0][name] for name in ("map", "lrap")]

    rows: dict[str, list[Any]] = {}
    for name, fitted in fitting.fitted.items():
        weight = blend.weights.get(name)
        calibration = (weight and weight.calibration) or Calibration.fit(fitted.held_out, fitted.member.is_distribution)
        share, figures = weight.share if weight else 0.0, ranking(calibration.applied(fitted.held_out))
        note = "" if share else "earned no share, but stays for init= and embed" if weight else "earned no share"
        rows[name] = [share, *figures, fitted.seconds, 1000 * fitted.seconds_a_row, note]
    rows = dict(sorted(rows.items(), key=lambda item: (-item[1][0], -item[1][1])))
    rows |= {name: [0.0, *[math.nan] * 4, f"left out: {reason}"] for name, reason in fitting.left_out.items()}
    seconds = sum(fitted.seconds for fitted in fitting.fitted.values())
    rows[BLEND] = [1.0, *ranking(calibrated), seconds, 1000 * fitting.time_a_row(blend), ""]
    return pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS).rename_axis("member")
