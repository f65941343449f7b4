"""Arrays and tensors give the decisions of the same pixels as PIL images."""

import numpy as np
import pytest
import torch
from PIL import Image

import osr_bench
from osr_bench.errors import InputError


@pytest.fixture(scope="module")
def classifier(job):
    return osr_bench.load(job, trust="harness")


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_arrays_equal_pil_images(classifier, channel_count):
    batch = np.random.default_rng(0).integers(256, size=(3, 12, 16, channel_count), dtype=np.uint8)
    expected = classifier.predict([Image.fromarray(pixels.squeeze()) for pixels in batch])
    tensor = torch.from_numpy(batch).permute(0, 3, 1, 2)
    floats = [batch / 255, (tensor / 255).requires_grad_(), (tensor / 255).half(), (tensor / 255).bfloat16()]
    for inputs in [batch, tensor, *floats]:
        assert classifier.predict(inputs) == expected
        assert classifier.predict([inputs[0], inputs[1:]]) == expected
        assert list(classifier.stream(inputs[0])) == expected[:1]
    assert classifier.predict(batch[0].squeeze()) == expected[:1]
    assert classifier.predict(batch[:0]) == []


def test_negatives_may_be_an_array(job):
    batch = np.random.default_rng(0).integers(256, size=(9, 12, 16, 3), dtype=np.uint8)
    actual, expected = (
        osr_bench.load(job, trust="harness", fpr=0.1, negatives=negatives).calibration
        for negatives in (batch, list(map(Image.fromarray, batch)))
    )
    assert actual == expected


def test_array_of_paths_is_not_an_image(classifier, photos):
    paths = sorted(map(str, photos.images.glob("other/*")))
    assert classifier.predict(np.array(paths)) == classifier.predict(paths)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((3, 8, 3), np.uint8), "ambiguous"),
        (torch.zeros(2, 4, 8, 1), "ambiguous"),
        (np.zeros((10, 8, 8), np.uint8), "needs a channel axis"),
        (np.zeros(64), r"got shape \(64,\)"),
        (np.zeros((0, 8, 3)), r"got shape \(0, 8, 3\)"),
        (torch.linspace(-2, 2, 192).view(3, 8, 8), "got -2 to 2"),
        (np.full((8, 8), 255.0), "got 255 to 255"),
        (np.full((8, 8), np.nan), "got nan"),
        (np.zeros((8, 8), np.int64), "got dtype int64"),
    ],
)
def test_invalid_array_is_an_error(classifier, inputs, message):
    with pytest.raises(InputError, match=message):
        classifier.predict(inputs)
