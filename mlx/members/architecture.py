"""Which encoder, head, loss and decision rule make up a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlx.base.components import Choice, Component, builtin, is_plain_torch, plain
from mlx.base.errors import listing, nearest, require
from mlx.calibration import Rule
from mlx.datasets import Bags, Combined
from mlx.datasets.modalities import modalities, modality
from mlx.encoders import Encoder
from mlx.encoders.bag import BagEncoder
from mlx.heads import Head
from mlx.losses import Loss
from mlx.losses.wrapper import AbsentLoss

GROUPS = ("encoder", "head", "loss", "decision")


@dataclass(frozen=True)
class Architecture:
    """The components of a model.

    Attributes:
        input_encoders: With several inputs, the encoder for each kind of them; `encoder` is then their fusion.
        input_lrs: The learning rate for a kind's encoders, where the user gave one. It is not saved.
        of_bags: The rows are bags, and `encoder` is that of an instance.
        has_default_head: The user named no head, so it may still follow what the encoder finds in the data.
    """

    encoder: Component
    head: Component
    loss: Component | None
    decision: Component
    input_encoders: dict[str, Component] = field(default_factory=dict)
    input_lrs: dict[str, float] = field(default_factory=dict)
    of_bags: bool = False
    has_default_head: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        head: Any = self.head.cls
        name = f"head={self.head.title}"
        require(issubclass(head, Head), f"{name} is not a subclass of mlx.heads.Head")
        if self.loss:
            require(head.takes_loss, f"{name} has a loss of its own, so loss={self.loss.title} makes no sense with it")
            require(issubclass(self.loss.cls, Loss), f"loss={self.loss.name} is not a torch module or a function")
            reason = "needs a loss with a cost for each label by itself, such as bce, focal or asl"
            require(issubclass(self.loss.cls, head.takes_loss), f"{name} {reason}, not loss={self.loss.title}")
        require(issubclass(self.decision.cls, Rule), f"decision={self.decision.name} is not a subclass of Rule")
        decodes = head.decodes() or not self.decision.build().needs_sets
        require(decodes, f"decision={self.decision.name} needs a head that decodes label sets, which {name} does not")
        for kind, rate in self.input_lrs.items():
            setting, is_frozen = modality(kind).encoder_setting, self.input_encoders[kind].options.get("frozen")
            require(type(rate) in (int, float) and rate >= 0, f"{setting}.lr must be 0 or more, not {rate!r}")
            require(not is_frozen, f"{setting}.lr has no effect with {setting}.frozen=true")

    @classmethod
    def choose(
        cls,
        kind: str | Sequence[str],
        encoder: Choice | None = None,
        head: Choice | None = None,
        loss: Choice | None = None,
        decision: Choice | None = None,
        **input_encoders: Choice | None,
    ) -> "Architecture":
        """Fill in the defaults for some inputs, and check that the components suit them and each other.

        Args:
            kind: The kind of input, or with several inputs the kind of each, as in `Inputs.kinds`.
            encoder, head, loss, decision: A name, a class, a torch module, or a mapping of options with one of these
                under `_target_`. None, or options without a `_target_`, gets the default.
                The default head is "instance" for bags, series and windows, and otherwise "linear".
                An encoder's name may also be that of a pretrained model on the hub, or its folder.
            input_encoders: `text_encoder`, `image_encoder` and `feature_encoder`, which also take the option `lr`.
        """
        kinds = [kind] if isinstance(kind, str) else list(kind)
        require(Combined.kind not in kinds, "with several inputs, give the kind of each, as `inputs.kinds` lists them")
        is_windowed = any(
            encoder_options(choice).get("windows") not in (None, 1) for choice in [encoder, *input_encoders.values()]
        )
        usual_head = "instance" if is_windowed else modality(kinds[0]).default_head
        chosen_head = with_default("head", head, usual_head)
        of_bags, kinds = Bags.kind in kinds, [other for other in kinds if other != Bags.kind]
        loss = _as_choice(loss)
        if isinstance(loss, dict) and (loss or getattr(chosen_head.cls, "takes_loss", None)):
            loss = {"_target_": "bce"} | loss
        rest = (
            chosen_head,
            Component.of("loss", loss) if loss else None,
            with_default("decision", decision, "balanced_f1"),
        )
        given = encoder_choices(kinds, encoder, input_encoders)
        if len(kinds) == 1:
            return cls(
                _encoder(kinds[0], given[kinds[0]], "encoder"), *rest, of_bags=of_bags, has_default_head=not head
            )
        rates = {
            kind: choice.pop("lr") for kind, choice in given.items() if isinstance(choice, dict) and "lr" in choice
        }
        encoders = {kind: _encoder(kind, choice, modality(kind).encoder_setting) for kind, choice in given.items()}
        return cls(encoders.pop(Combined.kind), *rest, encoders, rates, has_default_head=not head)

    @property
    def components(self) -> dict[str, Component]:
        """Each component under the override that chooses it."""
        inputs = {modality(kind).encoder_setting: encoder for kind, encoder in self.input_encoders.items()}
        others = {"head": self.head, "loss": self.loss, "decision": self.decision}
        return {"encoder": self.encoder} | inputs | {name: part for name, part in others.items() if part}

    def with_head(self, head: Component) -> "Architecture":
        """Return the architecture of a further network on the same encoder, with the default loss."""
        loss = Component.of("loss", "bce") if getattr(head.cls, "takes_loss", None) else None
        decision = Component.of("decision", "balanced_f1") if self.decision.build().needs_sets else self.decision
        return replace(self, head=head, loss=loss, decision=decision)

    def for_fitted(self, encoder: Encoder) -> "Architecture":
        """Return it with the default head for instances, if the encoder has found that its texts need windows."""
        has_instances = any(part.has_instances for part in [encoder, *encoder.input_encoders().values()])
        return replace(self, head=Component.of("head", "instance")) if self.has_default_head and has_instances else self

    def build_encoder(self) -> Encoder:
        encoder = self.encoder.build()
        if self.input_encoders:
            encoder.choices, encoder.learning_rates = self.input_encoders, self.input_lrs
        return BagEncoder(encoder) if self.of_bags else encoder

    def build_head(self, width: int, labels: int) -> Head:
        return self.head.build(width, labels, *([self.loss.build()] if self.loss else []))

    @property
    def own_code(self) -> list[Any]:
        """The classes and modules of its parts, with which `trust=` would load a model of this architecture."""
        return [part.options["module"] if part.is_wrapper else part.cls for part in self.components.values()]

    def with_built_modules(self, encoder: Encoder, head: Head | None) -> "Architecture":
        """Return a copy that holds the user's torch modules as they were built, in place of what made them."""
        by_kind: dict[Any, Any] = {part.kind: part for part in encoder.input_encoders().values()}

        def holding(component: Component, wrapper: Any) -> Component:
            options = component.options | {"module": wrapper.wrapped} if component.is_wrapper else component.options
            return replace(component, options=options)

        inputs = {kind: holding(part, by_kind[kind]) for kind, part in self.input_encoders.items()}
        return replace(
            self, encoder=holding(self.encoder, encoder.unwrapped), head=holding(self.head, head), input_encoders=inputs
        )

    def saved(self) -> dict[str, Any]:
        main = {group: (component := getattr(self, group)) and component.saved() for group in GROUPS}
        if self.loss and self.loss.cls is AbsentLoss:
            main["loss"] = self.loss.options["saved"]
        inputs = {kind: part.saved() for kind, part in self.input_encoders.items()}
        return main | {"input_encoders": inputs, "of_bags": self.of_bags}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any], trust: Iterable[type | str]) -> "Architecture":
        trust, loss = list(trust), saved["loss"]
        main: Any = {group: Component.from_saved(group, saved[group], trust) for group in GROUPS if group != "loss"}
        if loss and loss["name"] not in [*builtin("loss"), *map(plain, trust)]:
            main["loss"] = Component("loss", AbsentLoss, {"saved": loss})
        else:
            main["loss"] = loss and Component.from_saved("loss", loss, trust)
        main["of_bags"] = saved.get("of_bags", False)
        inputs = saved.get("input_encoders", {}).items()
        return cls(**main, input_encoders={kind: Component.from_saved("encoder", part, trust) for kind, part in inputs})


def encoder_choices(
    kinds: list[str], encoder: Choice | None, by_setting: Mapping[str, Choice | None]
) -> dict[str, Any]:
    """Return what the user chose for each kind of input, and with several inputs also for their fusion.

    A plain `encoder=` goes to the one kind that it can be meant for.
    """
    own_kinds = list(dict.fromkeys([*kinds, Combined.kind] if len(kinds) > 1 else kinds))
    kind_of = {inputs.encoder_setting: kind for kind, inputs in modalities().items() if inputs is not Combined}
    chosen: dict[str, Any] = {kind: {} for kind in own_kinds}
    for setting, choice in by_setting.items():
        require(setting in kind_of, f"there is no setting {setting!r}; {nearest(setting, kind_of)}")
        if choice := _as_choice(choice):
            kind = kind_of[setting]
            require(kind in chosen, f"{setting} is set, but the data has no such input; name it with data.{kind}=")
            chosen[kind] = choice
    if not (general := _as_choice(encoder)):
        return chosen
    meant = own_kinds if len(own_kinds) == 1 else [kind for kind in own_kinds if _suits(general, kind)]
    settings = [modality(kind).encoder_setting for kind in meant or kinds]
    require(len(meant) == 1, f"with these inputs, say which encoder is meant: {listing(dict.fromkeys(settings))}")
    require(not chosen[meant[0]], f"encoder and {settings[0]} are both set, for the same input; keep one")
    return chosen | {meant[0]: general}


def with_default(group: str, choice: Choice | None, default: str) -> Component:
    """Return the chosen component, which is the `default` one where the choice names no class."""
    return choice if isinstance(choice, Component) else Component.of(group, {"_target_": default} | _as_options(choice))


def _as_options(choice: Choice | None) -> dict[str, Any]:
    """A choice as options, with `_target_` among them only if it names a class."""
    options = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
    return {name: value for name, value in options.items() if name != "_target_" or value is not None}


def encoder_options(choice: Choice | Path | None) -> dict[str, Any]:
    """Return a choice of encoder as a mapping of options. A path, or a name with a slash, is a pretrained model."""
    options = _as_options(choice)  # type: ignore[arg-type]
    target = options.get("_target_")
    if isinstance(target, Path) or (isinstance(target, str) and "/" in target):
        options["name"] = options.pop("_target_")
    return options | {"name": str(options["name"])} if isinstance(options.get("name"), Path) else options


def _as_choice(choice: Choice | None) -> Component | dict[str, Any]:
    return choice if isinstance(choice, Component) else encoder_options(choice)


def _suits(choice: Component | dict[str, Any], kind: str) -> bool:
    if isinstance(choice, dict) and is_plain_torch("encoder", choice.get("_target_")):
        return kind != Combined.kind
    if isinstance(choice, Component) or "_target_" in choice:
        target = choice if isinstance(choice, Component) else Component.of("encoder", choice["_target_"])
        return getattr(target.cls, "kind", None) == kind
    return choice.keys() <= Component.of("encoder", modality(kind).default_encoder(choice)).options.keys()


def _encoder(kind: str, choice: Component | dict[str, Any], setting: str) -> Component:
    if isinstance(choice, dict) and isinstance(choice.get("_target_"), Component):
        choice = choice["_target_"]
    if isinstance(choice, dict):
        choice = Component.of("encoder", {"_target_": modality(kind).default_encoder(choice)} | choice, setting, kind)
    takes = getattr(choice.cls, "kind", None)
    require(issubclass(choice.cls, Encoder), f"{setting}={choice.name} is not a torch module")
    advice = f"; name the column with data.{takes}=" if takes in modalities() and takes != Combined.kind else ""
    require(takes == kind, f"{setting}={choice.name} takes {takes} inputs, but the data holds {kind}{advice}")
    return choice
