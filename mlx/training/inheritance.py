"""Starting from a trained model, on data whose labels may differ."""

import hashlib
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from mlx.datasets import Dataset, Labels
from mlx.datasets.dataset import input_of, row_keys
from mlx.datasets.labels import fold
from mlx.encoders import Encoder
from mlx.errors import MlxError, listing
from mlx.heads.base import Kept
from mlx.model import Model
from mlx.network import Network
from mlx.training import svm

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """A model on the CPU; and, if its run is at hand, the fold that each of its rows was held out in, by row key."""

    model: Model
    fold_of_key: dict[str, int] = field(default_factory=dict)

    def _old_folds(self, train: Dataset) -> np.ndarray:
        """[rows], with -2 for an input that the model has not seen."""
        by_input = {input_of(key): own for key, own in self.fold_of_key.items() if input_of(key)}
        return np.array([by_input.get(input_of(key), -2) for key in row_keys(train)])

    def warn_if_learned(self, dataset: Dataset) -> None:
        """For rows that are about to be judged as new."""
        old = self._old_folds(dataset)
        if learned := int((old > -2 if len(self.model.network.heads) > 1 else old == -1).sum()):
            log.warning(
                f"{dataset.source}: the saved model was trained on {learned:,} of its {len(dataset):,} inputs, "
                "which flatters their scores"
            )

    def passed_on(self, folds: int) -> dict[str, int]:
        """`fold_of_key` for a model that started here. With another number of folds, all have learned every row."""
        return self.fold_of_key if folds == len(self.model.network.heads) else dict.fromkeys(self.fold_of_key, -1)

    def keep_folds(self, train: Dataset, fold_of_row: np.ndarray, count: int) -> np.ndarray:
        """Put rows that the model has seen back in their folds, since a score is no test of a row that was learned."""
        old = self._old_folds(train)
        kept = np.where(old > -2, old, fold_of_row)
        same_count = count == len(self.model.network.heads)
        if same_count and train.groups is None and set(kept) == set(fold_of_row):
            return kept
        if learned := int(((old > -2) & (fold_of_row >= 0) & ~(same_count & (old == fold_of_row))).sum()):
            log.warning(
                f"the init model has learned {learned:,} of the held-out rows, which flatters the val figures and "
                "skews the thresholds; keep its trainer.folds, or say trainer.folds=1 with new rows as data.val"
            )
        return fold_of_row

    def restore(self, encoder: Encoder) -> None:
        """Give a new encoder the model's preprocessing and layers."""
        with tempfile.TemporaryDirectory() as folder:
            encoder.restore(self.model.encoder.save(Path(folder)), Path(folder))

    def fill_encoders(self, encoders: Sequence[Encoder]) -> None:
        saved = self.model.network.encoders
        for index, encoder in enumerate(encoders):
            encoder.load_state_dict(saved[index % len(saved)].state_dict())

    def kept(self, names: list[str]) -> Kept:
        old = {fold(name): place for place, name in enumerate(self.model.labels)}
        pairs = [(old[fold(name)], place) for place, name in enumerate(names) if fold(name) in old]
        return Kept(*torch.tensor(pairs, dtype=torch.long).view(-1, 2).unbind(dim=1))

    @torch.no_grad()
    def fill_heads(self, network: Network, training_labels: list[Labels]) -> None:
        saved, names = self.model.network, training_labels[0].names
        kept = self.kept(names)
        if type(saved.heads[0]) is not type(network.heads[0]) or not len(kept.old):
            log.warning("only the encoder starts from the init model, whose head or labels are all different")
            return
        for index, (head, labels) in enumerate(zip(network.heads, training_labels, strict=True)):
            # A head suits only the encoder that it was trained with.
            source = 0 if len(network.encoders) == 1 < len(saved.encoders) else index % len(saved.heads)
            try:
                head.cpu().inherit(saved.heads[source], kept, labels)
            except MlxError as error:
                raise MlxError(f"init: {error}") from error
            head.to(network.device)
        added, dropped = np.delete(names, kept.new.numpy()), np.delete(self.model.labels, kept.old.numpy())
        log.info(f"kept the weights of {len(kept.old):,} labels; new labels: {listing(added) or 'none'}")
        if len(dropped):
            log.warning(f"the new data lacks these labels, so the new model will too: {listing(dropped)}")

    def svm_weights(self, train: Dataset) -> np.ndarray | None:
        """The skip path, for `svm.solve` to stay near. None if it has seen these rows, as all folds share it."""
        path = self.model.network.skip_path
        if path is None or (self._old_folds(train) > -2).mean() > 0.05:
            return None
        weights = torch.from_numpy(svm.untrained(len(path.weight), len(train.truth.names)))
        self.kept(train.truth.names).copy(weights, torch.cat([path.weight, path.bias[None]]), 1)
        return weights.numpy()

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for weight in self.model.network.parameters():
            digest.update(weight.detach().numpy().tobytes())
        return digest.hexdigest()
