import numpy as np
import pytest
import torch
from transformers import get_linear_schedule_with_warmup

from osr_bench.training.recipe import TrainingRecipe


@pytest.mark.parametrize("fused", [False, True])
def test_updates_have_no_bias_correction_and_decay_matrices_only(device, fused):
    rng = np.random.default_rng(0)
    expected = [rng.normal(size=shape) for shape in [(3, 2), (3,)]]
    parameters = [torch.tensor(values, device=device).float().requires_grad_() for values in expected]
    recipe = TrainingRecipe("bert_adamw", 0.01, {"eps": 1e-6, "weight_decay": 0.5})
    optimizer, moments = recipe.create_optimizer(parameters, fused), [[0, 0], [0, 0]]
    for _ in range(5):
        for parameter, values, own, decay in zip(parameters, expected, moments, [0.5, 0], strict=True):
            gradient = rng.normal(size=values.shape)
            parameter.grad = torch.tensor(gradient, device=device).float()
            own[:] = 0.9 * own[0] + 0.1 * gradient, 0.999 * own[1] + 0.001 * gradient**2
            values -= 0.01 * (own[0] / (np.sqrt(own[1]) + 1e-6) + decay * values)
        optimizer.step()
    for parameter, values in zip(parameters, expected, strict=True):
        assert parameter.detach().cpu().numpy() == pytest.approx(values, abs=1e-5)


def test_linear_schedule_equals_that_of_transformers_after_the_warmup():
    recipe = TrainingRecipe("sgd", 0.1, schedule="linear", warmup_epochs=1)
    reference = get_linear_schedule_with_warmup(recipe.create_optimizer([torch.zeros(1)]), 4, 20)
    actual = [recipe.compute_learning_rate(*divmod(step, 4), 4, 5) for step in range(4, 20)]
    assert actual == pytest.approx([0.1 * reference.lr_lambdas[0](step) for step in range(4, 20)])
