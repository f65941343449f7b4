"""Rewrite overrides as people type them into ones that Hydra accepts."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from osr_bench.config.training_sections import TRAINER_KEYS
from osr_bench.errors import InputError
from osr_bench.utils.paths import expand_path

PATH_KEYS = (
    "data.root",
    "cache_dir",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "protocol.file",
    "protocol.background",
    "model.checkpoint",
    "model.class_map",
)
NAME_KEYS = re.compile(
    r"protocol\.(known|negative|unknown|background_classes|out_of_scope|\w+_split|\w+_column)"
)
_PLAIN = re.compile(r"null|\d*|\d+\.\d+|true|false", re.IGNORECASE)


def normalize_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the overrides in Hydra's grammar.

    Examples:
        >>> normalize_overrides(["base=eos", "protocol.unknown=café"])
        ['approach@base=eos', "protocol.unknown='café'"]
    """
    for override in overrides:
        if "=" not in override and not override.startswith("~"):
            raise InputError(
                f"{override!r} is neither a command nor KEY=VALUE. Quote spaces, and see --help."
            )
    _check_stored_sweep(overrides)
    return list(map(_rewrite_override, overrides))


def quote_value(text: str) -> str:
    """Return `text` as a value that neither Hydra nor OmegaConf interprets."""
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


def _check_stored_sweep(overrides: Sequence[str]) -> None:
    """Hydra reads a stored grid once, before it has chosen among several values."""
    given = {override.partition("=")[0]: override for override in overrides}
    if given.get("sweep", "sweep=null") == "sweep=null":
        return
    for override in filter(None, map(given.get, ("sweep", "protocol"))):
        if OverridesParser.create().parse_override(override).is_sweep_override():
            raise InputError(
                f"{override} has several values, and a command runs one stored sweep on one protocol, whose "
                "grid it takes. Run a command for each, or all of them with `python -m osr_bench thesis`."
            )


def _rewrite_override(override: str) -> str:
    key, _, value = override.partition("=")
    if key == "protocol" and "glob(" not in value:
        # The choice within a group cannot be a number.
        return "protocol=" + ",".join(map(quote_value, _list_choices(override)))
    if key == "base":
        return f"approach@base={value}"
    if key.removeprefix("trainer.") in TRAINER_KEYS and key.startswith("trainer."):
        return f"++{override}"
    if NAME_KEYS.fullmatch(key) and not re.match(r"\[?\s*['\"]|.*,\s*['\"]", value):
        # Names are text, whatever they look like or contain.
        if re.fullmatch(r"\[[^]\[]+\]", value):
            return f"{key}=[{','.join(quote_value(name.strip()) for name in value[1:-1].split(','))}]"
        if not re.match(r"\[|\w+\(|\$\{", value):
            return f"{key}=" + ",".join(
                n if _PLAIN.fullmatch(n) else quote_value(n) for n in value.split(",")
            )
    if key in PATH_KEYS and value != "null" and not re.match("['\"]", value):
        # Paths may hold what Hydra's grammar reserves. A comma makes a sweep, unless the whole is a path.
        exists = bool(value) and os.path.exists(expand_path(value))  # noqa: PTH110 (long names raise)
        if "${" in value and not exists:
            return override
        whole = key.startswith(("hydra.", "cache_dir")) or exists
        return f"{key}=" + ",".join(map(quote_value, [value] if whole else value.split(",")))
    return override


def _list_choices(override: str) -> list[str]:
    parsed = OverridesParser.create().parse_override(override)
    values = parsed.sweep_iterator() if parsed.is_sweep_override() else [parsed.value()]
    return [str(getattr(value, "text", value)) for value in values]
