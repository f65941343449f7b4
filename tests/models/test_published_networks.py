"""The networks of the standard benchmarks. The keys and shapes are those of the authors' checkpoints."""

from urllib.error import URLError

import pytest
import torch
import torchvision
from harness import load_test_inputs, read_scores
from safetensors.torch import load_file
from torch.nn import functional as F
from torchvision import transforms

import osr_bench
from osr_bench.errors import InputError
from osr_bench.models.backbones import resnet, small_resnet
from osr_bench.models.backbones.vgg32 import build_vgg32
from osr_bench.models.backbones.wide_resnet import build_wide_resnet
from osr_bench.models.checkpoint import Checkpoint
from osr_bench.models.network import Network

PHOTOS = ["protocol=folder", "data.root=photos", "protocol.unknown=[n01494475]", "trainer.precision=32"]
VAZE_NORMALIZATION = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


def create_layer_state(convolution, batch_norm, in_channels, out_channels, size=3):
    weight = torch.randn(out_channels, in_channels, size, size) * (2 / in_channels) ** 0.5 / size
    keys = "weight", "bias", "running_mean", "running_var"
    state = {f"{batch_norm}.{key}": torch.rand(out_channels) + 0.5 for key in keys}
    return state | {f"{convolution}.weight": weight, f"{batch_norm}.num_batches_tracked": torch.tensor(1)}


def apply_layer(state, convolution, batch_norm, inputs, stride=1):
    weight = state[f"{convolution}.weight"]
    outputs = F.conv2d(inputs, weight, stride=stride, padding=weight.shape[-1] // 2)
    keys = "running_mean", "running_var", "weight", "bias"
    return F.batch_norm(outputs, *(state[f"{batch_norm}.{key}"] for key in keys))


def create_classifier32_state():
    state, channels = {"fc.weight": torch.randn(4, 128)}, [3, 64, 64, *[128] * 8]
    for number in range(1, 11):
        state |= create_layer_state(f"conv{number}", f"bn{number}", *channels[number - 1 : number + 1])
    del state["conv10.weight"]
    return state


def run_classifier32(state, hidden):
    for number, stride in enumerate([1, 1, 2] * 3, start=1):
        hidden = F.leaky_relu(apply_layer(state, f"conv{number}", f"bn{number}", hidden, stride), 0.2)
    return hidden.mean(dim=(2, 3)) @ state["fc.weight"].T


def test_a_classifier32_checkpoint_gives_its_logits_in_the_job_and_in_predictions(workspace, photos):
    torch.manual_seed(0)
    state = create_classifier32_state()
    torch.save({f"module.{key}": value for key, value in state.items()}, "vaze.pth")
    settings = ["model=vgg32", "recipe=vaze", "model.checkpoint=vaze.pth", "model.class_map=sorted"]
    job = workspace.run(*PHOTOS, *settings, "data.image_size=16", "approach=maxlogit")
    steps = [transforms.Resize((16, 16)), transforms.ToTensor(), transforms.Normalize(*VAZE_NORMALIZATION)]
    images = load_test_inputs(job)
    logits = run_classifier32(state, torch.stack([*map(transforms.Compose(steps), images)]))
    expected = pytest.approx(logits.amax(dim=1).tolist(), abs=1e-3)
    assert read_scores(job)["test_score"] == expected
    assert [decision.score for decision in osr_bench.load(job).predict(images)] == expected


def test_an_openood_checkpoint_gives_the_features_of_torchvisions_resnet_with_a_small_stem(tmp_path):
    reference = torchvision.models.resnet18(num_classes=10)
    reference.conv1, reference.maxpool = torch.nn.Conv2d(3, 64, 3, 1, 1, bias=False), torch.nn.Identity()
    images = torch.randn(4, 3, 16, 16)
    reference(images)  # Changes batch norm's statistics.
    state = {key.replace("downsample", "shortcut"): value for key, value in reference.state_dict().items()}
    assert (len(state), state["layer2.0.shortcut.0.weight"].shape) == (122, (128, 64, 1, 1))
    torch.save(state, tmp_path / "best.ckpt")
    model = small_resnet.load_pretrained_model(Checkpoint(tmp_path / "best.ckpt"), True, depth=18)
    logits = F.linear(model.backbone.to_sequential().eval()(images), **model.head)
    torch.testing.assert_close(logits, reference.eval()(images))


def test_the_networks_have_the_published_parameters_and_initialization():
    torch.manual_seed(0)
    vgg, residual = Network(build_vgg32(), None, 6), Network(small_resnet.build_small_resnet(18), None, 10)
    assert sum(parameter.numel() for parameter in vgg.parameters()) == 999_872
    assert sum(parameter.numel() for parameter in residual.parameters()) == 11_173_962
    assert [layer.p for layer in vgg.modules() if isinstance(layer, torch.nn.Dropout2d)] == [0.2] * 3
    assert isinstance(vgg.early[0], torch.nn.Dropout2d)
    for kind, moments in {torch.nn.Conv2d: (0.05, 0), torch.nn.BatchNorm2d: (0.02, 1)}.items():
        weights = torch.cat([layer.weight.flatten() for layer in vgg.modules() if isinstance(layer, kind)])
        assert torch.tensor(torch.std_mean(weights.detach())).tolist() == pytest.approx(moments, abs=0.002)
    # torch's default is uniform within 1 / sqrt(fan_in). torchvision's ResNet has another.
    assert residual.late[0][1].conv2.weight.detach().abs().max() == pytest.approx(4608**-0.5, rel=1e-3)
    assert vgg.early(torch.zeros(2, 3, 32, 32)).shape == (2, 128, 8, 8)
    assert residual.early(torch.zeros(2, 3, 32, 32)).shape == (2, 256, 8, 8)


def test_vgg32_trains_no_bias_under_softmax_and_proser(workspace):
    settings = ["model=vgg32", "recipe=vaze", "trainer.limit_train_batches=2", "data.batch_size=32"]
    workspace.run(*settings, "approach=proser", "trainer.max_epochs=1", "proser.epochs=1")
    states = [load_file(entry / "weights.safetensors") for entry in workspace.list_entries("networks")]
    biases = [state.get("network.head.bias", state.get("network.head.base.bias")) for state in states]
    assert [bool(bias.any()) for bias in biases] == [False, False]


@pytest.mark.parametrize("build", [resnet.build_resnet, small_resnet.build_small_resnet, build_wide_resnet])
def test_a_backbone_converts_to_its_own_normalization(build):
    arguments = (10, 1) if build is build_wide_resnet else (18,)
    images = torch.rand(2, 3, 8, 8)
    inputs = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(images)
    actual = build(*arguments, *VAZE_NORMALIZATION).early[0](inputs)
    torch.testing.assert_close(actual, transforms.Normalize(*VAZE_NORMALIZATION)(images))


@pytest.mark.parametrize("prefix", [None, "module.encoder_q"])
def test_a_moco_checkpoint_loads_without_its_projection(tmp_path, prefix):
    reference = torchvision.models.resnet18()
    reference.fc = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 128))
    state = {f"{prefix or 'module'}.{key}": value for key, value in reference.state_dict().items()}
    torch.save({"state_dict": state | {"module.queue": torch.ones(1)}} if prefix else state, tmp_path / "a")
    model = resnet.load_pretrained_model(Checkpoint(tmp_path / "a", prefix), False, depth=18)
    assert not model.head
    assert torch.equal(model.backbone.late[0][1].conv2.weight, reference.layer4[1].conv2.weight)


def test_torchvisions_weights_come_with_imagenets_labels(monkeypatch):
    state, urls = torchvision.models.resnet18().state_dict(), []

    def download_state(url, **_):
        urls.append(url)
        if len(urls) > 1:
            raise URLError("offline")
        return state

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", download_state)
    model = resnet.load_pretrained_model(None, True, depth=18, torchvision_weights="IMAGENET1K_V1")
    assert torch.equal(model.head["weight"], state["fc.weight"])
    assert torch.equal(model.backbone.early[0].weight, state["conv1.weight"])
    assert (len(model.labels), model.labels[0][0]) == (1000, "n01440764")
    with pytest.raises(InputError, match=r"resnet50-0676ba61.pth: .*offline.* set model.checkpoint"):
        resnet.load_pretrained_model(None, True, depth=50, torchvision_weights="IMAGENET1K_V1")
    with pytest.raises(InputError, match=r"model.torchvision_weights to be one of IMAGENET1K_V1.*got V9"):
        resnet.load_pretrained_model(None, True, depth=18, torchvision_weights="V9")
