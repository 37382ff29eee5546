"""Which encoder, head, loss and decision rule make up a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mlx.components import Choice, Component
from mlx.errors import require
from mlx.heads import Head

_DEFAULT_ENCODERS = {"features": "mlp", "text": "tfidf", "image": "timm"}


@dataclass(frozen=True)
class Architecture:
    encoder: Component
    head: Component
    loss: Component | None
    decision: Component

    def __post_init__(self) -> None:
        head: Any = self.head.cls
        name = f"head={self.head.name}"
        require(issubclass(head, Head), f"{name} is not a subclass of mlx.heads.Head")
        if self.loss:
            require(head.takes_loss, f"{name} has a loss of its own, so loss={self.loss.name} makes no sense with it")
            reason = "needs a loss with a cost for each label by itself, such as bce, focal or asl"
            require(issubclass(self.loss.cls, head.takes_loss), f"{name} {reason}, not loss={self.loss.name}")
        decodes = head.decodes() or not self.decision.build().needs_sets
        require(decodes, f"decision={self.decision.name} needs a head that decodes label sets, which {name} does not")

    @classmethod
    def choose(
        cls,
        kind: str,
        encoder: Choice | None = None,
        head: Choice = "linear",
        loss: Choice | None = None,
        decision: Choice = "balanced_f1",
    ) -> "Architecture":
        """For inputs of `kind`. An encoder or loss that is None, or options without a `_target_`, gets the default."""
        if encoder is None or (isinstance(encoder, Mapping) and not encoder.get("_target_")):
            options = dict(encoder or {})
            pretrained = kind == "text" and options.keys() & {"name", "frozen", "max_length"}
            encoder = options | {"_target_": "transformer" if pretrained else _DEFAULT_ENCODERS[kind]}
        chosen_encoder, chosen_head = Component.of("encoder", encoder), Component.of("head", head)
        takes = getattr(chosen_encoder.cls, "kind", None)
        advice = "" if takes == "features" else f"; name the column with data.{takes}="
        require(takes == kind, f"encoder={chosen_encoder.name} takes {takes} inputs, but the data holds {kind}{advice}")
        if loss is None or (isinstance(loss, Mapping) and not loss.get("_target_")):
            options = {key: value for key, value in (loss or {}).items() if key != "_target_"}
            loss = options | {"_target_": "bce"} if options or getattr(chosen_head.cls, "takes_loss", None) else None
        chosen_loss = Component.of("loss", loss) if loss else None
        return cls(chosen_encoder, chosen_head, chosen_loss, Component.of("decision", decision))

    def build_head(self, width: int, labels: int) -> Head:
        return self.head.build(width, labels, *([self.loss.build()] if self.loss else []))

    def saved(self) -> dict[str, Any]:
        return {group: component and component.saved() for group, component in vars(self).items()}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any], trust: Iterable[type | str]) -> "Architecture":
        trust = list(trust)
        return cls(**{group: part and Component.from_saved(group, part, trust) for group, part in saved.items()})
