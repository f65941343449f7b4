"""`mean_rms`, which fixes the length of the class means."""

import pytest
import torch
from harness import read_result

from osr_bench.models.heads import DistanceHead


@pytest.mark.parametrize("mean_rms", [None, 3])
def test_mean_rms_keeps_the_means_length_under_weight_decay(mean_rms):
    torch.manual_seed(0)
    head, origin = DistanceHead(16, 4, scale=1, mean_rms=mean_rms), torch.zeros(1, 16)
    initial = -head(origin).detach()  # The means' squared lengths.
    optimizer = torch.optim.SGD(head.parameters(), 0.1, weight_decay=1)
    for _ in range(10):
        head.points.grad = torch.zeros_like(head.points)
        optimizer.step()
    expected = torch.full((1, 4), 16.0 * mean_rms**2) if mean_rms else initial * 0.9**20
    torch.testing.assert_close(-head(origin), expected)


@pytest.mark.parametrize("approach", ["distance", "bcr"])
@pytest.mark.parametrize(
    "optimizer",
    [("optimizer=sgd", "optimizer.lr=0.1", "optimizer.weight_decay=0.0005"), ("optimizer=adam",)],
    ids=["sgd", "adam"],
)
def test_default_settings_train_a_good_classifier(workspace, approach, optimizer):
    limits = "trainer.max_epochs=5", "trainer.precision=32", "model.feature_dim=128", "data.rotation=0"
    metrics = read_result(workspace.run(f"approach={approach}", *optimizer, *limits))["test"]
    assert metrics["accuracy"] > 0.9
    assert metrics["auroc"] > 0.7
