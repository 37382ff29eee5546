"""An autoregressive decoder of label sequences."""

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
from mlx.heads.base import Encode, Head, hidden_loss
from mlx.heads.beam import Found, State, beam_search
from mlx.losses import Targets


class Seq2Seq(Head):
    """A recurrent decoder that attends over the encoder's tokens, emitting labels until it ends the sequence.

    After Yang et al., "SGM: Sequence Generation Model for Multi-Label Classification" (COLING 2018). Departures: the
    GRU does not feed attention back, and a step's logits are corrections to a sigmoid layer that trains alongside. In
    frequency order there is no softmax: each step goes through the remaining labels in order, and emits the first
    whose own sigmoid says yes. Each set then has exactly one sequence, and unknown labels can be left out of the loss
    without making the end of the sequence likelier.

    Args:
        order: "frequency" emits from frequent to rare. "free" trains on prefixes in random order toward all the
            remaining labels alike, as in OCD (Tsai and Lee, AAAI 2020) but with true prefixes, not sampled ones.
        global_embedding: SGM's gate between the last label's embedding and the mean one under its step's
            probabilities.
        beams: 1 is greedy.
        scores: Each label's probability under the "decoder", by beam search; or the "sigmoid" layer's, which is faster.
        learns_given: Also train the decoder to start from a row's given labels, and to score the others at once.
    """

    uses_tokens = True
    constants = {"negligible_mass": 1e-3}
    learns_given = False  # For the pickles of releases that lacked the option.
    by_frequency: Tensor  # [labels]: the label at each of the decoder's own positions.
    longest: Tensor

    def __init__(
        self,
        width: int,
        labels: int,
        hidden: int = 64,
        order: Literal["frequency", "free"] = "frequency",
        global_embedding: bool = False,
        beams: int = 5,
        scores: Literal["decoder", "sigmoid"] = "decoder",
        learns_given: bool = True,
    ) -> None:
        super().__init__(width, labels)
        require(hidden > 0 and beams > 0, "head.hidden and head.beams must be positive")
        self.ordered, self.beams, self.scores = order == "frequency", beams, scores
        self.floats_per_row = 8 * beams * (labels + hidden)
        self.sigmoid = nn.Linear(width, labels)
        self.embedding = nn.Embedding(labels + 1, hidden)  # The last one starts a sequence.
        self.gate = nn.Linear(2 * hidden, hidden) if global_embedding else None
        self.initial, self.recurrent = nn.Linear(width, hidden), nn.GRU(hidden, hidden, batch_first=True)
        self.query, self.context = nn.Linear(hidden, width, bias=False), nn.Linear(width, hidden)
        self.mix, self.output = nn.Linear(hidden, hidden), nn.Linear(hidden, labels + 1)  # The last one ends it.
        self.learns_given = learns_given
        if learns_given:
            self.given_embedding, self.given_output = nn.Embedding(labels, hidden), nn.Embedding(labels, hidden)
            nn.init.zeros_(self.given_output.weight)
        self.register_buffer("by_frequency", torch.arange(labels))
        self.register_buffer("longest", torch.tensor(labels))

    @torch.no_grad()
    def setup(self, labels: Labels, encode: Encode) -> None:
        priors = labels.priors()
        self.by_frequency.copy_(torch.from_numpy(np.argsort(-priors, kind="stable")))
        self.sigmoid.bias.copy_(torch.from_numpy(priors).logit())
        most = int(labels.positive.sum(axis=1).max())
        self.longest.fill_(min(self.labels, 2 * most if labels.unknown.nnz else most))

    def weights_to_shrink(self) -> list[Tensor]:
        return [self.sigmoid.weight, self.context.weight, self.output.weight]

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """The shared labels stay in the order that the decoder has learned, and new ones follow them."""
        old_places = saved.by_frequency.argsort()[label_map.old]
        places = (self.by_frequency.argsort() + saved.labels).index_put((label_map.new,), old_places)
        self.by_frequency.copy_(places.argsort())
        new_places = self.by_frequency.argsort()[label_map.new]
        old_places = F.pad(old_places, (0, 1), value=saved.labels)  # The last place starts or ends a sequence.
        in_decoder = LabelMap(old_places, F.pad(new_places, (0, 1), value=self.labels))
        rows, theirs = {"sigmoid": label_map, "embedding": in_decoder, "output": in_decoder}, saved.state_dict()
        rows |= dict.fromkeys(["given_embedding", "given_output"] if saved.learns_given else [], label_map)
        for name, weight in self.named_parameters():
            if (layer := name.partition(".")[0]) in rows:
                rows[layer].copy(weight, theirs[name], 0)
            elif name in theirs:
                label_map.copy(weight, theirs[name])

    def forward(self, encoding: Encoding) -> Tensor:
        if self.scores == "sigmoid":
            return self.sigmoid(encoding.pooled)
        marginals = self.search(encoding).marginals
        # The sum can pass 1 by a little, where this stays finite and keeps rising.
        return marginals.clamp(min=1e-30).log() - F.softplus(1 - marginals, beta=100).log()

    def complete(self, encoding: Encoding, targets: Targets) -> Tensor:
        if not self.learns_given:
            return self(encoding)
        scores = self._conditioned(encoding, targets.values, targets.known)
        return torch.where(targets.known.any(dim=1, keepdim=True), scores, self(encoding))

    def _conditioned(self, encoding: Encoding, values: Tensor, is_given: Tensor) -> Tensor:
        """One step of the decoder, which reads the given labels' surprises in place of a last label."""
        base = self.sigmoid(encoding.pooled).detach()
        surprises = (values - base.sigmoid()) * is_given
        read, state = (surprises @ self.given_embedding.weight)[:, None], self.start(encoding)[0]
        hidden = self.recurrent(read, state.transpose(0, 1).contiguous())[0]
        return base + (self._attended(encoding, hidden) + read)[:, 0] @ self.given_output.weight.T

    def decode(self, encoding: Encoding) -> Tensor:
        return self.search(encoding).sets

    @torch.no_grad()
    def search(self, encoding: Encoding) -> Found:
        step = partial(self.step, encoding, self._base(encoding))
        if not torch.compiler.is_exporting():  # An export cannot read a tensor's value, so it goes by the last search.
            self.most_steps = int(self.longest)
        limits = (self.beams, self.most_steps, not self.ordered, self.constants["negligible_mass"])
        found = beam_search(step, self.start(encoding), self.labels, *limits)
        return Found(*(part[:, self.by_frequency.argsort()] for part in found))

    def start(self, encoding: Encoding) -> State:
        """The hidden state, and the last step's mean embedding; both [batch, 1, hidden]."""
        hidden = torch.tanh(self.initial(encoding.pooled))[:, None]
        return hidden, self.embedding.weight[-1].expand_as(hidden)

    def step(
        self, encoding: Encoding, base: Tensor, state: State, last: Tensor, emitted: Tensor
    ) -> tuple[Tensor, State]:
        """One step of each beam, as `beam_search` calls it."""
        logits, state = self._advance(encoding, base, state, last, emitted)
        return self._log_next(logits, last, emitted), state

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        values, known = targets.values[:, self.by_frequency], targets.known[:, self.by_frequency]
        positive = targets.positive[:, self.by_frequency]
        base, sizes = self._base(encoding), positive.sum(dim=1)
        places = torch.arange(self.labels, device=values.device)
        priority = torch.rand_like(values) if self.training and not self.ordered else places / self.labels
        sequence = (priority - positive.float()).argsort(dim=1)  # The positives first; what follows is padding.
        steps = torch.arange(targets.most_positives() + 1, device=values.device)
        last = F.pad(sequence[:, : len(steps) - 1], (1, 0), value=self.labels)
        emitted = sequence.argsort(dim=1)[:, None] < steps[:, None]
        logits = self._teacher_forced(encoding, base, last, emitted)

        if self.ordered:  # Each label is decided at exactly one step: the one after the last positive before it.
            deciding_step = positive.cumsum(dim=1) - positive.long()
            decided = logits[..., :-1].gather(1, deciding_step[:, None])[:, 0]
            decoder = F.binary_cross_entropy_with_logits(decided, values, known.to(values))
        else:
            log_next = self._log_next(logits, last, emitted | ~known[:, None])
            wanted = torch.cat([values[:, None] * ~emitted, (steps == sizes[:, None])[..., None]], dim=2)
            wanted = F.normalize(wanted, p=1, dim=2)
            divergence = torch.xlogy(wanted, wanted) - wanted * log_next.masked_fill(wanted == 0, 0)
            decoder = divergence.sum(dim=(1, 2)).mean() / self.labels
        terms = {"decoder": decoder, "sigmoid": F.binary_cross_entropy_with_logits(base, values, known.to(values))}
        if self.learns_given:
            pooled, tokens, mask = encoding
            fixed = Encoding(pooled.detach(), None if tokens is None else tokens.detach(), mask)
            terms["hidden"] = hidden_loss(partial(self._conditioned, fixed, targets.values), targets, self.epoch)
        return terms

    def _base(self, encoding: Encoding) -> Tensor:
        return self.sigmoid(encoding.pooled)[:, self.by_frequency]

    def _teacher_forced(self, encoding: Encoding, base: Tensor, last: Tensor, emitted: Tensor) -> Tensor:
        """[batch, steps, labels + 1] logits along given sequences."""
        state = self.start(encoding)
        if self.gate is None:
            hidden, _ = self.recurrent(self.embedding(last), state[0].transpose(0, 1).contiguous())
            return self._logits(encoding, base, hidden)
        steps = []
        for step_last, step_emitted in zip(last.split(1, dim=1), emitted.split(1, dim=1), strict=True):
            logits, state = self._advance(encoding, base, state, step_last, step_emitted)
            steps.append(logits)
        return torch.cat(steps, dim=1)

    def _advance(
        self, encoding: Encoding, base: Tensor, state: State, last: Tensor, emitted: Tensor
    ) -> tuple[Tensor, State]:
        (hidden, mean), embedded = state, self.embedding(last)
        if self.gate is not None:
            embedded = torch.lerp(embedded, mean, self.gate(torch.cat([embedded, mean], dim=2)).sigmoid())
        hidden = self.recurrent(embedded.flatten(0, 1)[:, None], hidden.flatten(0, 1)[None])[0].reshape(hidden.shape)
        logits = self._logits(encoding, base, hidden)
        if self.gate is not None:
            mean = self._log_next(logits, last, emitted)[..., :-1].exp() @ self.embedding.weight[:-1]
        return logits, (hidden, mean)

    def _logits(self, encoding: Encoding, base: Tensor, hidden: Tensor) -> Tensor:
        """[batch, n, hidden] -> [batch, n, labels + 1]."""
        return self.output(self._attended(encoding, hidden)) + F.pad(base, (0, 1))[:, None]

    def _attended(self, encoding: Encoding, hidden: Tensor) -> Tensor:
        pooled, tokens, mask = encoding
        attended = pooled[:, None]
        if tokens is not None and mask is not None:
            keys = tokens[:, None]  # One attention head, whose axis ONNX requires.
            queries = self.query(hidden)[:, None]
            attended = F.scaled_dot_product_attention(queries, keys, keys, mask[:, None, None])[:, 0]
        return F.gelu(self.mix(hidden) + self.context(attended))

    def _log_next(self, logits: Tensor, last: Tensor, barred: Tensor) -> Tensor:
        """Log-probabilities of the next label, with the end of the sequence last."""
        if not self.ordered:
            return logits.masked_fill(F.pad(barred, (0, 1)), -torch.inf).log_softmax(dim=2)
        passed = torch.arange(self.labels, device=last.device) <= last.where(last < self.labels, -1)[..., None]
        none_before = F.pad(F.logsigmoid(-logits[..., :-1]).masked_fill(passed, 0).cumsum(dim=2), (1, 0))
        return none_before + F.pad(F.logsigmoid(logits[..., :-1]).masked_fill(passed, -torch.inf), (0, 1))
