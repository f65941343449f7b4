from functools import cache
from pathlib import Path

import pytest
import yaml

from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.registry import resolve_component
from osr_bench.protocols import catalog, wordnet


@cache
def _read_protocol_config(name):
    config = yaml.safe_load((CONFIG_DIR / f"protocol/{name}.yaml").read_text())
    parents = [entry for entry in config.get("defaults", []) if isinstance(entry, str) and entry != "_self_"]
    return (_read_protocol_config(parents[0]) if parents else {}) | config["protocol"]


@pytest.fixture(scope="session")
def load_protocol():
    """Call a protocol's loader with the defaults in its YAML file, which is faster than composing a job."""

    def call_loader(name, root, **overrides):
        values = {k: str(v) if isinstance(v, Path) else v for k, v in {**overrides, "root": root}.items()}
        defaults = {
            k: v for k, v in _read_protocol_config(name).items() if k not in ("name", "loader", "inputs")
        }
        return resolve_component("loader", _read_protocol_config(name)["loader"]).load()(**defaults | values)

    return call_loader


@pytest.fixture(scope="session")
def get_class_names():
    """Return the names of a protocol's classes in a role."""
    labels = {"known": 0, "negative": -1, "unknown": -2}
    return lambda protocol, role: [c.name for c in protocol.classes if min(c.label, 0) == labels[role]]


@pytest.fixture(scope="session")
def create_image_files():
    """Write `count` empty image files into each of the directories."""

    def create_files(root, *directories, count=10):
        for directory in directories:
            (root / directory).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                (root / directory / f"{number}.jpg").touch()
        return root

    return create_files


@pytest.fixture(scope="session")
def tree():
    try:
        return wordnet.load_tree()
    except wordnet.WordNetNotFoundError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def val_wnids():
    """The class of validation image 1, 2, ...: two for each class of protocol 2, not in wnid order."""
    return sorted((entry.id for entry in catalog.read_classes("2")), key=lambda wnid: wnid[::-1]) * 2


@pytest.fixture(scope="session")
def make_imagenet(val_wnids):
    """Write protocol 2's classes as empty files, named by the patterns `train` and `val`."""

    def write_imagenet(root, train="train/{wnid}/{stem}.JPEG", val="val/{wnid}/{stem}.JPEG", without=()):
        trained = [entry.id for entry in catalog.read_classes("2") if entry.label >= -1]
        files = [(train, wnid, f"{wnid}_{number}") for wnid in trained for number in (2, 10, 100, 11, 1)]
        files += [(val, wnid, f"ILSVRC2012_val_{index:08d}") for index, wnid in enumerate(val_wnids, start=1)]
        for pattern, wnid, stem in files:
            path = root / pattern.format(wnid=wnid, stem=stem)
            if not any(part in path.as_posix() for part in without):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        return root

    return write_imagenet


@pytest.fixture(scope="session")
def class_directories(make_imagenet, tmp_path_factory):
    return make_imagenet(tmp_path_factory.mktemp("imagenet"))
