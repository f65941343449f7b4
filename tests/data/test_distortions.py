"""Padded crops, RandAugment and color jitter, against torchvision."""

from itertools import permutations, product

import pytest
import torch
from sklearn.datasets import load_sample_image
from torchvision import transforms
from torchvision.transforms import functional as F
from torchvision.transforms.autoaugment import _apply_op

from osr_bench.data.augmentation import RANDOM_VALUE_COUNT, Augmentation
from osr_bench.data.color_jitter import ColorJitter
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.data.randaugment import OPERATIONS, RandAugment
from osr_bench.data.warping import crop_padded_images

DISTORTIONS = {"padding": 2, "randaugment": RandAugment(2), "color_jitter": ColorJitter(0.4, 0.4, 0.4, 0.1)}
PHOTO = torch.tensor(load_sample_image("china.jpg"))[::8, ::8]


def create_pixels(size):
    """A photo, noise, a low contrast, and one color."""
    noise = torch.randint(256, (size, size, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return torch.stack([PHOTO[:size, :size], noise, noise // 8 + 100, noise[:1, :1].expand_as(noise)])


def create_random_values(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def apply_torchvision_operation(image, variant, magnitude):
    space = transforms.RandAugment()._augmentation_space(31, image.shape[1:])
    name, (magnitudes, is_signed) = list(space.items())[variant // 2]
    value = float(magnitudes[magnitude]) if magnitudes.ndim else 0.0
    value *= -1 if is_signed and variant % 2 else 1
    return _apply_op(image, name, value, transforms.InterpolationMode.NEAREST, None)


def test_padded_crop_equals_torchvision_at_every_offset(device):
    offsets, pixels = list(product(range(9), repeat=2)), create_pixels(32)[1]
    random_values = (torch.tensor(offsets) + create_random_values(81, 2)) / 9
    actual = crop_padded_images(pixels.repeat(81, 1, 1, 1).to(device), 4, random_values.to(device))
    padded = F.pad(pixels.permute(2, 0, 1), [4])
    expected = torch.stack([F.crop(padded, top, left, 32, 32) for left, top in offsets])
    assert torch.equal(actual.cpu().permute(0, 3, 1, 2), expected)


@pytest.mark.parametrize("size", [8, 32, 45])
@pytest.mark.parametrize("magnitude", [0, 9, 17, 30])
def test_each_randaugment_operation_equals_torchvision(device, magnitude, size):
    assert list(OPERATIONS) == list(transforms.RandAugment()._augmentation_space(31, (size, size)))
    pixels, variants = create_pixels(size).repeat(28, 1, 1, 1), torch.arange(28).repeat_interleave(4)
    random_values = (variants[:, None] + create_random_values(len(variants), 1)) / 28
    actual = RandAugment(1, magnitude).transform_images(pixels.to(device), random_values.to(device)).cpu()
    for image, result, variant in zip(pixels, actual, variants.tolist(), strict=True):
        expected = apply_torchvision_operation(image.permute(2, 0, 1), variant, magnitude).permute(1, 2, 0)
        errors, name = (result.int() - expected).abs(), OPERATIONS[variant // 2]
        if name in ("ShearX", "ShearY", "Rotate"):  # A coordinate on a boundary may take either pixel.
            assert errors.any(dim=2).sum() <= (size if name == "Rotate" else 0), name
        else:  # torchvision's factors are float32, so a blend may truncate to the next integer.
            assert errors.max() <= (name in ("Brightness", "Color", "Contrast", "Sharpness")), name


def test_randaugment_applies_its_operations_in_sequence():
    pixels, variants = create_pixels(32), torch.tensor([[6, 22], [22, 6], [26, 9], [20, 24]])
    actual = RandAugment(2).transform_images(pixels, (variants + 0.5) / 28)
    for image, result, (first, second) in zip(pixels, actual, variants.tolist(), strict=True):
        expected = apply_torchvision_operation(image.permute(2, 0, 1), first, 9)
        assert torch.equal(result.permute(2, 0, 1), apply_torchvision_operation(expected, second, 9))


@pytest.mark.parametrize(
    "strengths",
    [(1.5, 0, 0, 0), (0, 0.8, 0, 0), (0, 0, 0.8, 0), (0, 0, 0, 0.5), (0.4, 0, 0.4, 0), (0.4, 0.5, 0.6, 0.2)],
)
def test_color_jitter_equals_torchvision_in_every_order(device, strengths):
    reference = transforms.ColorJitter(*strengths)
    ranges = reference.brightness, reference.contrast, reference.saturation, reference.hue
    functions = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
    orders = torch.tensor(list(permutations(range(4)))).repeat_interleave(4, dim=0)
    pixels, values = create_pixels(16).repeat(24, 1, 1, 1), create_random_values(96, 4)
    random_values = torch.cat([values, orders.argsort(dim=1) / 4], dim=1)
    actual = ColorJitter(*strengths).transform_images(pixels.to(device), random_values.to(device)).cpu()
    for image, result, order, row in zip(pixels, actual, orders.tolist(), values.tolist(), strict=True):
        expected = image.permute(2, 0, 1)
        for index in (index for index in order if ranges[index]):
            low, high = ranges[index]
            expected = functions[index](expected, low + (high - low) * row[index])
        errors = (result.permute(2, 0, 1).int() - expected).abs()
        # Later operations amplify a rare difference in truncation.
        assert errors.max() <= 3
        assert errors.float().mean() < 0.02


@pytest.mark.parametrize("min_area", [1, 0.5])
def test_result_does_not_depend_on_the_other_images_of_a_batch(min_area):
    preprocessor = ImagePreprocessor(Crop(32, 32), 32, Augmentation(True, 10, min_area, **DISTORTIONS))
    pixels = create_pixels(32).repeat(6, 1, 1, 1)
    random_values = create_random_values(24, preprocessor.random_value_count)
    parts = list(map(preprocessor.transform_batch, pixels.split(1), random_values.split(1)))
    assert torch.equal(preprocessor.transform_batch(pixels, random_values), torch.cat(parts))


@pytest.mark.parametrize("name", DISTORTIONS)
def test_each_distortion_alone_changes_only_training_batches(name):
    plain, pixels = ImagePreprocessor(Crop(32, 32), 32), create_pixels(32)
    distorting = ImagePreprocessor(Crop(32, 32), 32, Augmentation(**{name: DISTORTIONS[name]}))
    assert plain.random_value_count == RANDOM_VALUE_COUNT
    actual = distorting.transform_batch(pixels, create_random_values(4, distorting.random_value_count))
    assert not torch.equal(actual, plain.transform_batch(pixels))
    assert actual.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(pixels, create_pixels(32))
    assert torch.equal(distorting.transform_batch(pixels), plain.transform_batch(pixels))
