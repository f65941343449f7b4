"""A model's image processor, tokenizer and pooling, in forms that need neither its files nor the hub."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.errors import InputError, format_list
from osr_bench.models.huggingface.repository import Repository

MAX_TOKEN_COUNT = 512  # For a model that states no limit.
MAX_PROCESSOR_ERROR = 0.02  # The mean over pixels, on a scale from 0 to 1. Crops may differ by one pixel.
_POOLING_NAMES = {
    "cls": "cls",
    "cls_token": "cls",
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "last",
}


def read_image_processor(repository: Repository) -> ImagePreprocessor:
    """Return the equivalent of the model's processor. Raises `InputError` if there is none."""
    processor = repository.load_part("AutoImageProcessor")
    example = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8))
    example = example.resize((600, 400), Image.Resampling.BICUBIC)
    with repository.translate_errors():
        expected = processor(example, return_tensors="pt")["pixel_values"]
    is_normalized = getattr(processor, "do_normalize", False)
    mean, std = (
        tuple(np.broadcast_to(values, 3).astype(float).tolist())
        for values in ((processor.image_mean, processor.image_std) if is_normalized else (0, 1))
    )
    size = expected.shape[-1]
    # Processors state their geometry in many ways, so each reading is compared with the processor itself.
    candidates = [ImagePreprocessor(crop, size, mean=mean, std=std) for crop in _list_crops(processor, size)]
    for candidate in candidates:
        actual = candidate.transform_batch(torch.tensor(candidate.crop(example))[None])
        if (
            actual.shape == expected.shape
            and (actual - expected).abs().mean() * max(std) < MAX_PROCESSOR_ERROR
        ):
            return candidate
    raise InputError(
        f"The {type(processor).__name__} of {repository.architecture} does more than resize, crop a square "
        "and normalize. Compute its features yourself, and use protocol=features."
    )


def _list_crops(processor: Any, size: int) -> list[Crop]:
    interpolation: Any = Image.Resampling(int(getattr(processor, "resample", None) or 0)).name.lower()
    sizes = dict(processor.size)
    side = sizes.get("shortest_edge") or sizes.get("height") or size
    sides = [int(side / (getattr(processor, "crop_pct", None) or 1)), side]
    aspects: list[Any] = ["shorter_side", False]
    return [
        Crop(s, size, aspect, interpolation=interpolation) for s in sides for aspect in aspects if s >= size
    ]


def read_tokenizer(repository: Repository, config: Any, length: int | None = None) -> tuple[str, int]:
    """Return the tokenizer as JSON, and the padding's id. It truncates to `length` or its limit."""
    from tokenizers import normalizers

    tokenizer, settings = (
        repository.load_part("AutoTokenizer"),
        repository.read_json("sentence_bert_config.json") or {},
    )
    backend = getattr(tokenizer, "backend_tokenizer", None)
    # Without tokenizer files, transformers creates one that has only special tokens.
    if backend is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{repository.architecture} has no tokenizer that the tokenizers library can run.")
    own_limit = settings.get("max_seq_length") or tokenizer.model_max_length
    position_count = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    if own_limit > 1e9:  # The library's value for no limit. RoBERTa and MPNet reserve two positions.
        own_limit = position_count - 2 if position_count > 2 else MAX_TOKEN_COUNT
    limit = min(own_limit, position_count) if position_count > 0 else own_limit
    if length and length > limit:
        raise InputError(f"{repository.architecture} reads at most {limit} tokens, got a length of {length}.")
    backend.no_padding()
    backend.enable_truncation(length or limit, direction=tokenizer.truncation_side)
    if settings.get("do_lower_case"):
        backend.normalizer = normalizers.Sequence(
            list(filter(None, [normalizers.Lowercase(), backend.normalizer]))
        )
    return backend.to_str(), tokenizer.pad_token_id or 0


def read_sentence_pooling(repository: Repository) -> tuple[str | None, bool]:
    """Return the pooling of a sentence-transformers model, and whether it normalizes the result."""
    modules = {each["type"].rpartition(".")[2]: each for each in repository.read_json("modules.json") or []}
    if not modules:
        return None, False
    pooling = (
        repository.read_json(f"{modules['Pooling']['path']}/config.json") if "Pooling" in modules else {}
    )
    flags = [
        key.removeprefix("pooling_mode_")
        for key in pooling
        if key.startswith("pooling_mode_") and pooling[key]
    ]
    modes = np.atleast_1d(pooling.get("pooling_mode") or flags).tolist()
    unsupported = sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"})
    if len(modes) != 1 or modes[0] not in _POOLING_NAMES:
        unsupported.append(f"the pooling {modes}")
    if (repository.read_json("config_sentence_transformers.json") or {}).get("default_prompt_name"):
        unsupported.append("a default prompt")
    if unsupported:
        raise InputError(
            f"{repository.architecture} has {format_list(unsupported)}, which model=transformers cannot run. "
            "Set model.pooling to pool its tokens directly, or store its embeddings for protocol=features."
        )
    return _POOLING_NAMES[modes[0]], "Normalize" in modules
