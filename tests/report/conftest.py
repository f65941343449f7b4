import itertools

import pytest
from report.synthetic_jobs import (
    BACKBONES,
    CLASSES,
    SCORERS,
    UNSAFE_TEXT,
    get_evm_settings,
    get_openmax_settings,
    get_proser_settings,
    write_job,
)

from osr_bench.report.build import write_report


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A small version of the thesis's study, with approach, setting and class names that need escaping."""
    root = tmp_path_factory.mktemp("study") / "multirun"
    classes = [entry | {"name": f"{UNSAFE_TEXT} {entry['name']}"} for entry in CLASSES]
    numbers = itertools.count()

    def add_job(protocol, sweep, approach, settings, quality=1.5):
        directory = root / f"p{protocol}_{sweep}" / str(next(numbers))
        write_job(directory, approach, {"protocol": protocol, **settings}, quality, classes=classes)

    for protocol in "123":
        add_job(protocol, "networks", "softmax", {})
        add_job(protocol, "networks", "eos", {}, quality=2.5)
        for tail_size, multiplier in itertools.product((10, 1000), (0.5,) if protocol != "2" else (0.2, 0.5)):
            add_job(protocol, "evm", "evm", get_evm_settings(tail_size, multiplier), quality=1 + multiplier)
        for alpha in (2, 5):
            add_job(protocol, "openmax", "openmax", get_openmax_settings(1000, 2.0, alpha))
            add_job(protocol, "proser", "proser", get_proser_settings(alpha))
    add_job("2", "networks", "eos", {"seed": 1}, quality=2.5)
    for optimizer, lr in itertools.product(("adam", "sgd"), (0.1, 0.001)):
        add_job(
            "2",
            "optimizers",
            "softmax",
            {"optimizer": optimizer, "optimizer.lr": lr, "trainer.max_epochs": 9},
        )
    for text in (UNSAFE_TEXT, "[x] *y* \\input{z} ~^#$ | --"):
        add_job("1", "own", UNSAFE_TEXT, {f"{UNSAFE_TEXT}.mode": text})
    (root / "broken").mkdir()
    (root / "broken" / "error.txt").write_text(f"{UNSAFE_TEXT}\nTraceback")
    return root


@pytest.fixture(scope="session")
def backbone_jobs(tmp_path_factory):
    """Three backbones by ten scorers by three seeds."""
    root, sizes = tmp_path_factory.mktemp("backbones"), {"val": (20, 0, 0), "test": (60, 0, 60)}
    for (name, settings), approach, seed in itertools.product(BACKBONES.items(), SCORERS, range(3)):
        directory, pretrained = root / name / approach / str(seed), settings["model.weights"] != "scratch"
        write_job(directory, approach, settings | {"seed": seed}, sizes=sizes, pretrained=pretrained)
    return root


@pytest.fixture(scope="session")
def report(study):
    out = study.parent / "report"
    write_report([study], out)
    return out
