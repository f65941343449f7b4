"""The OmegaConf resolvers that the shipped configs use. Importing this module registers them."""

import json
from functools import cache
from typing import Any

from omegaconf import DictConfig, OmegaConf

from osr_bench.config import benchmark_resolvers, recipe_resolvers  # noqa: F401
from osr_bench.config.registry import resolve_component
from osr_bench.utils.scope import call_at_command_end

TRANSFORMERS_BACKBONE_LR = 2e-5


def select_by_protocol(first: str, second: str, third: str, *, _root_: DictConfig) -> str:
    """Return a stored sweep's values. Protocol 2 had the widest grids, so it stands for all others."""
    return {"1": first, "3": third}.get(str(_root_.protocol.name), second)


def get_default_weights(default: str, *, _parent_: DictConfig) -> str:
    """A checkpoint is evaluated as it is, unless `model.weights` says otherwise."""
    return "pretrained" if _parent_.get("checkpoint") else default


def get_default_image_size(size: int, *, _root_: DictConfig) -> int:
    """Return the image size that a pretrained model was trained at, and `size` for any other model."""
    return _get_preprocessing(_root_).get("image_size", size)


def get_default_preprocessing(key: str, default: Any, *, _root_: DictConfig) -> Any:
    """Return a model's own value of `data.KEY` if its head or its processor applies, and else `default`."""
    model = _root_.model
    is_own = model.get("weights") == "pretrained" or model.get("backbone") == "transformers"
    return _get_preprocessing(_root_).get(key, default) if is_own else default


def get_default_backbone_lr(*, _root_: DictConfig) -> float | None:
    """Return a rate for fine-tuning a transformers model, whose weights `optimizer.lr` would destroy."""
    model, has_samples = _root_.model, _root_.protocol.get("inputs") != "features"
    is_fine_tuned = has_samples and (model.get("backbone"), model.get("weights")) == (
        "transformers",
        "finetune",
    )
    return TRANSFORMERS_BACKBONE_LR if is_fine_tuned else None


def _get_preprocessing(root: DictConfig) -> dict[str, Any]:
    model, inputs = root.model, root.protocol.get("inputs", "images")
    if inputs != "images" or model.get("weights", "scratch") == "scratch" or "architecture" not in model:
        return {}
    call_at_command_end(_read_preprocessing.cache_clear)
    arguments = {key: model[key] for key in ("architecture", "revision", "trust_remote_code") if key in model}
    return _read_preprocessing(model.backbone, json.dumps(arguments))


@cache
def _read_preprocessing(backbone: str, arguments: str) -> dict[str, Any]:
    read_preprocessing = resolve_component("backbone", backbone).find_companion("read_preprocessing")
    return read_preprocessing(**json.loads(arguments)) if read_preprocessing else {}


OmegaConf.register_new_resolver("by_protocol", select_by_protocol)
OmegaConf.register_new_resolver("pretrained_with_checkpoint_or", get_default_weights)
OmegaConf.register_new_resolver("pretrained_size_or", get_default_image_size)
OmegaConf.register_new_resolver("own_preprocessing_or", get_default_preprocessing)
OmegaConf.register_new_resolver("default_backbone_lr", get_default_backbone_lr)
