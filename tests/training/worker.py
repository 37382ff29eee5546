"""Trains every head, and bags, without dropout, in one process or several, for the first gradient and the outcome."""

import torch

from mlx.base.components import builtin
from mlx.members.neural.loop import Loop
from tests import samples
from tests.training.test_loop import PLAIN, trained


def outcomes():
    found, backward = {}, Loop.backward
    data = samples.dataset(rows=61)
    data = samples.Dataset("odd", data.ids, data.inputs, data.labels.hide(0.3, 0))
    for head in [*builtin("head"), "bag"]:
        gradients = []
        train, val = (samples.dataset("bag", 61), None) if head == "bag" else (data, samples.dataset(rows=15, seed=1))

        def spy(self, *arguments, gradients=gradients):
            loss = backward(self, *arguments)
            gradients.append([p.grad.clone() for p in self.clipped if p.grad is not None])
            return loss

        Loop.backward = spy
        try:
            fitted = trained(
                train,
                val,
                PLAIN,
                {"bag": "instance", "tree": {"_target_": "tree", "leaf_size": 2, "beam": 1}}.get(head, head),
                epochs=1,
                folds=2,
                batch_size=7,
                accumulate=2,
                lr=1e-4,
            )
        finally:
            Loop.backward = backward
        found[head] = {
            "gradient": gradients[0],
            "weights": fitted.model.network.state_dict(),
            "scores": torch.tensor(fitted.held_out.scores),
        }
    return found
