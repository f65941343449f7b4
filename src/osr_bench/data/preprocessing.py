"""How a model's inputs are prepared. A preprocessor belongs to the model, and is serialized in its export."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from osr_bench.config.sections import IMAGENET_MEAN, IMAGENET_STD
from osr_bench.data.augmentation import RANDOM_VALUE_COUNT, Augmentation
from osr_bench.data.decoding import Crop, UnreadableImageError, read_images
from osr_bench.data.tokenization import encode_texts, pad_tokens
from osr_bench.utils.extras import import_extra

Color = tuple[float, float, float]


class Preprocessor:
    """Two steps: a deterministic one on the host, whose result may be cached, and one on the device.

    This base class leaves its inputs unchanged, as a frozen backbone's outputs need.
    """

    @property
    def random_value_count(self) -> int:
        """The number of random values for each sample of a training batch."""
        return RANDOM_VALUE_COUNT

    def encode_samples(self, samples: Sequence[Any]) -> Any:
        """Return an array for each sample."""
        return samples

    def transform_batch(self, batch: Tensor, random_values: Tensor | None = None) -> Tensor:
        """Return the network's inputs for encoded samples. `random_values` select augmentations."""
        return batch


@dataclass(frozen=True)
class TextPreprocessor(Preprocessor):
    """Encodes the first `max_length` words of each text as indices into `vocabulary`.

    Args:
        vocabulary: The words by token. The first two are reserved for padding and unseen words.
        max_length: The maximum number of tokens of a text.

    Examples:
        >>> TextPreprocessor(("<padding>", "<unseen>", "cat"), 4).encode_samples(["A cat", "cat"]).tolist()
        [[1, 2], [2, 0]]
    """

    vocabulary: tuple[str, ...]
    max_length: int

    def encode_samples(self, samples: Sequence[str]) -> np.ndarray:
        return encode_texts(samples, self.vocabulary, self.max_length)


@dataclass(frozen=True)
class SubwordPreprocessor(Preprocessor):
    """Encodes texts with a model's own tokenizer. Each token is its id plus 1, because 0 is the padding.

    Args:
        tokenizer: The JSON form of a `tokenizers.Tokenizer`, including its truncation.
    """

    tokenizer: str = field(repr=False)

    def encode_samples(self, samples: Sequence[str]) -> np.ndarray:
        # The tokenizer rejects the surrogates of an undecodable command-line argument.
        texts = [text.encode(errors="replace").decode() for text in samples]
        encodings = self._parsed_tokenizer.encode_batch_fast(texts)
        # Without special tokens, an empty text has none.
        return pad_tokens([np.add(encoding.ids or [0], 1) for encoding in encodings])

    @cached_property
    def _parsed_tokenizer(self) -> Any:
        return import_extra("tokenizers", "transformers").Tokenizer.from_str(self.tokenizer)


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    """Decodes to the `crop` as uint8, and then takes `size` x `size` standardized pixels on the device.

    Args:
        crop: The deterministic resizing on the host.
        size: The side length of the network's inputs.
        augmentation: The random transformations of training batches.
        mean: Each channel's mean, on a scale from 0 to 1.
        std: Each channel's standard deviation, on the same scale.
    """

    crop: Crop
    size: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    mean: Color = IMAGENET_MEAN
    std: Color = IMAGENET_STD

    @property
    def random_value_count(self) -> int:
        return self.augmentation.random_value_count

    def encode_samples(self, samples: Sequence[str | Image.Image]) -> list[np.ndarray | UnreadableImageError]:
        """Return the cropped pixels of each path or PIL image, or the error of an unreadable one."""
        return read_images(self.crop, samples)

    def transform_batch(self, batch: Tensor, random_values: Tensor | None = None) -> Tensor:
        """Map uint8 (N, H, H, 3) to float32 (N, 3, size, size), channels-last in memory.

        Args:
            batch: The cropped pixels.
            random_values: Shape (N, random_value_count), uniform in [0, 1). None takes the center.
        """
        if random_values is not None:
            batch = self.augmentation.distort_before_warp(batch, random_values)
        if random_values is None or not self.augmentation.has_warp:
            start = round((batch.shape[1] - self.size) / 2)
            pixels = batch[:, start : start + self.size, start : start + self.size]
        else:
            pixels = self.augmentation.warp_images(batch, self.size, random_values)
        if random_values is not None and self.augmentation.has_distortion:
            pixels = self.augmentation.distort_images(pixels, random_values)
        offset, scale = _get_normalization_constants(self.mean, self.std, pixels.shape[2], pixels.device)
        rows = pixels.flatten(2).to(torch.float32, copy=True)
        return torch.addcmul(offset, rows, scale, out=rows).view(pixels.shape).permute(0, 3, 1, 2)


@cache
def _get_normalization_constants(
    mean: Color, std: Color, width: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Cached, because creating a CUDA tensor from Python values synchronizes the stream."""
    # Whole rows of constants vectorize; three channels do not.
    means, deviations = (torch.tensor(values, device=device).repeat(width) for values in (mean, std))
    return -means / deviations, 1 / (255 * deviations)
