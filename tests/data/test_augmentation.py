import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional as F

from osr_bench.data.augmentation import Augmentation
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, ImagePreprocessor


def transform_batch(pixels, size, augmentation, random_values=None):
    return ImagePreprocessor(Crop(size, size), size, augmentation).transform_batch(pixels, random_values)


def normalize_pixels(pixels):
    return transform_batch(pixels, pixels.shape[1], Augmentation())


def create_random_pixels(count, size):
    return np.random.default_rng(0).integers(1, 256, size=(count, size, size, 3), dtype=np.uint8)


@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=5), st.sampled_from([33, 224])
)
def test_flips_and_rotates_as_pillow_does(random_values, size):
    pixels = create_random_pixels(len(random_values), size)
    actual = Augmentation(True, 10).warp_images(
        torch.tensor(pixels), size, torch.tensor([(*d, 0, 0, 0, 0) for d in random_values]).double()
    )
    for image, warped, (flip, angle) in zip(
        map(Image.fromarray, pixels), actual.numpy(), random_values, strict=True
    ):
        expected = np.asarray(F.rotate(F.hflip(image) if flip < 0.5 else image, 20 * angle - 10))
        # Pillow rounds its coordinates, so a few pixels on a boundary take their other neighbor.
        assert (warped == expected).all(axis=2).mean() > 0.99


@pytest.mark.parametrize("flip", [False, True])
def test_without_rotation_pixels_are_kept(flip, device):
    pixels = torch.tensor(create_random_pixels(2, 16), device=device)
    actual = transform_batch(
        pixels, 16, Augmentation(flip), torch.tensor([[0.2] * 6, [0.7] * 6], device=device)
    )
    assert torch.equal(
        actual, normalize_pixels(torch.stack([pixels[0].flip(1) if flip else pixels[0], pixels[1]]))
    )


def test_normalizes_as_torchvision_does(device):
    pixels = create_random_pixels(3, 16)
    actual = normalize_pixels(torch.tensor(pixels, device=device))
    torch.testing.assert_close(
        actual.cpu(), torch.stack([F.normalize(F.to_tensor(p), IMAGENET_MEAN, IMAGENET_STD) for p in pixels])
    )
    assert actual.is_contiguous(memory_format=torch.channels_last)


@given(st.lists(st.floats(0, 1), min_size=6, max_size=6))
def test_random_crop_is_a_resized_box_inside_the_image(random_values):
    augmentation, random_values = (
        Augmentation(min_area=0.08),
        torch.tensor([random_values], dtype=torch.float64),
    )
    (width, _, x), (_, height, y) = augmentation.compute_matrices(random_values)[0].tolist()
    assert width * height == pytest.approx(0.08 + 0.92 * random_values[0, 2].item())
    assert 0.7499 < width / height < 1.3334
    assert max(abs(x) + width, abs(y) + height) <= 1 + 1e-9

    pixels = create_random_pixels(1, 32)
    box = np.clip(16 * (np.array([x - width, y - height, x + width, y + height]) + 1), 0, 32)
    expected = Image.fromarray(pixels[0]).resize((32, 32), Image.Resampling.BILINEAR, tuple(box))
    np.testing.assert_allclose(
        augmentation.warp_images(torch.tensor(pixels), 32, random_values)[0], np.asarray(expected), atol=1.01
    )


def test_evaluation_takes_the_center():
    pixels = torch.tensor(create_random_pixels(2, 12))
    assert torch.equal(
        transform_batch(pixels, 8, Augmentation(True, 10, 0.5)), normalize_pixels(pixels[:, 2:10, 2:10])
    )
