"""Naming a setup's backbone, and the settings that distinguish it from other setups."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from osr_bench.report.config import get_config
from osr_bench.report.settings import (
    Settings,
    find_varying_keys,
    format_count,
    format_overrides,
    format_value,
    group_by,
)

Key = TypeVar("Key")

# By `model.weights`, in table order.
WEIGHTS_LABELS = {
    "scratch": "from scratch",
    "frozen": "pretrained, frozen",
    "pretrained": "pretrained with its head, frozen",
    "finetune": "pretrained, fine-tuned",
}
WEIGHTS_TAGS = {"scratch": "scratch", "frozen": "frozen", "pretrained": "own head", "finetune": "fine-tuned"}


def get_architecture(setup: Settings) -> str:
    """Return the architecture without its hub namespace. Empty for stored features."""
    model, depth = setup.get("model", ""), setup.get("model.depth")
    if architecture := setup.get("model.architecture"):
        return str(architecture).rstrip("/").rpartition("/")[2]
    if depth and "model.widen" in setup:
        return f"{model}-{depth}-{setup['model.widen']}"
    if depth and model == "openood":
        return f"resnet{depth}"
    return str(model)


def get_architecture_label(setup: Settings) -> str:
    architecture = get_architecture(setup)
    return get_config().labels.get(architecture, architecture)


def get_weights(setup: Settings) -> str:
    """Return `model.weights`, which a third-party model's settings may lack."""
    return setup.get("model.weights") or ("finetune" if setup["model.pretrained"] else "scratch")


def get_weights_label(setup: Settings) -> str:
    weights = get_weights(setup)
    # A third-party backbone may load weights of its own.
    return "pretrained" if weights == "scratch" and setup["model.pretrained"] else WEIGHTS_LABELS[weights]


def describe_setup(setup: Settings) -> str:
    """Return the architecture, its weights, the image size and the number of epochs."""
    size, epochs = map(setup.get, ("data.image_size", "trainer.max_epochs"))
    parts = [f"{get_architecture_label(setup)} ({get_weights_label(setup)})", size and f"{size} px"]
    return ", ".join(filter(None, [*parts, epochs and format_count(epochs, "epoch")]))


def format_differences(setup: Settings, setups: Sequence[Settings]) -> str:
    """Return the settings that distinguish `setup` from `setups` with its architecture and weights."""
    identity = get_architecture(setup), get_weights(setup)
    peers = [other for other in setups if (get_architecture(other), get_weights(other)) == identity]
    keys = find_varying_keys(peers)
    if "data.image_size" in keys and "model.image_size" in keys:
        keys.remove("model.image_size")  # It follows `data.image_size`.
    # A setting that is None is absent, and naming it is the only way to describe that setup.
    return format_overrides(setup, keys) or " ".join(
        f"{key}={format_value(setup.get(key)) or 'null'}" for key in keys
    )


def format_qualifier(setup: Settings, setups: Sequence[Settings], use_labels: bool = True) -> str:
    """Return the architecture, the weights and further settings, each only if `setups` need it to differ."""
    by_architecture = group_by(setups, get_architecture)
    name = get_architecture_label(setup) if use_labels else get_architecture(setup)
    has_other_weights = len(set(map(get_weights, by_architecture[get_architecture(setup)]))) > 1
    parts = [name * (len(by_architecture) > 1), WEIGHTS_TAGS[get_weights(setup)] * has_other_weights]
    return ", ".join(filter(None, [*parts, format_differences(setup, setups)]))


def has_several_backbones(setups: Sequence[Settings]) -> bool:
    """Return whether `setups` differ in their model, apart from its input size and its feature layer."""
    keys = set(find_varying_keys(setups)) - {"model.feature_dim", "model.image_size"}
    return any(key.partition(".")[0] == "model" for key in keys)


def sort_by_backbone(setups: Mapping[Key, Settings]) -> list[Key]:
    """Return the keys: from scratch before pretrained, then in the order of `labels`, then by name."""
    weights, labels = list(WEIGHTS_LABELS), list(get_config().labels)

    def get_sort_key(key: Key) -> tuple[int, int, list[str]]:
        name = get_architecture(setups[key])
        index = labels.index(name) if name in labels else len(labels)
        parts = [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
        return weights.index(get_weights(setups[key])), index, parts

    return sorted(setups, key=get_sort_key)
