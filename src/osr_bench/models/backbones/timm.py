"""Any timm model as a backbone."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import timm
import torch
from timm.data import infer_imagenet_subset, resolve_data_config, resolve_model_data_config
from timm.models import _hub
from torch import Tensor, nn

from osr_bench.errors import InputError
from osr_bench.models.checkpoint import Checkpoint
from osr_bench.models.network import Backbone
from osr_bench.models.pretrained import (
    ImageEncoder,
    Labels,
    PretrainedModel,
    create_example_images,
    is_same_function,
    list_imagenet_labels,
)


class TimmEncoder(ImageEncoder):
    """Wraps a timm model without a classifier, from shape (N, 3, H, W) to (N, D) or (N, tokens, D)."""

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(self.normalize_images(images))
        return outputs.mean(dim=1) if outputs.ndim == 3 else outputs  # Encoders return every token.


def read_remote_config(architecture: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Return the pretrained config, the registered name and the `model_args` of `hf-hub:` or `local-dir:`."""
    source, location = timm.models.parse_model_name(architecture)
    load_config = _hub.load_model_config_from_hf if source == "hf-hub" else _hub.load_model_config_from_path
    return load_config(location)


def read_pretrained_config(architecture: str) -> dict[str, Any]:
    """Return timm's description of the weights, for a registered, `hf-hub:` or `local-dir:` name."""
    if timm.models.parse_model_name(architecture)[0]:
        return read_remote_config(architecture)[0]
    config = timm.get_pretrained_cfg(architecture)
    return config.to_dict() if config else {}


def read_preprocessing(architecture: str) -> dict[str, Any]:
    """Return the `data` settings that equal timm's evaluation transform for the weights."""
    with _translate_errors(f"find {architecture}"):
        if not (timm.models.parse_model_name(architecture)[0] or timm.is_model(architecture)):
            raise ValueError("it is not in timm.list_models(). A model on the hub needs the prefix hf-hub:")
        if not (pretrained_config := read_pretrained_config(architecture)):
            return {}
    config = resolve_data_config(pretrained_cfg=pretrained_config)
    size = config["input_size"][-1]
    return {
        "image_size": size,
        "crop_fraction": min(1, round(size / math.floor(size / config["crop_pct"]), 4)),
        "keep_aspect": False if config["crop_mode"] == "squash" else "shorter_side",
        "interpolation": config["interpolation"],
    }


def build_timm_backbone(
    architecture: str,
    image_size: int,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    pretrained: bool = False,
) -> Backbone:
    """Return a timm model as `early`. The models have no common inner stage, so PROSER mixes their outputs.

    `mean` and `std` replace the normalization of the architecture's pretrained weights.

    Raises:
        InputError: If timm cannot create `architecture`, or run it at `image_size`.
    """
    with _translate_errors(f"build {architecture} at data.image_size={image_size}"), torch.no_grad():
        model = _create_model(architecture, image_size, pretrained, num_classes=0)
        config = resolve_model_data_config(model)
        encoder = TimmEncoder(model, mean or config["mean"], std or config["std"])
        width = encoder.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    return Backbone(encoder.train(), nn.Identity(), width)


def load_pretrained_model(
    checkpoint: Checkpoint | None,
    needs_head: bool,
    architecture: str,
    image_size: int,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> PretrainedModel:
    """Return the model with timm's weights or with `checkpoint`'s."""
    uses_classifier = bool(checkpoint or needs_head)
    backbone = build_timm_backbone(architecture, image_size, mean, std, pretrained=not uses_classifier)
    labels = [] if checkpoint else _list_labels(read_pretrained_config(architecture))
    if not uses_classifier:
        return PretrainedModel(backbone, labels=labels)
    with _translate_errors(f"load {architecture}"):
        classifier = _create_model(architecture, image_size, pretrained=not checkpoint)
        if checkpoint and not classifier.num_classes:  # The pretrained weights may lack the user's head.
            classifier = _create_model(architecture, image_size, False, num_classes=2)
    layer = classifier.get_classifier()
    head_name = next((name for name, each in classifier.named_modules() if each is layer), None)
    own_head = layer.state_dict() if isinstance(layer, nn.Linear | nn.Conv2d) else {}
    model: Any = backbone.early.model
    head_keys = classifier.state_dict().keys() - model.state_dict().keys()  # A distilled model has two heads.
    head = checkpoint.load_into(classifier, head_name, head_keys) if checkpoint else own_head
    if model.load_state_dict(classifier.state_dict(), strict=False).missing_keys:
        raise InputError(f"timm's {architecture} has other layers without its classifier. Use model=torch.")
    if needs_head and own_head and "weight" in head:
        images = create_example_images(image_size)
        with torch.no_grad():
            if is_same_function(_flatten_weight(own_head), model.eval()(images), classifier.eval()(images)):
                return PretrainedModel(backbone, _flatten_weight(head), labels)
    return PretrainedModel(backbone, labels=labels)


def _flatten_weight(head: dict[str, Tensor]) -> dict[str, Tensor]:
    """Some classifiers are 1 x 1 convolutions."""
    return head | {"weight": head["weight"].flatten(1)}


def _list_labels(config: dict[str, Any]) -> Labels:
    if names := config.get("label_names"):
        descriptions = config.get("label_descriptions") or {}
        names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
        return [[str(name), str(descriptions.get(name, name))] for name in names]
    subset = infer_imagenet_subset(config)
    return list_imagenet_labels(subset) if subset else []


def _create_model(architecture: str, image_size: int, pretrained: bool, **arguments: Any) -> Any:
    """Transformers are built for one image size, and interpolate their position embeddings to it."""
    if read_pretrained_config(architecture).get("fixed_input_size"):
        arguments["img_size"] = image_size
    return timm.create_model(architecture, pretrained, **arguments)


@contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"timm cannot {action}: {' '.join(str(error).split())}") from error
