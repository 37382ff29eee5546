"""What a few more rows teach a finished model, without its training rows at hand.

A logistic regression corrects the model's log-odds. Its prior is a Laplace approximation of what the earlier rows
taught: a correction is costly as far as it would move rows like those of the model's profile.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlx.encoders import Encoder
from mlx.encoders.tfidf import Tfidf
from mlx.members import Blend
from mlx.members.features import NEW_TERMS
from mlx.model import Model
from mlx.model.profile import Blocks
from mlx.model.profile.spread import Spread

# Chosen on held-out training rows of Reuters, GoEmotions, yeast and digital.gov.
_MOST_VARIANCE, _WEIGHT_OF_EARLIER_ROWS, _BIAS_COLUMN = 15.0, 3.0, 0.5
_DOUBT_OF_A_POSITIVE = 0.3  # For a label that the profile lacks.
_ROWS_AT_ONCE, _STEPS = 1500, 60


class Update:
    """The rows' vectors, over the columns that a correction may use.

    Args:
        blocks: Of all the rows, as the `blend` with any new terms computes them.
    """

    def __init__(self, model: Model, blend: Blend, blocks: Blocks) -> None:
        self.model, self.width, profile = model, sum(block.shape[1] for block in blocks.values()), model.profile
        # Without a profile, the new rows stand in for the earlier ones.
        own = {key: block for key, block in blocks.items() if not key.startswith(f"{NEW_TERMS}/")}
        own = {key: block for key, block in own.items() if not key.endswith(":")} or own
        spreads = (profile and profile.spreads) or {key: Spread.of(block) for key, block in own.items()}
        starts = dict(zip(blocks, np.cumsum([0, *(block.shape[1] for block in blocks.values())]), strict=False))
        lengths = {key: spread.length for key, spread in spreads.items() if key in blocks}
        used = {key: np.union1d(spreads[key].columns, blocks[key].indices) for key in lengths}
        for key, columns in _unknown_terms(blend).items():
            used[key], lengths[key] = columns, np.sqrt(blocks[key].power(2).sum() / blocks[key].shape[0]) or 1.0
        self.columns = np.concatenate([starts[key] + columns for key, columns in used.items()]).astype(int)
        self.scales = np.concatenate([np.full(len(used[key]), 1 / lengths[key]) for key in used])
        vectors = sparse.hstack(list(blocks.values()), "csr")[:, self.columns] * self.scales
        self.rows = sparse.hstack([vectors, np.full((vectors.shape[0], 1), _BIAS_COLUMN)], "csr")

        # The earlier rows' second moments are `remainder` on the diagonal, plus the square of `directions`.
        self.remainder, directions = np.zeros(self.rows.shape[1]), [np.zeros((1, self.rows.shape[1]))]
        place_of = dict(zip(self.columns.tolist(), range(len(self.columns)), strict=True))
        for key in (key for key in spreads if key in blocks):
            spread, length = spreads[key], lengths[key]
            places = [place_of[column] for column in (starts[key] + spread.columns).tolist()]
            self.remainder[places], directions[0][0, places] = spread.remainder / length**2, spread.mean / length
            directions.append(np.zeros((len(spread.variances), self.rows.shape[1])))
            directions[-1][:, places] = np.sqrt(spread.variances)[:, None] * spread.directions / length
        directions[0][0, -1] = _BIAS_COLUMN
        self.directions = np.vstack(directions)

    def fit(
        self, rows: np.ndarray, labels: np.ndarray, logits: np.ndarray, truth: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the correction that these of the rows give, [its columns + 1, labels].

        Args:
            logits, truth, weights: Of all the rows, the first two for the `labels`.
        """
        correction, firmness = np.zeros((self.rows.shape[1], len(labels))), self._firmness(labels)
        # Inputs that have told the model little will not tell a correction much more.
        variance = float(np.clip(np.average(logits.var(axis=0), weights=(truth > 0).sum(axis=0)), 0.1, _MOST_VARIANCE))
        shuffled = np.random.default_rng(0).permutation(rows)
        for part in np.array_split(shuffled, len(rows) // _ROWS_AT_ONCE + 1):
            for level in np.unique(firmness):
                own = np.flatnonzero(firmness == level)
                before = logits[part][:, own] + self.rows[part] @ correction[:, own]
                correction[:, own] += self._solved(
                    self.rows[part], variance, level, before, truth[part][:, own], weights[part]
                )
        return correction

    def on_all_columns(self, correction: np.ndarray) -> np.ndarray:
        """Return it as weights on the blocks side by side, and then the biases."""
        weights = np.zeros((self.width + 1, correction.shape[1]), np.float32)
        weights[self.columns], weights[-1] = self.scales[:, None] * correction[:-1], _BIAS_COLUMN * correction[-1]
        return weights

    def _firmness(self, labels: np.ndarray) -> np.ndarray:
        """Each label's sum of p(1 - p) over the earlier rows, rounded so that several can be solved together."""
        model, support = self.model, self.model.support
        doubt, names = model.profile.decisions.doubt if model.profile else {}, model.labels
        sums = [
            support.rows * doubt.get(names[j], _DOUBT_OF_A_POSITIVE * support.positives[j] / support.rows)
            for j in labels
        ]
        return _WEIGHT_OF_EARLIER_ROWS * 2 ** np.round(np.log2(np.maximum(sums, 0.25)))

    def _solved(
        self,
        rows: sparse.csr_array,
        variance: float,
        firmness: float,
        logits: np.ndarray,
        truth: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """In the dual, with the prior's covariance by Woodbury's identity, and steps that bound the curvature."""
        variances, directions = 1 / (1 / variance + firmness * self.remainder), self.directions
        scaled = sparse.csr_array(rows * variances)
        along, inner = (
            scaled @ directions.T,
            np.eye(len(directions)) / firmness + (directions * variances) @ directions.T,
        )
        kernel = ((scaled @ rows.T).toarray() - along @ np.linalg.solve(inner, along.T)).astype(np.float32)
        step = np.linalg.inv(np.eye(len(kernel), dtype=np.float32) + weights[:, None].astype(np.float32) * kernel / 4)
        duals = np.zeros(logits.shape, np.float32)
        for _ in range(_STEPS):
            duals += step @ (np.nan_to_num(truth - expit(logits + kernel @ duals)) * weights[:, None] - duals).astype(
                np.float32
            )
        return scaled.T @ duals - variances[:, None] * (directions.T @ np.linalg.solve(inner, along.T @ duals))


def _unknown_terms(blend: Blend) -> dict[str, np.ndarray]:
    """For each block of new terms, the columns of those that no member knows."""

    def counters(encoder: Encoder) -> dict[str, Tfidf]:
        parts = {f"{index}.": part for index, part in enumerate(encoder.input_encoders().values())} or {"": encoder}
        return {prefix: part for prefix, part in parts.items() if isinstance(part, Tfidf)}

    encoders = blend.encoders()
    if not (new := encoders.pop(f"{NEW_TERMS}/", None)):
        return {}
    known = {term for encoder in encoders.values() for part in counters(encoder).values() for term in part.columns}
    return {
        f"{NEW_TERMS}/{prefix}": np.array([column for term, column in part.columns.items() if term not in known], int)
        for prefix, part in counters(new).items()
    }
