"""torchvision's classification models."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from mlx.base.errors import MlxError, first_line, nearest, require
from mlx.datasets import Images
from mlx.encoders.image.augmentation import Augmentations
from mlx.encoders.image.batches import ImageSettings, Transform
from mlx.encoders.image.pixels import ImageEncoder, as_tokens

_WEIGHT_FILES = (".pth", ".pt", ".safetensors")
_LAST_STAGES = ("layer4", "trunk_output", "conv5", "encoder", "features", "layers", "inception5b", "Mixed_7c")


class Torchvision(ImageEncoder):
    """A torchvision backbone with the normalisation of its default weights.

    Args:
        name: An architecture such as "resnet18"; or a weights file named after one, as in
            "resnet18-f37072fd.pth"; or a folder with one such file.
    """

    def __init__(
        self,
        name: str = "resnet18",
        pretrained: bool = True,
        frozen: bool = False,
        image_size: int | None = None,
        augment: Augmentations | None = None,
        bands: Sequence[int] | None = None,
        transform: str | Transform | None = None,
        start_scale: float = 1.0,
        lora: int = 0,
    ) -> None:
        super().__init__(pretrained, frozen, image_size, augment, bands, transform, start_scale, lora)
        self.name = name

    def load_backbone(self, inputs: Images) -> None:
        from torchvision import models

        path = Path(self.name).expanduser()
        if path.is_dir():
            files = [file for file in path.iterdir() if file.suffix in _WEIGHT_FILES]
            require(len(files) == 1, f"encoder.name={self.name}: must hold one weights file, such as resnet18.pth")
            path = files[0]
        architecture, weights = _published_as(path.name) if path.is_file() else (self.name, None)
        known = models.list_models(models)
        require(architecture in known, f"torchvision has no model {architecture!r}; {nearest(architecture, known)}")
        weights = weights or models.get_model_weights(architecture).DEFAULT
        preset = weights.transforms()
        size = self.image_size or preset.crop_size[0]
        self.image_settings = ImageSettings(size, preset.mean, preset.std, preset.interpolation.value)
        arguments = {"image_size": size} if architecture.startswith("vit") else {}
        if architecture in ("googlenet", "inception_v3"):
            arguments = {"aux_logits": False, "transform_input": True, "init_weights": not self.pretrained}
        self.blueprint = {"architecture": architecture, "arguments": arguments}
        try:
            self.rebuild()
            if path.is_file():
                is_pickle = path.suffix != ".safetensors"
                self._load(torch.load(path, "cpu", weights_only=True) if is_pickle else load_file(path))
            elif self.pretrained:
                self._load(dict(weights.get_state_dict(check_hash=True)))
        except (OSError, RuntimeError, AssertionError, pickle.UnpicklingError, SafetensorError) as error:
            raise MlxError(f"encoder.name={self.name}: cannot be loaded: {first_line(error)}") from error

    def _load(self, weights: dict[str, Tensor]) -> None:
        from torchvision.models.vision_transformer import interpolate_embeddings

        # The published DenseNet files spell `norm1` as `norm.1`.
        weights = {re.sub(r"(denselayer\d+\.\w+)\.([12])\.", r"\1\2.", key): value for key, value in weights.items()}
        if "encoder.pos_embedding" in weights:
            weights = interpolate_embeddings(self.image_settings.size, self.backbone.patch_size, weights)
        if missing := self.backbone.load_state_dict(weights, strict=False).missing_keys:
            architecture = self.blueprint["architecture"]
            raise MlxError(f"encoder.name={self.name}: is not a {architecture}: it lacks {missing[0]}")

    def rebuild(self) -> None:
        from torchvision import models

        arguments = self.blueprint["arguments"] | {"weights": None}
        self.backbone = models.get_model(self.blueprint["architecture"], **arguments)
        classifier = [name for name, layer in self.backbone.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self.backbone.set_submodule(classifier[-1], nn.Identity())

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        stages = dict(self.backbone.named_children())
        stage = stages["blocks"][-1] if "blocks" in stages else next(stages[n] for n in _LAST_STAGES if n in stages)
        outputs: list[Tensor] = []
        with stage.register_forward_hook(lambda module, arguments, output: outputs.append(output)):
            pooled = self.backbone(images)
        return pooled, as_tokens(outputs[0], channels_last=self.blueprint["architecture"].startswith("swin"))


def _published_as(file_name: str) -> tuple[str, Any]:
    """Return the architecture and weights that torchvision publishes under a file name, or its first word and None."""
    from torchvision import models

    for architecture in models.list_models(models):
        for weights in models.get_model_weights(architecture):
            if weights.url.rpartition("/")[2] == file_name:
                return architecture, weights
    return re.split(r"[-.]", file_name)[0], None
