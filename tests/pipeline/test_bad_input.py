import inspect

import pytest
from pytorch_lightning import Trainer

from osr_bench.config.training_sections import MODULE_TRAINER_KEYS, TRAINER_KEYS


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("protocol=3 data.root=~no_such_user/imagenet", "is not a"),
        ("protocol=3", "IMAGENET_ROOT"),
        ("approach=evm protocol=3 -m evm.tail_size=10,75", "IMAGENET_ROOT"),
        ("protocol=4", "no protocol named 4. The choices are 1, 2, 3, cifar10"),
        ("data.root=photos", "would ignore data.root"),
        ("train", "neither a command nor KEY=VALUE"),
        ("model.weights=frozen", "It belongs to model=openood, model=resnet101"),
        ("+model.weights=frozen", "Use model=timm"),
        ("approach=emv", "no approach named emv"),
        ("base=eso", "no approach named eso"),
        ("aproach=evm", "Did you mean approach?"),
        ("evm.tailsize=3", "Did you mean evm.tail_size?"),
        ("+evm.tailsize=3", "no setting evm.tailsize"),
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("+trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("optimizer.momentum=0.5", "not a setting of the chosen optimizer"),
        ("evm.distance=cosinus", "'cosine' or 'euclidean'"),
        (
            "approach=evm evm.tail_size=10,-1 -m",
            "Invalid evm.tail_size=-1: expected greater than or equal to 2",
        ),
        ("approach=evm evm.tail_size=10,20", "Add -m"),
        ("openmax.alpha=0", "openmax.alpha=0"),
        ("proser.num_dummies=0", "proser.num_dummies=0"),
        ("optimizer.lr=-1", "optimizer.lr=-1"),
        ("trainer.devices=0", "trainer.devices=0"),
        ("trainer.gradient_clip_val=abc", "gradient_clip_val"),
        ("approach=evm base=openmax", "base=openmax trains no network"),
    ],
)
def test_is_refused_in_one_paragraph_before_training(workspace, command, message):
    with pytest.raises(SystemExit) as stopped:
        workspace.run(*command.split())
    assert message in stopped.value.code
    assert "\n" not in stopped.value.code
    assert not workspace.list_entries("networks")


def test_a_real_process_exits_nonzero_without_a_traceback_or_torch(workspace):
    process, _ = workspace.start("protocol=1", "model=resnet50", env={"PYTHONPROFILEIMPORTTIME": "1"})
    output = process.communicate()[0]
    assert process.returncode == 1
    assert "data.root" in output
    assert "Traceback" not in output
    assert "| torch" not in " ".join(output.split())


def test_a_diverging_run_stops_and_stores_nothing(workspace):
    with pytest.raises(SystemExit, match="NaN or infinite in epoch 1"):
        workspace.run("optimizer=sgd", "optimizer.lr=1e20")
    assert not workspace.list_entries("networks")


def test_the_trainer_keys_are_lightnings():
    assert set(inspect.signature(Trainer).parameters) >= TRAINER_KEYS - {"cuda_graph", *MODULE_TRAINER_KEYS}
