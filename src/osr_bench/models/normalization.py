"""`model.mean` and `model.std`. As a layer, the normalization is part of every stored or exported network."""

from collections.abc import Sequence

from torch import Tensor, nn

from osr_bench.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from osr_bench.models.pretrained import ImageEncoder


class Normalization(ImageEncoder):
    """Converts images, shape (N, 3, H, W), from the pipeline's normalization to `mean` and `std`."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(None, mean, std)

    def forward(self, images: Tensor) -> Tensor:
        return self.normalize_images(images)


def prepend_normalization(
    layers: Sequence[nn.Module], mean: Sequence[float] | None, std: Sequence[float] | None
) -> nn.Sequential:
    """Return `layers` for inputs that are normalized with `mean` and `std`. None is ImageNet's value."""
    if mean is None and std is None:
        return nn.Sequential(*layers)
    return nn.Sequential(Normalization(mean or IMAGENET_MEAN, std or IMAGENET_STD), *layers)
