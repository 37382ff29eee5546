"""Hugging Face vision models, such as DINOv2, ViT, ResNet, and the image side of CLIP and SigLIP."""

import inspect
import json
import logging
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.hub import model_source, read_json
from mlx.datasets import Images, Texts
from mlx.encoders import hugging_face
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.image.augmentation import Augmentations
from mlx.encoders.image.batches import IMAGENET_MEAN, IMAGENET_STD, ImageSettings, Transform
from mlx.encoders.image.pixels import ImageEncoder, as_tokens
from mlx.encoders.image.processors import measured_colours, states_usual_colours
from mlx.encoders.top_blocks import TrainBlocks

log = logging.getLogger(__name__)

_IMAGENET: dict[str, Any] = {"image_mean": list(IMAGENET_MEAN), "image_std": list(IMAGENET_STD)}


class HfVision(ImageEncoder):
    """A transformers vision model with the size and normalisation of its image processor.

    Args:
        name: A name on huggingface.co, or a folder written by `save_pretrained`.
        pooling: The model's "own" pooled output, which for most is the class token; the "mean" patch; or the mean
            of "both". "auto" is "own" for a model with a text side, which is what that side is matched to, else "both".
        grid: Patches are averaged down to at most this many a side before a head gets them. By default that is 8,
            or 16 with `train_blocks`, whose random patches are no neighbours.
    """

    def __init__(
        self,
        name: str = "facebook/dinov2-small",
        frozen: bool = False,
        image_size: int | None = None,
        augment: Augmentations | None = None,
        bands: Sequence[int] | None = None,
        transform: str | Transform | None = None,
        start_scale: float = 1.0,
        lora: int = 0,
        checkpointing: bool = False,
        pooling: Literal["auto", "own", "mean", "both"] = "auto",
        grid: int | None = None,
        train_blocks: TrainBlocks = None,
    ) -> None:
        super().__init__(
            True, frozen, image_size, augment, bands, transform, start_scale, lora, checkpointing, train_blocks
        )
        require(grid is None or grid > 0, "encoder.grid must be positive")
        self.name, self.pooling, self.grid = name, pooling, grid or (16 if self.train_blocks else 8)

    def load_backbone(self, inputs: Images) -> None:
        source = model_source(self.name)
        with hugging_face.loading(self.name) as transformers:
            whole = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            config = getattr(whole, "vision_config", None) or whole
            require(hasattr(config, "num_channels"), f"a {config.model_type} model does not take images")
            if getattr(config, "mask_ratio", None):
                config.mask_ratio = 0.0  # ViT-MAE would hide most patches, even outside training.
            optional = ("pooler.", "embeddings.mask_token")
            self.backbone, lacking = hugging_face.pretrained(transformers.AutoModel, source, config, optional)
            self.image_settings, is_reversed = self._settings(config)
        has_pooler = not any(key.startswith("pooler.") for key in lacking)  # A classifier's files have none.
        self.blueprint = {"config": json.loads(config.to_json_string(use_diff=False)), "has_pooler": has_pooler}
        self.blueprint["takes_bgr"] = is_reversed
        self.blueprint["has_text_side"] = hasattr(whole, "text_config")
        self.blueprint["config"].pop("_name_or_path", None)
        self._adapt_backbone()

    def _settings(self, config: Any) -> tuple[ImageSettings, bool]:
        """The image processor's settings, and whether it reverses the colours."""
        stated = read_json(self.name, "preprocessor_config.json")
        stated = stated or (read_json(self.name, "processor_config.json") or {}).get("image_processor")
        if not stated:
            log.warning(f"encoder.name={self.name}: has no preprocessor_config.json, so ImageNet's colours are assumed")
        is_usual = not stated or states_usual_colours(stated)
        stated = _IMAGENET | {key: value for key, value in (stated or {}).items() if value is not None}
        size = stated.get("do_center_crop", True) and stated.get("crop_size")
        size = size or stated.get("size") or getattr(config, "image_size", 224)
        size = size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size
        mean, std = (stated[key] for key in _IMAGENET) if stated.get("do_normalize", True) else ([0.0] * 3, [1.0] * 3)
        mean, std, is_reversed = (mean, std, False) if is_usual else measured_colours(model_source(self.name))
        interpolation = Image.Resampling(stated.get("resample", Image.Resampling.BILINEAR)).name.lower()
        return ImageSettings(self.image_size or size, mean, std, interpolation), is_reversed

    def rebuild(self) -> None:
        with hugging_face.loading(self.name) as transformers:
            config = transformers.CONFIG_MAPPING[self.blueprint["config"]["model_type"]]
            self.backbone = hugging_face.untrained(transformers.AutoModel, config.from_dict(self.blueprint["config"]))
        self._adapt_backbone()

    def _adapt_backbone(self) -> None:
        if not self.blueprint["has_pooler"]:
            self.backbone.pooler = None
        parameters = inspect.signature(self.backbone.forward).parameters
        self.interpolates = "interpolate_pos_encoding" in parameters
        self.shuffles = "noise" in parameters and getattr(self.backbone.config, "mask_ratio", None) == 0

    @property
    def chosen_pooling(self) -> str:
        return self.pooling if self.pooling != "auto" else "own" if self.blueprint.get("has_text_side") else "both"

    @torch.no_grad()
    def description_vectors(self, texts: Texts, cache: EncodingCache) -> np.ndarray | None:
        """Return the text side's embeddings, mapped back through the image side's projection if there is one."""
        if not self.blueprint.get("has_text_side") or self.chosen_pooling != "own":
            return None
        with hugging_face.loading(self.name) as transformers:
            whole = transformers.AutoModel.from_pretrained(source := model_source(self.name), trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            require(len(tokenizer) > len(tokenizer.all_special_ids), "it has no tokenizer files for the descriptions")
        length = whole.config.text_config.max_position_embeddings  # SigLIP was trained on texts padded to it.
        captions = [f"a photo of {text}." for text in texts.items]  # As the texts that it was trained on read.
        batch = tokenizer(captions, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        vectors = F.normalize(whole.float().eval().get_text_features(**batch).pooler_output, dim=1)
        return (vectors @ whole.visual_projection.weight if hasattr(whole, "visual_projection") else vectors).numpy()

    def text_vectors(self, texts: Texts, cache: EncodingCache) -> dict[str, Any]:
        vectors = self.description_vectors(texts, cache) if self.frozen else None
        return {} if vectors is None else {"": vectors}

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        is_other_size = self.interpolates and images.shape[2] != self.backbone.config.image_size
        options: dict[str, Any] = {"interpolate_pos_encoding": True} if is_other_size else {}
        if self.shuffles:  # It sorts the patches by this.
            patches = (images.shape[2] // self.backbone.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)
        output = self.backbone(pixel_values=images.flip(1) if self.blueprint.get("takes_bgr") else images, **options)
        tokens, native = as_tokens(output.last_hidden_state), getattr(output, "pooler_output", None)
        native = tokens[:, 0] if native is None else native.flatten(1)
        side = math.isqrt(tokens.shape[1])  # Class and register tokens come first, and are fewer than a row of patches.
        patches = tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        mean = patches.mean(dim=(2, 3))
        pooled = {"own": native, "mean": mean, "both": torch.lerp(native.float(), mean.float(), 0.5)}
        grid = F.avg_pool2d(patches, math.ceil(side / self.grid), ceil_mode=True)
        return pooled[self.chosen_pooling], as_tokens(grid)
