"""A small convolutional network that needs no download."""

from collections.abc import Sequence

from torch import Tensor, nn

from mlx.base.errors import require
from mlx.datasets import Images
from mlx.encoders.image.augmentation import Augmentations
from mlx.encoders.image.batches import ImageSettings, Transform
from mlx.encoders.image.pixels import ImageEncoder, as_tokens


class Cnn(ImageEncoder):
    """Four convolutions trained from scratch, for small images. Max pooling finds a pattern at any position."""

    def __init__(
        self,
        channels: int = 16,
        image_size: int = 32,
        augment: Augmentations | None = None,
        bands: Sequence[int] | None = None,
        transform: str | Transform | None = None,
    ) -> None:
        super().__init__(False, False, image_size, augment, bands, transform)
        require(channels > 0, "encoder.channels must be positive")
        self.image_settings = ImageSettings(image_size, [0.5] * 3, [0.5] * 3, "bilinear")
        self.blueprint = {"channels": channels}

    def load_backbone(self, inputs: Images) -> None:
        self.rebuild()

    def rebuild(self) -> None:
        layers: list[nn.Module] = []
        before = 3
        for multiple, stride in [(1, 1), (2, 2), (4, 1), (8, 2)]:
            after = multiple * self.blueprint["channels"]
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
            before = after
        self.backbone = nn.Sequential(*layers)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        tokens = as_tokens(self.backbone(images))
        return tokens.max(dim=1).values, tokens
