"""Vaze's RandAugment, against Pillow."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from osr_bench.data.augmentation import PADDING_COLUMNS, RANDAUGMENT_COLUMNS, Augmentation
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.data.randaugment import RandAugment
from osr_bench.data.vaze_randaugment import BLENDS, DIGIT_OPERATIONS, OPERATIONS

PHOTO = load_sample_image("china.jpg")[::6, ::6]
GEOMETRIC = {"Rotate": 30, "ShearX": 0.3, "ShearY": 0.3, "TranslateX": 100, "TranslateY": 100}
ROUNDED = (*BLENDS, "AutoContrast")  # Pillow's versions differ by one level in these.
EXACT_OPERATIONS = [name for name in DIGIT_OPERATIONS if name not in (*GEOMETRIC, *ROUNDED)]


def create_pixels(size):
    """A photo, noise, a low contrast, and one color."""
    noise = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
    return torch.tensor(np.stack([PHOTO[:size, :size], noise, noise // 8 + 100, noise * 0 + noise[0, 0]]))


def apply_pillow_operation(pixels, name, magnitude, sign=1, position=(0.5, 0.5)):
    image, strength = Image.fromarray(np.asarray(pixels)), magnitude / 30
    value = sign * strength * GEOMETRIC.get(name, 0)
    if name == "Rotate":
        image = image.rotate(value)
    elif name in GEOMETRIC:
        matrix = [1, 0, 0, 0, 1, 0]
        matrix[{"ShearX": 1, "TranslateX": 2, "ShearY": 3, "TranslateY": 5}[name]] = value
        image = image.transform(image.size, Image.Transform.AFFINE, matrix)
    elif name == "Cutout":
        side = 40 * strength
        left, top = (int(max(0, image.width + (1 - image.width) * value - side / 2)) for value in position)
        ImageDraw.Draw(image).rectangle((left, top, left + side, top + side), (125, 123, 114))
    elif name == "SolarizeAdd":
        added = (np.asarray(image) + np.float64(110 * strength)).clip(max=255).astype(np.uint8)
        image = ImageOps.solarize(Image.fromarray(added), 128)
    elif hasattr(ImageEnhance, name):
        image = getattr(ImageEnhance, name)(image).enhance(0.1 + 1.8 * strength)
    else:
        arguments = {"Posterize": [max(1, int(4 * strength))], "Solarize": [256 * strength]}
        image = getattr(ImageOps, name.lower())(image, *arguments.get(name, []))
    return torch.tensor(np.asarray(image))


def create_operation_values(name, sign=1, position=(0.5, 0.5), operations=OPERATIONS):
    return [(operations.index(name) + (0.25 if sign > 0 else 0.75)) / len(operations), *position]


@pytest.mark.parametrize("size", [32, 45])
@pytest.mark.parametrize("magnitude", [0, 6, 9, 15, 30])
def test_each_operation_equals_pillow(magnitude, size, device):
    cases = [(image, name, sign) for image in create_pixels(size) for name in OPERATIONS for sign in (1, -1)]
    positions = np.random.default_rng(magnitude).random((len(cases), 2))
    values = [create_operation_values(*case[1:], xy) for case, xy in zip(cases, positions, strict=True)]
    pixels = torch.stack([image for image, *_ in cases])
    actual = RandAugment(1, magnitude, "vaze").transform_images(
        pixels.to(device), torch.tensor(values).to(device)
    )
    for (image, name, sign), position, result in zip(cases, positions, actual.cpu(), strict=True):
        expected = apply_pillow_operation(image, name, magnitude, sign, position)
        # Pillow warps in 16-bit fixed point, so a pixel near a boundary may take its other neighbor.
        tolerance = 0.02 if name in ("Rotate", "ShearX", "ShearY") else 0
        differs = (result.int() - expected).abs() > int(name in ROUNDED)
        assert differs.any(dim=2).float().mean() <= tolerance, (name, sign)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(EXACT_OPERATIONS), min_size=2, max_size=3), st.integers(0, 30))
def test_digit_operations_apply_in_sequence(names, magnitude):
    values = [value for name in names for value in create_operation_values(name, operations=DIGIT_OPERATIONS)]
    expected = pixels = create_pixels(28)[0]
    for name in names:
        expected = apply_pillow_operation(expected, name, magnitude)
    transform = RandAugment(len(names), magnitude, "vaze_digits")
    assert torch.equal(transform.transform_images(pixels[None], torch.tensor([values]))[0], expected)


def test_digits_are_never_rotated_or_translated():
    assert len(OPERATIONS) == 16
    assert set(OPERATIONS) - set(DIGIT_OPERATIONS) == {"Rotate", "TranslateX", "TranslateY"}
    pixels, values = create_pixels(32)[:1], torch.tensor([[1 - 1e-9, 0.5, 0.5]], dtype=torch.float64)
    actual = RandAugment(1, 9, "vaze_digits").transform_images(pixels, values)
    assert torch.equal(actual[0], apply_pillow_operation(pixels[0], DIGIT_OPERATIONS[-1], 9))


def test_it_precedes_the_flip_and_the_padded_crop_and_skips_evaluation():
    augmentation = Augmentation(flip=True, padding=4, randaugment=RandAugment(1, 6, "vaze"))
    preprocessor = ImagePreprocessor(Crop(32, 32), 32, augmentation, (0, 0, 0), (1 / 255,) * 3)
    pixels, values = create_pixels(32)[:1], torch.zeros(1, preprocessor.random_value_count).double()
    values[0, PADDING_COLUMNS] = 0  # The top left crop of the mirrored image.
    values[0, RANDAUGMENT_COLUMNS] = torch.tensor(create_operation_values("Cutout", position=(0.9, 0.5)))
    expected = torch.zeros(32, 32, 3)
    expected[4:, 4:] = apply_pillow_operation(pixels[0], "Cutout", 6, position=(0.9, 0.5)).flip(1)[:-4, :-4]
    torch.testing.assert_close(preprocessor.transform_batch(pixels, values)[0].permute(1, 2, 0), expected)
    torch.testing.assert_close(preprocessor.transform_batch(pixels).permute(0, 2, 3, 1), pixels.float())


def test_no_tensor_is_read_on_the_host():
    """A tensor on the meta device has no values, so reading one raises an error."""
    pixels = torch.empty(4, 32, 32, 3, dtype=torch.uint8, device="meta")
    values = torch.empty(4, 6, dtype=torch.float64, device="meta")
    assert RandAugment(2, 9, "vaze").transform_images(pixels, values).shape == pixels.shape
