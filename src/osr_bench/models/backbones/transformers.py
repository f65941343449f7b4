"""A Hugging Face vision model or text encoder as a backbone."""

import json
from typing import Any, get_args

import torch
from torch import Tensor, nn

from osr_bench.data.preprocessing import SubwordPreprocessor
from osr_bench.data.tokenization import PADDING
from osr_bench.errors import InputError, format_list
from osr_bench.models.checkpoint import Checkpoint, list_missing_head_keys, pop_head, raise_key_errors
from osr_bench.models.huggingface.encoders import (
    AutoClass,
    Definition,
    LastLayer,
    Pooling,
    TokenEncoder,
    VisionEncoder,
)
from osr_bench.models.huggingface.last_layer import split_last_layer
from osr_bench.models.huggingface.processors import (
    read_image_processor,
    read_sentence_pooling,
    read_tokenizer,
)
from osr_bench.models.huggingface.repository import Repository, import_transformers
from osr_bench.models.network import Backbone
from osr_bench.models.pretrained import (
    Labels,
    PretrainedModel,
    create_example_images,
    find_linear_head,
    list_imagenet_labels,
)

CLASSIFIERS: dict[str, AutoClass] = {
    "images": "AutoModelForImageClassification",
    "text": "AutoModelForSequenceClassification",
}
EXAMPLE_TEXTS = ["one example", "one more example of a longer text"]
# With these, building a model would read other repositories or run their kernels.
_EXTERNAL_CONFIG_KEYS = {
    "attn_implementation",
    "auto_map",
    "backbone",
    "experts_implementation",
    "quantization_config",
    "use_pretrained_backbone",
    "use_timm_backbone",
}


def read_preprocessing(architecture: str, **options: Any) -> dict[str, Any]:
    """Return the `data` settings that equal the model's image processor."""
    repository = Repository(architecture, **options)
    repository.load_config("images")
    crop = read_image_processor(repository).crop
    return {
        "image_size": crop.size,
        "crop_fraction": round(crop.size / crop.resize, 4),
        "keep_aspect": crop.keep_aspect,
        "interpolation": crop.interpolation,
    }


def build_transformers_backbone(
    definition: dict[str, Any],
    modality: str,
    architecture: str = "",
    revision: str | None = None,
    trust_remote_code: bool = False,
    **_: Any,
) -> Backbone:
    """Return the backbone of a stored `definition`, with random weights. Only remote code needs its files."""
    parsed, transformers = Definition.check(definition), import_transformers()
    repository = Repository(architecture, revision, trust_remote_code)
    with repository.translate_errors():
        if trust_remote_code:
            config = repository.load_part("AutoConfig")
        else:
            config = transformers.AutoConfig.for_model(**_remove_external_keys(parsed.config))
        model = getattr(transformers, parsed.auto_class).from_config(
            config, dtype=torch.float32, trust_remote_code=trust_remote_code
        )
    encoder = VisionEncoder(model, parsed) if modality == "images" else TokenEncoder(model, parsed)
    return _create_backbone(encoder)


def load_pretrained_model(
    checkpoint: Checkpoint | None,
    needs_head: bool,
    architecture: str,
    modality: str,
    image_size: int,
    pooling: Pooling | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    last_layer: dict[str, Any] | None = None,
) -> PretrainedModel:
    """Return the model with its own weights or with `checkpoint`'s. `pooling` replaces its own."""
    if pooling not in (None, *get_args(Pooling)):
        raise InputError(
            f"Expected model.pooling to be one of {format_list(get_args(Pooling))}, got {pooling}."
        )
    if pooling and needs_head:
        raise InputError(
            f"model.weights=pretrained uses the model's own pooling, got model.pooling={pooling}."
        )
    repository = Repository(architecture, revision, trust_remote_code)
    config = repository.load_config(modality)
    config.use_cache = False
    if hasattr(config, "mask_ratio"):  # A masked autoencoder drops random patches, in evaluation too.
        config.mask_ratio = 0.0
    is_classifier = _is_classifier(config, checkpoint, modality)
    definition = Definition(
        config={}, auto_class=CLASSIFIERS[modality] if is_classifier else "AutoModel", pooling="head"
    )
    if last_layer:
        definition.last_layer, pooling = LastLayer.check(last_layer, "model.last_layer"), "mean"
    model, tensors, report = _load_weights(repository, config, definition.auto_class, checkpoint)
    encoder, example, tokenizer = _create_encoder(repository, model, definition, modality, image_size)
    head: dict[str, Tensor] = {}
    with repository.translate_errors():
        if is_classifier and not pooling:
            own_head = _remove_head(encoder, example, architecture)
            head = pop_head(tensors, definition.head_name) if checkpoint else own_head
            raise_key_errors(architecture, list_missing_head_keys(head, own_head, definition.head_name), ())
            if f"{definition.head_name}.weight" in report["missing_keys"]:
                head = {}
        else:
            if is_classifier:
                encoder.model, definition.auto_class = model.base_model, "AutoModel"
            has_pooler = not any("pooler" in key for key in report["missing_keys"])
            _choose_pooling(encoder, example, repository, pooling, has_pooler)
        outputs = encoder.eval()(example)
        outputs.sum().backward()
        _check_report(report, model, checkpoint, architecture)
        _check_outputs(encoder, example, outputs.detach(), architecture)
    definition.width = outputs.shape[1]
    definition.unused_parameters = tuple(n for n, p in encoder.model.named_parameters() if p.grad is None)
    model.zero_grad()
    definition.config = _remove_external_keys(json.loads(model.config.to_json_string(use_diff=False)))
    labels = _list_labels(config) if is_classifier and not checkpoint else []
    arguments = {
        "definition": definition.model_dump(mode="json", exclude=set() if last_layer else {"last_layer"})
    }
    return PretrainedModel(_create_backbone(encoder), head, labels, arguments, tokenizer)


def _create_encoder(
    repository: Repository, model: Any, definition: Definition, modality: str, image_size: int
) -> tuple[VisionEncoder | TokenEncoder, Tensor, str | None]:
    """Return the encoder, an example batch, and any tokenizer."""
    if modality == "images":
        preprocessor = read_image_processor(repository)
        encoder = VisionEncoder(model, definition, preprocessor.mean, preprocessor.std)
        return encoder, create_example_images(image_size), None
    length = definition.last_layer.length if definition.last_layer else None
    tokenizer, padding_id = read_tokenizer(repository, model.config, length)
    if definition.auto_class != "AutoModel" and getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = padding_id  # A decoder finds its last token by it.
    definition.padding_id = getattr(model.config, "pad_token_id", None) or padding_id
    tokens = SubwordPreprocessor(tokenizer).encode_samples(EXAMPLE_TEXTS)
    return TokenEncoder(model, definition), torch.from_numpy(tokens), tokenizer


def _remove_head(
    encoder: VisionEncoder | TokenEncoder, example: Tensor, architecture: str
) -> dict[str, Tensor]:
    if not (name := find_linear_head(encoder.model, lambda: encoder.eval()(example))):
        raise InputError(
            f"{architecture} does not end in one linear layer. To use it frozen, set model.pooling."
        )
    head, encoder.definition.head_name = pop_head(encoder.model.state_dict(), name), name
    encoder.model.set_submodule(name, nn.Identity())
    return head


@torch.no_grad()
def _check_outputs(encoder: nn.Module, example: Tensor, outputs: Tensor, architecture: str) -> None:
    """Embeddings are stored by sample, so they must depend on that sample, and on nothing else."""
    first = example[:1] if example.is_floating_point() else example[:1, example[0] != PADDING]
    if (encoder(first)[0] - outputs[0]).norm() > 1e-3 * outputs[0].norm():
        raise InputError(
            f"The output of {architecture} is random, or depends on the padding or on the rest of the batch. "
            "Compute its features yourself, and use protocol=features."
        )
    if torch.allclose(outputs[0], outputs[1], atol=0):
        raise InputError(f"{architecture} gives different inputs the same output. Set another model.pooling.")


def _check_report(report: dict[str, Any], model: Any, checkpoint: Checkpoint | None, source: str) -> None:
    """Every weight that affects the output must have been loaded. A repository may hold further heads."""
    used = {name for name, parameter in model.named_parameters() if parameter.grad is not None}
    used |= {name for name, _ in model.named_buffers() if not name.endswith("num_batches_tracked")}
    shapes = [
        f"{key} {(*got,)} instead of {(*own,)}" for key, got, own in report["mismatched_keys"] if key in used
    ]
    unexpected = sorted(report["unexpected_keys"]) if checkpoint else []
    raise_key_errors(
        str(checkpoint.file) if checkpoint else source,
        sorted(used & {*report["missing_keys"]}),
        unexpected,
        shapes,
    )


def _create_backbone(encoder: VisionEncoder | TokenEncoder) -> Backbone:
    definition = encoder.definition
    if definition.last_layer and isinstance(encoder, TokenEncoder):
        return split_last_layer(encoder, definition.last_layer)
    if definition.head_name:
        encoder.model.set_submodule(definition.head_name, nn.Identity())
    for name, parameter in encoder.model.named_parameters():
        parameter.requires_grad_(name not in definition.unused_parameters)
    return Backbone(encoder.train(), nn.Identity(), definition.width)


def _is_classifier(config: Any, checkpoint: Checkpoint | None, modality: str) -> bool:
    if checkpoint:
        return any(
            {"classifier", "score", "classification_head"} & {*key.split(".")} for key in checkpoint.tensors
        )
    suffix = CLASSIFIERS[modality].removeprefix("AutoModel")
    return any(suffix in name for name in config.architectures or [])


def _load_weights(
    repository: Repository, config: Any, auto_class: str, checkpoint: Checkpoint | None
) -> tuple[Any, dict[str, Tensor], dict[str, Any]]:
    """Return the model, the checkpoint's tensors, and the library's report of the keys that do not match."""
    options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
    if not checkpoint:
        model, report = repository.load_part(auto_class, **options)
        return model, {}, report
    with repository.translate_errors(), torch.device("meta"):
        empty = getattr(import_transformers(), auto_class).from_config(
            config, trust_remote_code=repository.trust_remote_code
        )
    tensors = checkpoint.align_keys(empty.state_dict().keys())
    with repository.translate_errors():  # The library renames the keys of its earlier versions.
        model, report = type(empty).from_pretrained(
            None, state_dict=dict(tensors), ignore_mismatched_sizes=True, **options
        )
    return model, tensors, report


def _choose_pooling(
    encoder: Any, example: Tensor, repository: Repository, pooling: Pooling | None, has_pooler: bool
) -> None:
    definition = encoder.definition
    if hasattr(encoder.model, "get_image_features"):
        if pooling:
            raise InputError(
                f"A dual encoder has its own projection, so it takes no model.pooling={pooling}."
            )
        definition.pooling, definition.normalize = "projection", True
    elif pooling:
        definition.pooling = pooling
    elif isinstance(encoder, TokenEncoder):
        own_pooling, definition.normalize = read_sentence_pooling(repository)
        definition.pooling = own_pooling or "mean"
    else:
        has_class_token = any("cls_token" in name for name, _ in encoder.named_parameters())
        fallback: Pooling = "cls" if has_class_token else "mean"
        definition.pooling = "pooler" if has_pooler else fallback
        try:
            encoder.eval()(example)
        except InputError:
            definition.pooling = fallback


def _list_labels(config: Any) -> Labels:
    """ImageNet's classes get their wnids too."""
    names = [str(config.id2label.get(index, "")) for index in range(config.num_labels)]
    imagenet = list_imagenet_labels() if len(names) == 1000 else []
    match_count = sum(
        name.split(",")[0] == own[1].split(",")[0] for name, own in zip(names, imagenet, strict=False)
    )
    return imagenet if match_count > 950 else [[name] for name in names]


def _remove_external_keys(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    if str(config.get("model_type")).startswith("timm_"):
        raise InputError("This model wraps a timm model. Use model=timm.")
    return {
        key: _remove_external_keys(value)
        for key, value in config.items()
        if not key.startswith("_") and key not in _EXTERNAL_CONFIG_KEYS
    }
