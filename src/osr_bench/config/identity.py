"""Settings for what changes a result although its name stays the same."""

from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml

from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.registry import Component, Kind, resolve_component
from osr_bench.config.sections import Approach, Model
from osr_bench.config.source_hash import get_code_version
from osr_bench.errors import InputError
from osr_bench.utils.hashing import compute_digest, compute_file_checksum
from osr_bench.utils.paths import expand_path

LOCAL_PREFIX = "local-dir:"
MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin", ".pth", ".pt", ".tar")
TOKENIZER_FILE_SUFFIXES = (".txt", ".model", ".py")
CLASS_MAP_KEYWORDS = ("imagenet", "sorted", "protocol")
# For each config group, the keys that choose its components, with the values that need no mention.
COMPONENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "approach": {
        "module": None,
        "scorer": "msp",
        "scorer_settings": {},
        "starts_from_base": False,
        "threshold": None,
    },
    "model": {"backbone": None},
}


def compute_model_checksum(model: Model) -> dict[str, str]:
    """Return settings for the files of a model directory and of `model.checkpoint`, if there are any.

    Raises:
        InputError: If the checkpoint does not exist.
    """
    architecture, files = str(model.arguments.get("architecture")), {}
    if model.backbone == "transformers" and (directory := expand_path(architecture)).is_dir():
        # sentence-transformers keeps its pooling in a subdirectory.
        paths = [*directory.glob("*"), *directory.glob("[0-9]_*/*")]
        suffixes = MODEL_FILE_SUFFIXES + TOKENIZER_FILE_SUFFIXES
        files = {path.relative_to(directory).as_posix(): path for path in paths if path.suffix in suffixes}
    elif architecture.startswith(LOCAL_PREFIX):
        paths = list(Path(architecture.removeprefix(LOCAL_PREFIX)).glob("*"))
        files = {path.name: path for path in paths if path.suffix in MODEL_FILE_SUFFIXES}
    checksums = [
        (name, compute_file_checksum(path)) for name, path in sorted(files.items()) if path.is_file()
    ]
    fields = {"checksum": compute_digest(checksums)[:12]} if checksums else {}
    return fields | _compute_setting_checksum("checkpoint", model.checkpoint)


def compute_class_map_checksum(model: Model) -> dict[str, str]:
    """Return a setting for the file of `model.class_map`, if it names one."""
    is_keyword = model.class_map in CLASS_MAP_KEYWORDS
    return _compute_setting_checksum("class_map", None if is_keyword else model.class_map)


def _compute_setting_checksum(key: str, location: str | None) -> dict[str, str]:
    if location is None:
        return {}
    if not (file := expand_path(location)).is_file():
        keywords = f", or {' or '.join(CLASS_MAP_KEYWORDS)}" * (key == "class_map")
        raise InputError(f"Expected model.{key} to be an existing file{keywords}, got {location}.")
    return {f"{key}_checksum": compute_file_checksum(file)[:16]}


def get_architecture_code_version(model: Model) -> dict[str, Any]:
    """Return the key fields of the backbone's code, and of the user's class that `model=torch` names."""
    architecture = str(model.arguments.get("architecture"))
    is_own_class = model.backbone == "torch" and not architecture.startswith(("torch.", "torchvision."))
    own_class = Component("architecture", architecture) if is_own_class else None
    return get_code_version(resolve_component("backbone", model.backbone), own_class)


def find_replaced_components(group: str, section: Approach | Model) -> dict[str, Any]:
    """Return the built-in components that differ from those of the shipped config with this name."""
    shipped = _read_shipped_config(group, section.name)
    replaced = {}
    for key, default in COMPONENT_DEFAULTS[group].items():
        value = getattr(section, key)
        has_code_version = (
            isinstance(value, str) and not resolve_component(cast(Kind, key), value).is_built_in
        )
        if value != shipped.get(key, default) and not has_code_version:
            replaced[key] = value
    return replaced


@cache
def _read_shipped_config(group: str, name: str) -> dict[str, Any]:
    file = CONFIG_DIR / group / f"{name}.yaml"
    return yaml.safe_load(file.read_bytes()) if file.is_file() else {}
