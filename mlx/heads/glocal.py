"""GLOCAL: low-rank labels with global and local label manifolds."""

import warnings
from functools import partial
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import LABEL_TO_LABEL_GAIN, LABELS_DRAWN, Encode, Head, hidden_loss, uniform
from mlx.losses import Targets

_MOST_COLUMNS_OF_Z = 64
_ROUNDS, _DAMPING = 2, 0.7


class Glocal(Head):
    """Zhu, Kwok and Zhou, "Multi-Label Learning with Global and Local Label Correlation" (TKDE 2018).

    With f = U W'x, the paper's objective over its number of observed cells is the mean over rows of

        fit(y, U v) over the known cells / (known cells in an average row)
        + coupling |v - W'x|^2 / rank  +  ridge (|v|^2 / rank + mean U^2 + mean W^2)
        + (global_weight sum_m (n_m / n) f'L_m f  +  local_weight f'L_g f) / labels,

    where g is the row's group. A batch's loss is an unbiased estimate of it. V is never stored: each row's v is solved
    for, given U and W.

    With `learns_given`, which the squared objective does without, v is not solved for. It is W'x plus a learned map
    of the given cells' surprises, and that map is trained to predict the other cells. Where the rank allows a latent
    label for each label, U stays the identity: it could add nothing, and rare labels learn faster by themselves.

    Departures: the rows of each Z_m are normalised as they are used, not projected after a step; the manifold
    weights are the authors' lambda2 labels / n and lambda1 labels groups^2 / n; and `objective`, `laplacian` and
    `bias` have defaults other than the paper's, which are "squared", "paper" and false.

    Args:
        rank: The number of latent labels; at most the number of labels. Each Z_m has as many columns, up to 64.
        groups: Found by k-means on the encoder's features before training.
        laplacian: With "paper", L_m = Z_m Z_m' and Z_m minimises the penalty, which it does by turning away from
            the predictions until nothing is left of it. With "graph", Z_m Z_m' is fitted to the cosine similarities
            of the observed labels in group m, and L_m is the normalised Laplacian of that graph. The predictions
            then do not affect Z_m.
    """

    constants = {"logistic_steps": 6}
    learns_given = False  # For the pickles of releases that lacked the option.
    group_of_row: Tensor  # [training rows]
    label_scale: Tensor  # [groups, labels]: makes the mean product of two labels' cells their cosine.
    group_share: Tensor  # [groups]

    def __init__(
        self,
        width: int,
        labels: int,
        rank: int = 512,
        groups: int = 3,
        objective: Literal["logistic", "squared"] = "logistic",
        laplacian: Literal["graph", "paper"] = "graph",
        coupling: float = 4.0,
        global_weight: float = 3e-3,
        local_weight: float = 3e-3,
        ridge: float = 0.0,
        bias: bool = True,
        learns_given: bool = True,
    ) -> None:
        super().__init__(width, labels)
        require(min(rank, groups, coupling) > 0, "head.rank, head.groups and head.coupling must be positive")
        require(min(global_weight, local_weight, ridge) >= 0, "head weights and head.ridge must not be negative")
        self.rank = rank = min(rank, labels)
        self.objective, self.laplacian, self.coupling, self.ridge = objective, laplacian, coupling, ridge
        self.global_weight, self.local_weight = global_weight, local_weight
        self.learns_given = learns_given and objective == "logistic"
        self.floats_per_row = (groups + (8 if self.learns_given else rank)) * labels
        self.w = uniform(width, rank, fan_in=width)
        self.u = nn.Parameter(nn.init.orthogonal_(torch.empty(labels, rank), gain=(labels / rank) ** 0.5))
        self.z = nn.Parameter(0.1 * torch.rand(groups, labels, min(rank, _MOST_COLUMNS_OF_Z)))
        if self.learns_given:
            self.u = nn.Parameter(torch.eye(rank), requires_grad=False) if rank == labels else self.u
            self.inference = nn.Parameter(torch.zeros(labels, rank))
        self.bias = nn.Parameter(torch.zeros(labels), requires_grad=bias)
        self.known_per_row = float(labels)
        self.register_buffer("group_share", torch.full((groups,), 1 / groups))
        self.register_buffer("label_scale", torch.ones(groups, labels))
        self.register_buffer("group_of_row", torch.zeros(0, dtype=torch.long), persistent=False)

    def idle_options(self) -> dict[str, str]:
        if self.learns_given:
            return {"coupling": "the latent labels are solved for only with head.learns_given=false"}
        return (
            {"learns_given": "head.objective=squared solves for the latent labels"}
            if self.objective == "squared"
            else {}
        )

    @torch.no_grad()
    def setup(self, labels: Labels, encode: Encode) -> None:
        groups = k_means(encode().numpy(), len(self.group_share))
        self.group_of_row = torch.from_numpy(groups).long().to(self.u.device)
        self.known_per_row = max(float(labels.known_counts.sum() / len(labels)), 1e-6)
        for group in range(len(self.group_share)):
            rows = labels[np.flatnonzero(groups == group)]
            self.group_share[group] = len(rows) / len(labels)
            scale = (len(rows) + 1) / (rows.known_counts + 1) / np.sqrt(rows.priors())
            self.label_scale[group] = torch.from_numpy(scale)
        if self.bias.requires_grad:
            priors = torch.from_numpy(labels.priors())
            self.bias.copy_(priors.logit() if self.objective == "logistic" else 2 * priors - 1)

    def weights_to_shrink(self) -> list[Tensor]:
        return [self.w] if self.learns_given else []

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """Take over U, W and the biases. Z is learned anew, since the groups are new."""
        u, w = saved.u[label_map.old], saved.w
        label_map.copy(self.bias, saved.bias, 0)
        if not self.u.requires_grad:
            self.w[:, label_map.new] = w @ u.T
            if saved.learns_given:
                label_map.copy(self.inference, saved.inference @ saved.u.T, 0, 1)
            return
        if saved.rank > self.rank:  # Fewer labels allow less rank, and need no more.
            basis = torch.linalg.svd(u, full_matrices=False).Vh[: self.rank].T
            u, w = u @ basis, w @ basis
        self.u[label_map.new], self.w[:, : w.shape[1]] = F.pad(u, (0, self.rank - u.shape[1])), w

    def factors(self) -> Tensor:
        """Every Z_m, [groups, labels, rank], with rows of unit length; not negative for a graph."""
        return F.normalize(self.z.square() if self.laplacian == "graph" else self.z, dim=2)

    def forward(self, encoding: Encoding) -> Tensor:
        return F.linear(encoding.pooled @ self.w, self.u, self.bias)

    def complete(self, encoding: Encoding, targets: Targets) -> Tensor:
        mapped = encoding.pooled @ self.w
        if self.learns_given:
            return self._inferred(self(encoding), targets.values, targets.known)
        return F.linear(mapped + self.correction(mapped, targets), self.u, self.bias)

    def _inferred(self, scores: Tensor, values: Tensor, is_given: Tensor) -> Tensor:
        """The scores of v. What the hidden cells gain or lose by one round counts as a surprise in the next."""
        before, moved = scores.sigmoid(), scores
        surprises = (values - before) * is_given
        for _ in range(_ROUNDS + 1):
            surprises = torch.where(is_given, surprises, surprises.lerp(moved.sigmoid() - before, _DAMPING))
            moved = scores + LABEL_TO_LABEL_GAIN * surprises @ self.inference @ self.u.detach().T
        return moved

    @torch.no_grad()
    def correction(self, mapped: Tensor, targets: Targets) -> Tensor:
        """v - W'x, [batch, rank], for the v that minimises each row's objective.

        One Newton step is exact for the squared fit. The logistic fit takes a few steps with its curvature bounded
        by 1/4, each of which lowers the objective. At a minimum, v's own dependence on U and W adds no gradient.
        """
        squared, known = self.objective == "squared", targets.known.to(mapped.dtype) / self.known_per_row
        pull, shrink = 2 * self.coupling / self.rank, 2 * self.ridge / self.rank
        distinct = known[:1] if known.is_cpu and bool(targets.known.all()) else known
        curvature = (2 if squared else 0.25) * (self.u.T * distinct[:, None]) @ self.u
        curvature.diagonal(dim1=1, dim2=2).add_(pull + shrink)
        inverse = torch.linalg.inv_ex(curvature).inverse
        change = torch.zeros_like(mapped)
        for _ in range(1 if squared else self.constants["logistic_steps"]):
            scores = F.linear(mapped + change, self.u, self.bias)
            slope = 2 * (scores - (2 * targets.values - 1)) if squared else scores.sigmoid() - targets.values
            gradient = (slope * known) @ self.u + pull * change + shrink * (mapped + change)
            change -= gradient @ inverse[0] if len(inverse) == 1 else (gradient[:, None] @ inverse)[:, 0]
        return change

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        mapped = encoding.pooled @ self.w
        change = 0 * mapped if self.learns_given else self.correction(mapped, targets)
        latent = mapped + change
        scores = F.linear(latent, self.u, self.bias)
        if self.objective == "squared":
            misfit = (scores - (2 * targets.values - 1)).square()
        else:
            misfit = F.binary_cross_entropy_with_logits(scores, targets.values, reduction="none")
        terms = {"reconstruction": (misfit * targets.known).sum(dim=1).mean() / self.known_per_row}
        if self.learns_given:
            terms["hidden"] = hidden_loss(partial(self._inferred, scores.detach(), targets.values), targets, self.epoch)
        else:
            terms["coupling"] = self.coupling * change.square().mean()
        if self.ridge:
            terms["ridge"] = self.ridge * (latent.square().mean() + self.u.square().mean() + self.w.square().mean())
        return terms | self._manifold_terms(mapped @ self.u.T, targets)

    def roughness(self, predictions: Tensor, factors: Tensor) -> Tensor:
        """f'L_m f / labels for each group and row, [groups, batch], without forming any L_m."""
        if self.laplacian == "paper":
            return (predictions @ factors).square().sum(dim=2) / self.labels
        factors = factors.detach()
        degrees = factors @ factors.sum(dim=1)[..., None]
        smooth = (predictions @ (factors * degrees.rsqrt())).square().sum(dim=2)
        return (predictions.square().sum(dim=1) - smooth) / self.labels

    def _manifold_terms(self, predictions: Tensor, targets: Targets) -> dict[str, Tensor]:
        factors, group = self.factors(), self.group_of_row[targets.rows][None]
        roughness = self.roughness(predictions, factors)
        terms = {
            "global": self.global_weight * (self.group_share @ roughness).mean(),
            "local": self.local_weight * roughness.gather(0, group).mean(),
        }
        if self.laplacian == "graph":
            # |Z Z' - cosines|^2 up to a constant, from rank x rank products. Z alone learns from it.
            scaled = targets.values * self.label_scale[group[0]]
            agreement = (scaled @ factors).square().sum(dim=2) - scaled.square().sum(dim=1) + self.labels
            size = (factors.mT @ factors).square().sum(dim=(1, 2))[:, None]
            terms["graph"] = (size - 2 * agreement + self.labels).gather(0, group).mean() / self.labels**2
        return terms

    def pictures(self) -> dict[str, Tensor]:
        factors, u = self.factors()[:, :LABELS_DRAWN], self.u[:LABELS_DRAWN]
        local, directions = factors @ factors.mT, F.normalize(u, dim=1)
        latent = directions @ directions.T
        if self.learns_given:
            latent = (LABEL_TO_LABEL_GAIN * self.inference[:LABELS_DRAWN] @ u.T).fill_diagonal_(0)
        return {
            "correlations/latent": latent,
            "correlations/global": (self.group_share[:, None, None] * local).sum(dim=0),
            **{f"correlations/group_{group}": matrix for group, matrix in enumerate(local)},
        }


def k_means(features: np.ndarray, groups: int) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    seed = int(torch.randint(2**31, ()))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # An empty group does no harm.
        return KMeans(min(groups, len(features)), n_init=1, random_state=seed).fit_predict(features)
