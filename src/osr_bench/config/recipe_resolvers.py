"""The OmegaConf resolvers with which a published recipe adapts to the data set, the model and the loss."""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from osr_bench.config.registry import resolve_component
from osr_bench.config.sections import NORMALIZED_BACKBONES


def select_by_dataset(values: Mapping[str, Any], default: Any, *, _root_: DictConfig) -> Any:
    """Return the entry of `protocol.dataset` in `values`, or else `default`."""
    return values.get(_root_.protocol.get("dataset"), default)


def select_by_loss(values: Mapping[str, Any], default: Any, *, _root_: DictConfig) -> Any:
    """Return the entry in `values` of the module that trains the job's first network, or else `default`."""
    modules = _list_modules(_root_)
    return values.get(modules[0], default) if modules else default


def select_by_value(key: Any, values: Mapping[Any, Any], default: Any) -> Any:
    """Return the entry of `key` in `values`, or else `default`."""
    return values.get(key, default)


def select_by_image_size(limit: int, small: Any, large: Any, *, _root_: DictConfig) -> Any:
    """Return `small` if `data.image_size` is at most `limit`, and else `large`."""
    size = _root_.data.image_size
    return small if isinstance(size, int) and size <= limit else large


def select_if_trained(value: Any, neutral: Any, *, _root_: DictConfig) -> Any:
    """Return `value` if the job trains a backbone on images, and else `neutral`."""
    has_images = _root_.protocol.get("inputs", "images") == "images"
    return value if has_images and _root_.model.get("weights") not in ("frozen", "pretrained") else neutral


def select_normalization(values: Any, *, _root_: DictConfig) -> Any:
    """Return `values` for `model.mean` or `model.std`, or None for a model that has its own."""
    backbone = resolve_component("backbone", str(_root_.model.backbone)).name
    is_untrained_timm = backbone == "timm" and _root_.model.get("weights") == "scratch"
    return values if is_untrained_timm or backbone in (*NORMALIZED_BACKBONES, "torch") else None


def convert_label_smoothing(smoothing: float, class_count: int, *, _root_: DictConfig) -> float:
    """Return torch's `label_smoothing` for a target of `1 - smoothing`, or 0 if a loss would ignore it."""
    if not (smoothing and select_if_trained(True, False, _root_=_root_)):
        return 0
    modules = [resolve_component("module", name).load() for name in _list_modules(_root_)]
    is_applied = all(getattr(module, "applies_label_smoothing", False) for module in modules)
    return smoothing * class_count / (class_count - 1) if is_applied else 0


def scale_lowest_lr(factor: float, *, _root_: DictConfig) -> float | None:
    """Return `factor` times the lowest peak rate. The schema reports a rate that is no positive number."""
    rates = [_root_.optimizer.get(key) for key in ("lr", "backbone_lr")]
    return min((rate * factor for rate in rates if isinstance(rate, int | float) and rate > 0), default=None)


def _list_modules(root: DictConfig) -> list[str]:
    """The names of the modules that train, in order."""
    approach = root.approach
    uses_base = not approach.get("module") or approach.get("starts_from_base")
    names = [root.base.get("module") if uses_base else None, approach.get("module")]
    return [resolve_component("module", name).name for name in names if name]


OmegaConf.register_new_resolver("by_dataset", select_by_dataset)
OmegaConf.register_new_resolver("by_loss", select_by_loss)
OmegaConf.register_new_resolver("by_value", select_by_value)
OmegaConf.register_new_resolver("by_image_size", select_by_image_size)
OmegaConf.register_new_resolver("if_trained", select_if_trained)
OmegaConf.register_new_resolver("own_normalization_or", select_normalization)
OmegaConf.register_new_resolver("target_smoothing", convert_label_smoothing)
OmegaConf.register_new_resolver("lowest_lr_times", scale_lowest_lr)
