"""Which of several runs cannot be told from the best one."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

Seed = tuple[float, Sequence[float] | None]  # One run's figure, and its bootstrap replicates if they are known.


def tied_with(best: str, entries: Mapping[str, Sequence[Seed]]) -> list[str]:
    """Return the others whose gap to the best is within the noise of the rows and of the seeds.

    The best was picked for being highest, so the level is divided among its rivals.
    """
    deviations = max(-ndtri(0.05 / max(len(entries) - 1, 1)), 1.96)
    values = {name: np.array([value for value, _ in seeds], float) for name, seeds in entries.items()}
    degrees = sum(len(own) - 1 for own in values.values())
    of_seeds = sum(((own - own.mean()) ** 2).sum() for own in values.values()) / max(degrees, 1)

    def replicates(name: str) -> np.ndarray:
        known = [own for _, own in entries[name] if own is not None]
        return np.mean(known, axis=0) if known else np.zeros(1)

    def is_tied(name: str) -> bool:
        variance = (replicates(best) - replicates(name)).var() + of_seeds * (
            1 / len(values[best]) + 1 / len(values[name])
        )
        return bool(abs(values[best].mean() - values[name].mean()) <= deviations * np.sqrt(variance))

    return [name for name in entries if name != best and is_tied(name)]
