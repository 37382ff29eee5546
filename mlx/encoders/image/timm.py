"""Any timm image model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from mlx.base.errors import MlxError, first_line, nearest, require
from mlx.base.hub import is_transformers_model
from mlx.datasets import Images
from mlx.encoders.image.augmentation import Augmentations
from mlx.encoders.image.batches import ImageSettings, Transform
from mlx.encoders.image.pixels import ImageEncoder, as_tokens
from mlx.encoders.top_blocks import TrainBlocks


class Timm(ImageEncoder):
    """A timm backbone with the normalisation of its weights.

    Args:
        name: A timm name, a repository on huggingface.co, or a folder with config.json and the weights.
    """

    def __init__(
        self,
        name: str = "resnet18.a1_in1k",
        pretrained: bool = True,
        frozen: bool = False,
        image_size: int | None = None,
        augment: Augmentations | None = None,
        bands: Sequence[int] | None = None,
        transform: str | Transform | None = None,
        start_scale: float = 1.0,
        lora: int = 0,
        checkpointing: bool = False,
        train_blocks: TrainBlocks = None,
    ) -> None:
        super().__init__(
            pretrained, frozen, image_size, augment, bands, transform, start_scale, lora, checkpointing, train_blocks
        )
        self.name = name

    def load_backbone(self, inputs: Images) -> None:
        import timm

        advice = "is a model for transformers, not for timm; say encoder=hf_vision"
        require(not is_transformers_model(self.name), f"encoder.name={self.name}: {advice}")
        folder = Path(self.name).expanduser()
        source = self.name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        try:
            arguments: dict[str, Any] = {}
            if folder.is_dir():
                source, arguments = f"local-dir:{folder}", timm.models._hub.load_model_config_from_path(folder)[2]
            elif "/" in source:
                source, arguments = f"hf-hub:{source}", timm.models.load_model_config_from_hf(source)[2]
            else:
                require(timm.is_model(source), f"timm has no such model; {nearest(source, timm.list_models())}")
            try:  # Transformers must be built for an image size; convolutional networks refuse the argument.
                sized = {"img_size": self.image_size} if self.image_size else {}
                self.backbone = timm.create_model(source, self.pretrained, num_classes=0, **sized)
            except TypeError:
                sized = {}
                self.backbone = timm.create_model(source, self.pretrained, num_classes=0)
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise MlxError(f"encoder.name={self.name}: cannot be loaded: {first_line(error)}") from error
        config = timm.data.resolve_model_data_config(self.backbone)
        size = self.image_size or config["input_size"][-1]
        self.image_settings = ImageSettings(size, config["mean"], config["std"], config["interpolation"])
        architecture = self.backbone.pretrained_cfg["architecture"]
        if self.backbone.pretrained_cfg.get("fixed_input_size"):
            sized = {"img_size": size}
        self.blueprint = {"architecture": architecture, "arguments": arguments | sized, "finds_width": True}

    def rebuild(self) -> None:
        import timm

        architecture, arguments = self.blueprint["architecture"], self.blueprint["arguments"]
        # A saved model may shape the network, but not send timm to other files.
        reads_files = [key for key in arguments if key.startswith(("pretrained", "checkpoint", "cache"))]
        require(timm.is_model(architecture) and ":" not in architecture, f"timm has no model {architecture!r}")
        require(not reads_files, f"its timm arguments {reads_files} are not allowed")
        self.backbone = timm.create_model(architecture, pretrained=False, **arguments | {"num_classes": 0})

    def set_checkpointing(self, is_on: bool) -> None:
        try:
            self.backbone.set_grad_checkpointing(is_on)
        except (AttributeError, AssertionError, NotImplementedError):
            super().set_checkpointing(is_on)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone.forward_features(images)
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        last = features[-1] if isinstance(features, list | tuple) else features  # Some give one for each scale.
        if self.blueprint.get("finds_width") and last.ndim == 3 and last.shape[1] == self._channels() != last.shape[2]:
            last = last.mT  # EfficientViM puts the channels first, and does not say so.
        return self.backbone.forward_head(features, pre_logits=True), as_tokens(last, channels_last)

    def _channels(self) -> int:
        stages = getattr(self.backbone, "feature_info", None)
        return stages[-1]["num_chs"] if isinstance(stages, list) and stages else self.backbone.num_features
