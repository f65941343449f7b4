import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from harness import load_test_inputs, read_result, read_scores
from omegaconf import OmegaConf
from pytorch_lightning.utilities import AttributeDict
from safetensors.torch import save_file
from torchvision import transforms
from user_models import CalibratedLeNet, LeNet

from osr_bench.errors import InputError
from osr_bench.models.backbones.timm import load_pretrained_model
from osr_bench.models.checkpoint import Checkpoint

PHOTOS = ["protocol=folder", "data.root=photos", "protocol.unknown=[n01494475]", "approach=maxlogit"]
SQUARE = [
    "data.crop_fraction=1",
    "data.keep_aspect=false",
    "data.interpolation=bilinear",
    "trainer.precision=32",
]
LENET = [
    "model=torch",
    "model.architecture=user_models.LeNet",
    "model.checkpoint=own.pt",
    "model.class_map=sorted",
]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


class CreatesFile:
    def __reduce__(self):
        return open, ("created", "w")


HYPERPARAMETERS = AttributeDict(
    arguments=argparse.Namespace(lr=np.float32(0.1), root=Path("data")), config=OmegaConf.create({"a": [1]})
)
LAYOUTS = {
    "state_dict": lambda state: state,
    "data_parallel": lambda state: add_prefix("module.", state),
    "compiled": lambda state: add_prefix("module._orig_mod.", state),
    "with_optimizer": lambda state: {
        "model_state_dict": state,
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
    },
    "lightning": lambda state: {
        "state_dict": add_prefix("model.", state),
        "hyper_parameters": HYPERPARAMETERS,
    },
    "pickled_call": lambda state: {"state_dict": state, "extra": CreatesFile()},
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "safetensors"])
def test_each_layout_gives_the_same_weights_and_runs_no_code(workspace, layout):
    expected, actual = LeNet(class_count=4).state_dict(), LeNet()
    file = Path("own.safetensors" if layout == "safetensors" else "own.ckpt")
    save_file(expected, file) if layout == "safetensors" else torch.save(LAYOUTS[layout](expected), file)
    head = Checkpoint(file).load_into(actual, "out")
    torch.testing.assert_close(actual.state_dict() | add_prefix("out.", head), dict(expected), rtol=0, atol=0)
    assert not Path("created").exists()


def test_prefix_selects_one_of_several_models(workspace):
    online, average, actual = LeNet(), LeNet(), LeNet()
    torch.save(
        {"state_dict": add_prefix("net.", online.state_dict()) | add_prefix("ema.", average.state_dict())},
        "a.pt",
    )
    with pytest.raises(InputError, match=r"Unexpected keys.*model\.checkpoint_prefix"):
        Checkpoint(Path("a.pt")).load_into(actual, "out")
    Checkpoint(Path("a.pt"), "ema").load_into(actual, "out")
    assert torch.equal(actual.conv.weight, average.conv.weight)
    with pytest.raises(InputError, match=r"No key .* starts with"):
        Checkpoint(Path("a.pt"), "teacher").load_into(actual, "out")


def test_mismatched_keys_are_listed(workspace):
    state = LeNet(channels=1).state_dict() | {"extra.weight": torch.ones(1)}
    del state["hidden.bias"]
    torch.save(state, "own.pt")
    message = r"Missing keys.*: hidden.bias. Unexpected keys.*: extra.weight. Other shapes.*: conv.weight"
    with pytest.raises(InputError, match=message):
        Checkpoint(Path("own.pt")).load_into(LeNet(), "out")


@pytest.mark.parametrize(
    "write", [lambda: torch.save(LeNet(), "own.pt"), lambda: Path("own.pt").write_text("text")]
)
def test_a_file_without_a_state_dict_is_an_error(workspace, write):
    write()
    with pytest.raises(InputError, match=r"own\.pt.*model\.state_dict"):
        Checkpoint(Path("own.pt")).load_into(LeNet(), "out")


@pytest.mark.parametrize(
    ("create", "overrides", "normalization"),
    [
        (lambda: LeNet(class_count=4), LENET, IMAGENET),
        (
            lambda: LeNet(1, 4),
            [*LENET, "+model.channels=1", "model.mean=[0.1]", "model.std=[0.3]"],
            ([0.1], [0.3]),
        ),
        (lambda: torchvision.models.resnet18(num_classes=4), ["model=resnet18", *LENET[2:]], IMAGENET),
        (
            lambda: timm.create_model("test_convnext", num_classes=4),
            ["model=timm", "model.architecture=test_convnext", *LENET[2:], "data.image_size=32"],
            (0.5, 0.5),
        ),
    ],
    ids=["import_path", "grayscale", "resnet", "timm"],
)
def test_job_gives_the_logits_of_the_users_own_loop(workspace, photos, create, overrides, normalization):
    torch.manual_seed(0)
    torch.save((model := create().eval()).state_dict(), "own.pt")
    job = workspace.run(*PHOTOS, *SQUARE, *overrides)
    result, steps = read_result(job), [transforms.ToTensor(), transforms.Normalize(*normalization)]
    steps[1:1] = [transforms.Grayscale()] * (normalization[0] == [0.1])
    transform = transforms.Compose([transforms.Resize([result["settings"]["data.image_size"]] * 2), *steps])
    with torch.no_grad():
        scores, labels = model(torch.stack([transform(image) for image in load_test_inputs(job)])).max(dim=1)
    assert read_scores(job)["test_score"] == pytest.approx(scores.tolist(), abs=1e-4)
    assert read_scores(job)["test_label"] == labels.tolist()
    assert not {"seed", "optimizer", "trainer.max_epochs", "data.flip"} & result["settings"].keys()


def test_a_changed_head_changes_settings_and_scores_but_reuses_the_embeddings(workspace, photos):
    torch.save((model := LeNet(class_count=4)).state_dict(), "own.pt")
    first, entries = workspace.run(*PHOTOS, *LENET), workspace.list_entries("embeddings")
    model.out.bias.data += 1
    torch.save(model.state_dict(), "own.pt")
    second = workspace.run(*PHOTOS, *LENET)
    assert read_result(first)["settings"] != read_result(second)["settings"]
    assert read_scores(second)["test_score"] == pytest.approx(
        np.add(read_scores(first)["test_score"], 1), abs=1e-5
    )
    assert workspace.list_entries("embeddings") == entries


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+model.log_softmax=true"], "without a softmax"),
        (["+model.channels=1"], "cannot run on 3 channel"),
        (["+model.depth=1"], "unexpected keyword argument 'depth'"),
        (["model.class_map=null"], "4 known class.* match none"),
        (["model.class_map=imagenet"], "names 1,000 outputs, and the head has 4"),
        (["model.checkpoint=absent.pt"], "Expected model.checkpoint to be an existing file"),
        (["model.weights=scratch"], "needs model.weights=pretrained"),
        (["model.feature_dim=8"], "would ignore model.feature_dim"),
        (["base=eos"], "eos trains a network"),
    ],
)
def test_invalid_settings_name_their_cause(workspace, photos, overrides, message):
    torch.save(LeNet(class_count=4).state_dict(), "own.pt")
    with pytest.raises(SystemExit, match=message):
        workspace.run(*PHOTOS, *LENET, *overrides)
    assert not workspace.list_entries("embeddings")


def test_a_loaded_temperature_is_an_error(workspace, photos):
    torch.save(CalibratedLeNet().state_dict() | {"temperature": torch.tensor(3.0)}, "own.pt")
    with pytest.raises(SystemExit, match="without a softmax or a temperature"):
        workspace.run(*PHOTOS, *LENET, "model.architecture=user_models.CalibratedLeNet")


def test_a_head_without_its_bias_is_an_error(workspace):
    torch.save({key: value for key, value in LeNet().state_dict().items() if key != "out.bias"}, "own.pt")
    with pytest.raises(InputError, match=r"Missing keys \(1\): out.bias"):
        Checkpoint(Path("own.pt")).load_into(LeNet(), "out")


def test_a_distilled_model_loads_as_a_backbone(workspace):
    name = "deit_tiny_distilled_patch16_224"
    torch.save((model := timm.create_model(name, num_classes=3, img_size=32)).state_dict(), "own.pt")
    loaded = load_pretrained_model(Checkpoint(Path("own.pt")), True, name, 32)
    assert torch.equal(loaded.backbone.early.model.dist_token, model.dist_token)
    assert not loaded.head
