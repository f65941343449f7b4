"""No built-in loss or augmentation makes the host wait for the device."""

from contextlib import nullcontext

import pytest
import torch
from training.recorder import HostAccessError, forbid_host_access

from osr_bench import training
from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.registry import resolve_component
from osr_bench.data.augmentation import Augmentation
from osr_bench.data.color_jitter import ColorJitter
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.data.randaugment import RandAugment
from osr_bench.training.cuda_graph import forbid_synchronization
from osr_bench.training.step import EagerStep

TRAINED_APPROACHES = sorted(
    file.stem for file in (CONFIG_DIR / "approach").glob("*.yaml") if "module:" in file.read_text()
)


def forbid_host_access_on(device):
    return forbid_synchronization() if device.type == "cuda" else forbid_host_access()


@pytest.mark.parametrize(
    "access",
    [
        lambda values: float(values[0]),
        lambda values: bool(values.any()),
        lambda values: values[values > 0],
        lambda values: values.nonzero(),
        lambda values: values.masked_select(values > 0),
        lambda values: values.tolist(),
        lambda values: values.cpu(),
        lambda values: torch.tensor([1.0], device=values.device),
    ],
)
def test_guard_detects_host_access(device, access):
    values = torch.ones(3, device=device)
    with (
        pytest.raises((HostAccessError, RuntimeError), match=r"host|synchronizing"),
        forbid_host_access_on(device),
    ):
        access(values)


def test_every_built_in_module_has_an_approach():
    assert len(TRAINED_APPROACHES) == len(set(training.__all__) - {"OpenSetModule"})


@pytest.mark.parametrize("approach", TRAINED_APPROACHES)
def test_loss_and_gradients_need_no_host_access(workspace, device, monkeypatch, approach):
    checked_modules = []

    def run_guarded(step, batch):
        # The first call of a CUDA library may synchronize.
        with forbid_host_access_on(device) if checked_modules else nullcontext():
            loss = step.module.loss(batch)
            torch.autograd.grad(
                loss, [p for p in step.module.parameters() if p.requires_grad], retain_graph=True
            )
        checked_modules.append(type(step.module))
        return loss

    monkeypatch.setattr(EagerStep, "run_training", run_guarded)
    limits = "trainer.max_epochs=1", "proser.epochs=1", "adb.epochs=1", "trainer.limit_train_batches=2"
    workspace.run(
        f"approach={approach}", f"trainer.accelerator={device}", "trainer.cuda_graph=false", *limits
    )
    assert checked_modules[-1] is resolve_component("module", approach).load()


@pytest.mark.parametrize(
    "augmentation",
    [
        Augmentation(),
        Augmentation(True, 10),
        Augmentation(True, 10, 0.1),
        Augmentation(True, 10, 0.1, 2, RandAugment(2), ColorJitter(0.4, 0, 0.4, 0.1)),
    ],
)
@pytest.mark.parametrize("augment", [False, True])
def test_augmentation_needs_no_host_access(device, augmentation, augment):
    transform = ImagePreprocessor(Crop(10, 10), 8, augmentation).transform_batch
    pixels = torch.randint(256, (4, 10, 10, 3), dtype=torch.uint8, device=device)
    shape = 4, augmentation.random_value_count
    random_values = torch.rand(shape, dtype=torch.float64, device=device) if augment else None
    expected = transform(pixels, random_values)  # The first call creates the constants.
    with forbid_host_access_on(device):
        actual = transform(pixels, random_values)
    assert torch.equal(actual, expected)
