"""An FPR is calibrated only on classes that neither training nor fitting has seen."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from harness import read_result, write_imagenet
from PIL import Image

import osr_bench
from osr_bench.cli.main import main
from osr_bench.config.composition import compose_config, create_job
from osr_bench.errors import InputError
from osr_bench.pipeline.dataset import load_protocol


def count_negatives(protocol, split):
    classes = [protocol.classes[index] for index in protocol.splits[split].classes]
    return Counter(entry.id for entry in classes if entry.label == -1)


def compose_protocol(*overrides):
    return load_protocol(create_job(compose_config(overrides)).config.protocol)


@pytest.mark.parametrize(("negative_count", "reserved_count"), [(2, 1), (4, 3), (8, 4)])
def test_reserved_negative_classes_only_validate(workspace, negative_count, reserved_count):
    write_imagenet(Path("photos"), list("abcdefghij"), train=10)
    overrides = "protocol=folder", "data.root=photos", f"protocol.negative={negative_count}"
    reserved, shared = (
        compose_protocol(*overrides),
        compose_protocol(*overrides, "protocol.calibration_share=0"),
    )
    train, val = (count_negatives(reserved, split) for split in ("train", "val"))
    assert list(val.values()) == [10] * reserved_count
    assert list(train.values()) == [10] * (negative_count - reserved_count)
    assert not train.keys() & val.keys()
    assert reserved.splits["test"].inputs == shared.splits["test"].inputs
    assert count_negatives(shared, "val").keys() == count_negatives(shared, "train").keys()


def test_custom_validation_texts_are_never_trained_on_and_clinc150_keeps_its_splits(workspace):
    rows = [
        f"{s},{label},{label} {s} {n}" for s in ("train", "val", "test") for label in "abc" for n in range(4)
    ]
    rows += [f"{split},oos,oos {split}" for split in ("train", "val", "test")]
    Path("t.csv").write_text("\n".join(["split,label,text", *rows]))
    custom = compose_protocol(
        "protocol=text", "data.root=t.csv", "protocol.negative=[c]", "protocol.out_of_scope=oos"
    )
    assert [count_negatives(custom, split) for split in ("train", "val")] == [{"oos": 1}, {"c": 8}]
    published = compose_protocol("protocol=clinc150", "data.root=t.csv", "protocol.negative=[c]")
    assert [count_negatives(published, split) for split in ("train", "val")] == [{"oos": 1, "c": 4}] * 2


@pytest.mark.parametrize("overrides", [["approach=eos"], ["approach=evm", "evm.use_negatives=true"]])
def test_fpr_needs_held_out_or_supplied_negatives(photos, tmp_path, overrides):
    held_out = photos.run(*overrides, roles=["protocol.negative=[other,unseen]"])
    assert read_result(held_out)["held_out_negatives"]
    assert read_result(held_out)["settings"]["protocol.calibration_share"] == 0.5
    assert osr_bench.load(held_out, trust="harness", fpr=0.2).calibration.false_positives.total == 25

    job, negatives = photos.run(*overrides), photos.root / "photos" / "train" / "unseen"
    with pytest.raises(InputError, match="reserved no class"):
        osr_bench.load(job, trust="harness", fpr=0.2)
    assert "negatives accepted      not measured" in str(osr_bench.load(job, trust="harness"))
    main(["export", str(job), str(tmp_path / "export"), "--trust", "harness", "--negatives", str(negatives)])
    classifier = osr_bench.load(tmp_path / "export", trust="harness", fpr=0.2)
    assert sum(decision.name is not None for decision in classifier.predict(negatives)) == 4  # Below the 5th.
    test_decisions = classifier.predict(photos.images / "unseen")
    assert classifier.calibration.test_false_positives.count == sum(
        each.name is not None for each in test_decisions
    )


def test_unreadable_negative_leaves_the_calibration_unchanged(job, photos, tmp_path):
    directory = shutil.copytree(photos.images / "unseen", tmp_path / "negatives")
    (directory / "empty.jpg").write_text("")
    classifier = osr_bench.load(job, trust="harness")
    calibration = classifier.calibration
    with pytest.raises(InputError, match=r"1 of the negatives.*empty\.jpg"):
        classifier.calibrate(fpr=0.5, negatives=directory)
    assert classifier.calibration == calibration


def test_predict_leaves_the_callers_image_unchanged(job, photos, tmp_path):
    Image.open(next(photos.images.glob("other/*"))).resize((640, 480)).save(tmp_path / "large.jpg")
    classifier = osr_bench.load(job, trust="harness")
    with Image.open(tmp_path / "large.jpg") as image:
        [decision] = classifier.predict(image)
        assert image.size == (640, 480)
        assert image.tobytes() == Image.open(tmp_path / "large.jpg").tobytes()
    assert decision.score == classifier.predict(tmp_path / "large.jpg")[0].score
