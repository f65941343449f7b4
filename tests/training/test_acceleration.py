"""What `trainer.cuda_graph=auto` and `compile=auto` choose, and compilation itself."""

from types import SimpleNamespace

import pytest
import torch
from harness import read_history, read_scores
from torchvision.transforms import RandomHorizontalFlip
from training.plugins import RECIPE, build_backbone, build_random_gain_backbone

from osr_bench.models import compilation
from osr_bench.models.backbones.gru import build_gru
from osr_bench.models.backbones.resnet import build_resnet
from osr_bench.models.backbones.timm import build_timm_backbone
from osr_bench.models.backbones.wide_resnet import build_wide_resnet
from osr_bench.models.network import Network
from osr_bench.training import Softmax, acceleration
from osr_bench.training.capturability import find_capture_obstacle

PREDICTION = {"world_size": 1, "precision": "bf16-mixed", "_detect_anomaly": False, "training": False}
# The thesis's 200 epochs on protocol 2.
LONG_FIT = PREDICTION | {"training": True, "num_training_batches": 497, "max_epochs": 200}


@pytest.mark.parametrize(
    ("build", "changes", "reason"),
    [
        (lambda: build_resnet(18), {}, None),
        (lambda: build_wide_resnet(10, 1), {}, None),
        (lambda: build_timm_backbone("test_vit", 32), {}, None),
        (lambda: build_gru(10, 4, 4, 1), {}, "TextEncoder"),
        (lambda: build_backbone(RandomHorizontalFlip()), {}, "RandomHorizontalFlip"),
        (lambda: build_backbone(torch.nn.utils.spectral_norm(torch.nn.Linear(2, 2))), {}, "has a hook"),
        (build_backbone, {"world_size": 2}, "DDP"),
        (build_backbone, {"precision": "16-mixed"}, "16-mixed"),
    ],
)
def test_capture_obstacles(build, changes, reason):
    module = Softmax(Network(build(), 8, 3), RECIPE, 0)
    obstacle = find_capture_obstacle(SimpleNamespace(**PREDICTION | changes), module)
    assert obstacle is None if reason is None else reason in obstacle


def test_auto_logs_the_path(workspace, device, capsys):
    workspace.run(f"trainer.accelerator={device}", "trainer.precision=32")
    path = {"cpu": "eagerly, because the device is cpu", "cuda": "as CUDA graphs"}[device.type]
    assert f"Steps run {path}.\n" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["compile", "trainer.cuda_graph"])
def test_invalid_switch_error_lists_the_choices(workspace, key):
    with pytest.raises(SystemExit, match=f"{key}='always'.*'auto', True or False"):
        workspace.run(f"{key}=always")


@pytest.mark.parametrize(
    ("device_type", "trainer", "image_count", "build", "expected"),
    [
        ("cuda", LONG_FIT, 0, build_backbone, True),
        ("cuda", LONG_FIT | {"max_epochs": 5}, 0, build_backbone, False),
        ("cuda", LONG_FIT | {"world_size": 2}, 0, build_backbone, False),
        ("cuda", LONG_FIT, 0, build_random_gain_backbone, False),
        ("cuda", LONG_FIT, 0, lambda: build_gru(10, 4, 4, 1), False),
        ("cpu", LONG_FIT, 0, build_backbone, False),
        ("cuda", PREDICTION, 50_000, build_backbone, False),
        ("cuda", PREDICTION, 1_300_000, build_backbone, True),
        ("cpu", PREDICTION, 50_000, build_backbone, True),
        ("cpu", PREDICTION, 1000, build_backbone, False),
        ("cpu", PREDICTION | {"precision": "32-true"}, 50_000, build_backbone, False),
    ],
)
def test_auto_compiles_only_long_runs(device_type, trainer, image_count, build, expected):
    module = SimpleNamespace(device=torch.device(device_type), get_backbone_parts=lambda: build()[:2])
    callback = acceleration.Acceleration("auto", "auto", image_count * 224**2)
    assert callback._should_compile(SimpleNamespace(**trainer), module) is expected


@pytest.fixture
def set_compiler_backend(monkeypatch):
    def set_backend(backend):
        compiled = torch.compile(compilation._run_forward, backend=backend, dynamic=False)
        monkeypatch.setattr(compilation, "_get_compiled_forward", lambda: compiled)

    torch.compiler.reset()
    yield set_backend
    torch.compiler.reset()


def test_each_mode_compiles_once_and_weights_are_never_frozen(set_compiler_backend):
    graphs = []
    set_compiler_backend(lambda graph, inputs: graphs.append(graph) or graph)
    for _ in range(2):
        layers, reference = build_backbone().early, build_backbone().early
        reference.load_state_dict(layers.state_dict())
        compilation.compile_module(layers, required=True)
        for training, batch_size in [(True, 8), (True, 8), (False, 8), (False, 3), (True, 8)]:
            inputs = torch.randn(batch_size, 3, 8, 8)
            torch.testing.assert_close(layers.train(training)(inputs), reference.train(training)(inputs))
        torch.testing.assert_close(layers.state_dict(), reference.state_dict())
    assert len(graphs) == 2


def test_compiled_job_gives_the_uncompiled_result(workspace, device):
    overrides = f"trainer.accelerator={device}", "trainer.precision=32", "optimizer=sgd", "data.batch_size=32"
    overrides += ("model.backbone=training.plugins:build_backbone",)  # It has dropout.
    compiled = workspace.run("compile=true", *overrides)
    expected = workspace.run("compile=false", "cache_dir=other", *overrides)
    assert read_history(compiled)[-1]["train/loss"] == pytest.approx(
        read_history(expected)[-1]["train/loss"], rel=1e-2
    )
    assert read_scores(compiled)["test_score"] == pytest.approx(read_scores(expected)["test_score"], abs=2e-2)


def test_missing_compiler_is_an_error_only_under_true(workspace, monkeypatch, capsys):
    torch.compiler.reset()
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("missing-compiler",))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(workspace.root / "inductor"))
    monkeypatch.setattr(acceleration.Acceleration, "_should_compile", lambda *_: True)
    cpu = "trainer.accelerator=cpu"
    with pytest.raises(SystemExit, match=r"compile=true.*C\+\+ compiler"):
        workspace.run("compile=true", cpu)
    continued = workspace.run(cpu)
    assert "Continuing uncompiled" in capsys.readouterr().err
    assert read_scores(continued) == read_scores(workspace.run("compile=false", "cache_dir=other", cpu))
