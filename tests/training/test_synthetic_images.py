import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from torch import nn

from osr_bench.data.added_negatives import PaddedImages
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.errors import InputError
from osr_bench.training.synthetic_images import PixelAttack, compute_objective, draw_noise

SIZE = 4
NORMALIZE = ImagePreprocessor(Crop(SIZE, SIZE), SIZE).transform_batch


def create_linear_attack(weight, known_count=2, objective="log_odds", step_count=5, dtype=None):
    def compute_outputs(inputs):
        return inputs, nn.functional.linear(inputs.permute(0, 2, 3, 1).flatten(1), weight)

    return PixelAttack(compute_outputs, NORMALIZE, known_count, objective, step_count, dtype)


def draw_inputs(seed, output_count=2, device="cpu"):
    weight = torch.randn(output_count, 3 * SIZE**2, generator=torch.Generator().manual_seed(seed))
    return weight.to(device), torch.from_numpy(draw_noise([seed], np.arange(6), SIZE, 2)[0]).to(device)


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(1, 255), st.integers(1, 7), st.sampled_from([-2, 0, 1]))
def test_attack_on_linear_network_reaches_closed_form_optimum(seed, epsilon, step_count, label):
    weight, pixels = draw_inputs(seed)
    attack = create_linear_attack(weight, step_count=step_count)
    targets = attack.network(NORMALIZE(pixels))[1].argmax(dim=1) if label < 0 else torch.full((6,), 1 - label)
    signs = (weight[targets] - weight[1 - targets]).sign().view(pixels.shape)
    actual = attack.create_adversarial_images(pixels, torch.full((6,), label), epsilon)
    assert actual.dtype == torch.uint8
    assert torch.equal(actual.float(), (pixels + epsilon * signs).clamp(0, 255))


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_budget_holds_and_extra_output_is_never_the_target(device, dtype):
    weight, pixels = draw_inputs(0, 3, device)
    weight[2] = NORMALIZE(pixels)[0].permute(1, 2, 0).flatten()  # The top output of the first image.
    attack = create_linear_attack(weight, step_count=7, dtype=dtype)
    images = attack.create_adversarial_images(pixels, torch.full((6,), -2, device=device), 3)
    assert (images.int() - pixels.int()).abs().max() == 3
    before, after = (attack.network(NORMALIZE(each))[1] for each in (pixels, images))
    targets = before[:, :2].argmax(dim=1)
    assert (before.argmax(dim=1) == 2).any()
    assert (
        compute_objective(after, targets, "log_odds") > compute_objective(before, targets, "log_odds")
    ).all()


def test_fooling_images_get_their_targets_in_any_batch():
    weight, noise = draw_inputs(1, 4)
    attack, targets = create_linear_attack(weight, 3, step_count=20), torch.arange(6) % 3
    images = attack.create_fooling_images(noise, targets)
    assert (attack.network(NORMALIZE(images))[1].softmax(dim=1)[range(6), targets] > 0.99).all()
    assert torch.equal(attack.create_fooling_images(noise[4:], targets[4:]), images[4:])


def test_steps_read_no_tensor_on_the_host():
    weight, pixels = draw_inputs(0, device="meta")  # Reading a meta tensor's values raises.
    attack = create_linear_attack(weight)
    object.__setattr__(attack, "_compute_logits", lambda inputs: attack.network(inputs)[1])  # No autocast.
    labels = torch.zeros(6, dtype=torch.long, device="meta")
    assert attack.create_adversarial_images(pixels, labels, 8).shape == pixels.shape


def test_log_odds_equal_scipy():
    logits = torch.randn(5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = special.logit(special.softmax(logits.numpy(), axis=1)[:, 2])
    np.testing.assert_allclose(compute_objective(logits, torch.full((5,), 2), "log_odds"), expected)


def test_noise_is_uniform():
    pixels, classes = draw_noise([0], np.arange(300), 8, 5)
    assert stats.chisquare(np.bincount(pixels.ravel(), minlength=256)).pvalue > 0.01
    assert stats.chisquare(np.bincount(classes, minlength=5)).pvalue > 0.01


def test_network_without_gradient_raises_input_error():
    attack = PixelAttack(lambda inputs: (inputs, inputs.detach().mean((2, 3))), NORMALIZE, 3, "logit", 1)
    with pytest.raises(InputError, match="gradient of the logits"):
        attack.create_fooling_images(draw_inputs(0)[1], torch.zeros(6, dtype=torch.long))


@pytest.mark.parametrize("size", range(SIZE, SIZE + 6))
def test_center_crop_of_padded_image_is_the_original(size):
    pixels = draw_inputs(0)[1]
    padded = PaddedImages(pixels.numpy(), size)[np.arange(6)]
    assert padded.shape == (6, size, size, 3)
    assert torch.equal(NORMALIZE(torch.from_numpy(padded)), NORMALIZE(pixels))
