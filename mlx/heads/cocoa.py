"""COCOA: each label coupled with others in three-class problems."""

from typing import Literal, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import LABELS_DRAWN, Encode, Head, uniform
from mlx.losses import Targets

_EXPONENTS = {"none": 0.0, "sqrt": 0.5, "weights": 1.0, "undersample": 1.0}


class Cocoa(Head):
    """Zhang, Li, Yang and Liu, "Towards Class-Imbalance Aware Multi-Label Learning" (IJCAI 2015; TCYB 2022).

    For label j and partner k a row is of class 2 if it has j, class 1 if it has only k, and class 0 otherwise. The
    score is the mean of P(class 2) over the partners, returned as log-odds so that it never saturates.

    Departures: each pair's learner is a softmax layer, not a tree. Undersampling draws afresh at every step. Where
    j is negative and k unknown, classes 0 and 1 are not told apart.

    Args:
        partners: K; at most the number of other labels.
        balance: Within a pair, "undersample" the classes to the smallest, as in the paper; give them equal
            "weights"; weight them by the "sqrt" of that; or "none".
        binary_learner: Add a two-class learner for j alone, as in the 2015 version.
        aggregation: "frequency" weights each pair by how many positives its partner has.
        pairing: "cooccurring" takes the partners that share the most rows with j.
    """

    partner: Tensor  # [pairs, labels]
    coupled: Tensor  # [pairs, labels]: 1 for three classes, 0 for a pair that falls back to two.
    log_share: Tensor  # [pairs, labels]: each pair's part in the score.
    keep: Tensor  # [4, pairs, labels]: the share kept of classes 0, 1, 2, and of negatives whose partner is unknown.
    scale: Tensor  # [pairs, labels]: brings a pair's mean weight back to 1.

    def __init__(
        self,
        width: int,
        labels: int,
        partners: int = 10,
        balance: Literal["undersample", "weights", "sqrt", "none"] = "sqrt",
        binary_learner: bool = False,
        aggregation: Literal["mean", "frequency"] = "mean",
        pairing: Literal["random", "cooccurring"] = "random",
    ) -> None:
        super().__init__(width, labels)
        require(partners > 0, "head.partners must be positive")
        self.partners = min(partners, labels - 1)
        self.balance, self.aggregation, self.pairing = balance, aggregation, pairing
        shape = (self.partners + (binary_learner or labels == 1), labels)
        self.floats_per_row = 8 * shape[0] * labels
        # Class 0 has logit 0, so a pair needs two: class 2's, then class 1's.
        self.weight, self.bias = uniform(2, *shape, width, fan_in=width), nn.Parameter(torch.zeros(2, *shape))
        self.register_buffer("partner", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("coupled", torch.zeros(shape))
        self.register_buffer("log_share", torch.zeros(shape))
        self.register_buffer("keep", torch.ones(4, *shape))
        self.register_buffer("scale", torch.ones(shape))

    @torch.no_grad()
    def setup(self, labels: Labels, encode: Encode) -> None:
        partner = _random_partners(self.labels, self.partners)
        if self.pairing == "cooccurring":
            partner = _cooccurring_partners(labels, partner)
        # The binary learner is a label paired with itself, whose class 1 is empty.
        partner = np.vstack([partner, np.arange(self.labels)])[: len(self.partner)]
        self._couple(labels, partner)

    def weights_to_shrink(self) -> list[Tensor]:
        return [self.weight]

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """A kept label keeps its pairs. Those that it gains, or whose partner is gone, start from its old weights."""
        new_label = torch.full((saved.labels,), -1).index_put((label_map.old,), label_map.new)
        partner, shared = self.partner.clone(), min(self.partners, saved.partners)
        for old, new in zip(label_map.old.tolist(), label_map.new.tolist(), strict=True):
            before, drawn = new_label[saved.partner[:shared, old]].tolist(), partner[: self.partners, new].tolist()
            spare = (label for label in drawn if label not in before)
            before += [-1] * (self.partners - shared)
            partner[: self.partners, new] = torch.tensor([next(spare) if label < 0 else label for label in before])
        self._couple(labels, partner.numpy())
        slots = torch.arange(len(partner)) % len(saved.partner)
        slots[self.partners :] = len(saved.partner) - 1
        label_map.copy(self.weight, saved.weight[:, slots], 2)
        label_map.copy(self.bias, saved.bias[:, slots], 2)

    def _couple(self, labels: Labels, partner: np.ndarray) -> None:
        self.partner.copy_(torch.from_numpy(partner))
        counts = torch.from_numpy(_class_counts(labels, partner))
        coupled = (counts[:2] > 0).all(dim=0)
        positives = counts[2]
        negatives = torch.from_numpy(labels.known_counts) - positives
        partner_share = torch.where(coupled, counts[1] / counts[:2].sum(dim=0), 0)
        sizes = torch.stack([negatives * (1 - partner_share), negatives * partner_share, positives])
        smallest = sizes.where(sizes > 0, torch.inf).amin(dim=0)
        keep = torch.where(sizes > 0, smallest / sizes, 1) ** _EXPONENTS[self.balance]
        self.keep.copy_(torch.cat([keep, torch.lerp(keep[0], keep[1], partner_share)[None]]))
        self.scale.copy_((sizes.sum(dim=0) / (keep * sizes).sum(dim=0)).nan_to_num(1))
        self.coupled.copy_(coupled)

        log_priors = (keep * (sizes + 0.5)).log()
        self.bias.copy_(log_priors[[2, 1]] - log_priors[0])
        exponent = 1 if self.aggregation == "frequency" else 0
        shares = torch.from_numpy(labels.positive_counts + 0.5)[partner] ** exponent
        self.log_share.copy_((shares / shares.sum(dim=0)).log())

    def pair_logits(self, encoding: Encoding) -> tuple[Tensor, Tensor]:
        """The log-odds of class 2 against the others, and of class 1 against class 0; both [batch, pairs, labels]."""
        logits = F.linear(encoding.pooled, self.weight.flatten(0, 2), self.bias.flatten())
        positive, partner = logits.unflatten(1, self.bias.shape).unbind(dim=1)
        return torch.addcmul(positive, self.coupled, F.softplus(partner), value=-1), partner

    def forward(self, encoding: Encoding) -> Tensor:
        logits, _ = self.pair_logits(encoding)
        log_yes = F.logsigmoid(logits) + self.log_share
        return log_yes.logsumexp(dim=1) - (log_yes - logits).logsumexp(dim=1)

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        """Return the three-class cross-entropy as two terms: class 2 against the rest, and class 1 against class 0."""
        label_logits, partner_logits = self.pair_logits(encoding)
        values, known = targets.values[:, None], targets.known.to(label_logits.dtype)
        partner, partner_known = (self._of_partners(part) for part in (targets.values, known))
        partner_known = partner_known * self.coupled
        as_positive, as_negative = values, (1 - values) * known[:, None]
        if self.balance != "none":
            by_class = torch.lerp(self.keep[3], torch.lerp(self.keep[0], self.keep[1], partner), partner_known)
            as_positive = as_positive * self._weights(self.keep[2].expand_as(partner))
            as_negative = as_negative * self._weights(by_class)
        weight = as_positive + as_negative
        return {
            "label": _cross_entropy(label_logits, as_positive / weight.clamp(min=1e-12), weight),
            "partner": _cross_entropy(partner_logits, partner, as_negative * partner_known),
        }

    def pictures(self) -> dict[str, Tensor]:
        """In a label's row, each partner has the cosine between the directions of the pair's two classes."""
        of_label, of_partner = self.weight[:, :, :LABELS_DRAWN]
        cosines = F.cosine_similarity(of_label, of_partner, dim=2) * self.coupled[:, :LABELS_DRAWN]
        by_partner = cosines.new_zeros(cosines.shape[1], self.labels).scatter(
            1, self.partner.T[:LABELS_DRAWN], cosines.T
        )
        return {"couplings": by_partner[:, :LABELS_DRAWN]}

    def _of_partners(self, cells: Tensor) -> Tensor:
        return cells.gather(1, self.partner.view(1, -1).expand(len(cells), -1)).unflatten(1, self.partner.shape)

    def _weights(self, keep: Tensor) -> Tensor:
        return (torch.rand_like(keep) < keep if self.balance == "undersample" and self.training else keep) * self.scale


def _cross_entropy(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target.expand_as(logits), weight.expand_as(logits))


def _random_partners(labels: int, count: int) -> np.ndarray:
    """[count, labels] distinct other labels for each label, by Floyd's sampling, which needs no labels x labels."""
    steps = torch.empty(count, labels, dtype=torch.long)
    for slot, most in enumerate(range(labels - count, labels)):
        drawn = torch.randint(1, most + 1, (labels,))
        steps[slot] = drawn.masked_fill((steps[:slot] == drawn).any(dim=0), most)
    return ((torch.arange(labels) + steps) % labels).numpy()


def _cooccurring_partners(labels: Labels, fallback: np.ndarray) -> np.ndarray:
    """Return the labels that share the most rows with each, filled up from `fallback` [count, labels]."""
    count, total = fallback.shape
    owners = np.tile(np.arange(total), count)
    spare = sparse.csr_array((np.full(fallback.size, 0.5), (owners, fallback.ravel())), shape=(total, total))
    pairs = (labels.positive.T @ labels.positive + spare).tocoo()
    order = np.lexsort((-pairs.data, pairs.row == pairs.col, pairs.row))
    first = np.searchsorted(pairs.row[order], np.arange(total))
    return pairs.col[order][first + np.arange(count)[:, None]]


def _class_counts(labels: Labels, partner: np.ndarray) -> np.ndarray:
    """[3, pairs, labels]: how many rows are known to be of each class."""
    positive, unknown = labels.positive.tocsc(), labels.unknown.tocsc()
    not_negative = positive + unknown
    positives, others = positive.sum(axis=0), not_negative.sum(axis=0)
    counts = []
    for slot in partner:
        neither = len(labels) - others - others[slot] + (not_negative * not_negative[:, slot]).sum(axis=0)
        counts.append([neither, positives[slot] - (not_negative * positive[:, slot]).sum(axis=0), positives])
    return np.array(counts, float).transpose(1, 0, 2)
