"""The only code that reads earlier formats. Each file type has its own format number.

Format 1 named built-in components by their import paths of release 0.1.0, and format 2 by their names.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
Content = dict[str, Any]
Rename = Callable[[Any], Any]

_FORMAT1_PATHS = {
    "softmax": "osr_bench.training.Softmax",
    "eos": "osr_bench.training.EOS",
    "proser": "osr_bench.training.PROSER",
    "bcr": "osr_bench.training.BCR",
    "distance": "osr_bench.training.DistanceClassifier",
    "objectosphere": "osr_bench.training.Objectosphere",
    "oe": "osr_bench.training.OutlierExposure",
    "energy": "osr_bench.training.EnergyMargin",
    "garbage": "osr_bench.training.Garbage",
    "arpl": "osr_bench.training.ARPL",
    "openmax": "osr_bench.posthoc.OpenMax",
    "evm": "osr_bench.posthoc.EVM",
    "maxlogit": "osr_bench.posthoc.MaxLogit",
    "energy_score": "osr_bench.posthoc.EnergyScore",
    "entropy": "osr_bench.posthoc.Entropy",
    "postmax": "osr_bench.posthoc.PostMax",
    "ghost": "osr_bench.posthoc.GHOST",
    "costarr": "osr_bench.posthoc.COSTARR",
    "ood": "osr_bench.posthoc.OOD",
    "msp": "osr_bench.posthoc.MaxSoftmax",
    "probability_times_magnitude": "osr_bench.posthoc.ProbabilityTimesMagnitude",
    "resnet": "osr_bench.models.resnet:resnet",
    "wide_resnet": "osr_bench.models.wide_resnet:wide_resnet",
    "gru": "osr_bench.models.gru:gru",
    "timm": "osr_bench.models.timm_backbone:timm_backbone",
    "wordnet": "osr_bench.protocols.custom:load",
    **{
        name: f"osr_bench.protocols.{name}:load"
        for name in ("imagenet", "folder", "text", "features", "small", "letter", "digits")
    },
}
# Where a store key's fields name a component.
_KEY_LOCATIONS: tuple[tuple[str | int, ...], ...] = (
    ("module", 0),
    ("scorer", 0),
    ("scorer",),
    ("backbone", 0),
    ("model", "backbone"),
    ("fitted", "name"),
)
_FORMAT1_BIT_DEPTH = 16  # Every image with over 8 bits was scaled from 16.
_PLACEHOLDER_WEIGHTS = {
    "dummies.weight": "network.head.dummies.weight",
    "dummies.bias": "network.head.dummies.bias",
    "bias": "network.head.dummy_bias",
}


def get_format(file_name: str) -> int:
    """Return the format number that this release writes into a JSON file of this name."""
    return 1 + len(_MIGRATIONS.get(file_name, ()))


def migrate_content(file_name: str, content: Content) -> Content:
    """Return the `content` of a JSON file, of any earlier format, in the current one."""
    for migrate in _MIGRATIONS.get(file_name, ())[content["format"] - 1 :]:
        content = migrate(content)
    return content


def get_format1_key_fields(key_fields: Mapping[str, Any]) -> Content:
    """Return an entry's key fields of format 1. Other keys contain its name, so it is never renamed."""
    return _rename_components(dict(key_fields), _KEY_LOCATIONS, lambda name: _FORMAT1_PATHS.get(name, name))


def get_unverified_backbone_key_fields(key_fields: Mapping[str, Any]) -> Content:
    """Return a local backbone's key fields of release 0.1.0, which lacked the checksum of its files."""
    return {name: value for name, value in key_fields.items() if name != "checksum"}


def migrate_weights(weights: Mapping[str, T], expected_names: Collection[str]) -> Mapping[str, T]:
    """Return a module's weights under `expected_names`. Format 1 had PROSER's outside the head."""
    if _PLACEHOLDER_WEIGHTS["bias"] in weights or _PLACEHOLDER_WEIGHTS["bias"] not in expected_names:
        return weights
    return {_rename_placeholder_weight(name): tensor for name, tensor in weights.items()}


def _rename_placeholder_weight(name: str) -> str:
    return _PLACEHOLDER_WEIGHTS.get(name) or name.replace("network.head.", "network.head.base.", 1)


def _get_component_name(path: str) -> str:
    """A class could also be named through its own module, as in `osr_bench.posthoc.evm:EVM`."""
    parts = path.replace(":", ".").split(".")
    spellings = {".".join(parts), ".".join([*parts[:2], parts[-1]])}
    return next((name for name, old in _FORMAT1_PATHS.items() if old.replace(":", ".") in spellings), path)


def _rename_components(content: T, locations: Collection[tuple[str | int, ...]], rename: Rename) -> T:
    """Return a copy of `content` with `rename` applied to the strings at those `locations` that exist."""
    if isinstance(content, str):
        return rename(content) if () in locations else content
    if not isinstance(content, dict | list):
        return content
    copy: Any = content.copy()
    keys = content if isinstance(content, dict) else range(len(content))
    for key in {location[0] for location in locations if location}.intersection(keys):
        copy[key] = _rename_components(
            copy[key], [rest[1:] for rest in locations if rest[:1] == (key,)], rename
        )
    return copy


def _migrate_result(content: Content) -> Content:
    locations = [("config", section, key) for section in ("approach", "base") for key in ("module", "scorer")]
    locations += [("config", "model", "backbone"), ("config", "protocol", "loader")]
    replaced = [
        ("settings", key) for key in content["settings"] if key.endswith((".module", ".scorer", ".backbone"))
    ]
    return _rename_components(content, [*locations, *replaced], _get_component_name)


def _migrate_origin(content: Content) -> Content:
    return {"bit_depth": _FORMAT1_BIT_DEPTH} | content


def _migrate_export(content: Content) -> Content:
    classifier = content["classifier"]
    if classifier.get("images"):
        classifier["images"]["crop"].setdefault("bit_depth", _FORMAT1_BIT_DEPTH)
    module_count = len((classifier.get("network") or {}).get("modules", ()))
    modules = [("network", "modules", index, "name") for index in range(module_count)]
    locations = [("scorer", "name"), ("network", "backbone", "name"), *modules]
    return content | {"classifier": _rename_components(classifier, locations, _get_component_name)}


def _migrate_manifest(content: Content) -> Content:
    return content | {"recipe": _rename_components(content["recipe"], _KEY_LOCATIONS, _get_component_name)}


# For each file name, the steps from format 1 to 2, from 2 to 3, and so on.
_MIGRATIONS: dict[str, tuple[Callable[[Content], Content], ...]] = {
    "result.json": (_migrate_result,),
    "origin.json": (_migrate_origin,),
    "export.json": (_migrate_export,),
    "manifest.json": (_migrate_manifest,),
}
