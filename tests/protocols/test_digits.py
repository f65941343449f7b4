import numpy as np
from sklearn.datasets import load_digits

from osr_bench.protocols.loaders import digits


def test_every_digit_appears_once_under_its_own_class():
    protocol = digits.load_protocol()
    ours = [
        (protocol.classes[index].id, np.rint(image * (16 / 255)).tolist())
        for split in protocol.splits.values()
        for index, image in zip(split.classes, split.inputs.pixels, strict=True)
    ]
    source = load_digits()
    assert sorted(ours) == sorted(zip(map(str, source.target), source.images.tolist(), strict=True))


def test_roles_and_pixels():
    protocol = digits.load_protocol()
    assert protocol.num_known == 6
    assert protocol.count_samples("train") == {"known": 655, "negative": 217, "unknown": 0}
    assert protocol.count_samples("val") == {"known": 214, "negative": 72, "unknown": 0}
    assert protocol.count_samples("test") == {"known": 214, "negative": 71, "unknown": 354}
    pixels = protocol.splits["train"].inputs.pixels
    assert (pixels.dtype, pixels.min(), pixels.max()) == (np.uint8, 0, 255)
