import numpy as np
import torch

from mlx.base.components import Component
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Labels


def held_out(truth, scores):
    names = [f"l{j}" for j in range(np.shape(truth)[1])]
    return HeldOut(Scored(np.asarray(scores, np.float32)), Labels.from_matrix(names, np.asarray(truth, float)))


def fitted(name, truth, scores, **options):
    return Component.of("decision", {"_target_": name, **options}).build().fit(held_out(truth, scores))


def decided(name, truth, scores, **options):
    return fitted(name, truth, scores, **options)(torch.tensor(scores, dtype=torch.float32)).numpy()


def every_cut(scores):
    """Each set that a threshold can pick, from none to all."""
    return [scores >= cut for cut in [np.inf, *np.unique(scores)[::-1]]]


def counts(truth, chosen):
    """Hits, predicted and positives among the known cells."""
    return np.array([(chosen & (truth == 1)).sum(), (chosen & ~np.isnan(truth)).sum(), (truth == 1).sum()])


def f_score(counts, beta=1):
    hits, predicted, positives = counts
    return (1 + beta**2) * hits / (beta**2 * positives + predicted) if hits else 0


def simulated(rows, labels, seed=0):
    """Truth, and the true log-odds that it was drawn from."""
    random = np.random.default_rng(seed)
    logits = random.normal(-1.5, 2, (rows, labels))
    return (random.logistic(size=logits.shape) < logits).astype(float), logits.astype(np.float32)
