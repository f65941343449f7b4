"""Notice edits to the source of losses, scorers and backbones, and of the files that they import.

Run this module to record osr_bench's own sources as released, after a change that keeps their numbers.
"""

import ast
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import xxhash

from osr_bench.config.registry import Component
from osr_bench.utils.hashing import compute_digest

PACKAGE = Path(__file__).parents[1]
RELEASED_SOURCES = PACKAGE / "config" / "released_sources.json"
NUMERICAL_SOURCES = (
    "utils/blocks.py",
    "utils/tensors.py",
    *(f"{package}/**/*.py" for package in ("data", "metrics", "models", "posthoc", "training")),
)
# What runs every loss, although none imports it.
IMPLICIT_IMPORTS = {"osr_bench.training.module": ["osr_bench.training.loops", "osr_bench.models.heads"]}
LIBRARY_DIRECTORIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


def get_code_version(*components: Component | None) -> dict[str, Any]:
    """Return the key fields that identify the components' code: none for unedited ones of version 0."""
    sources = []
    versions = {each.name: each.version for each in components if each and each.version}
    for component in filter(None, components):
        if component.is_built_in and not _find_edited_modules():
            continue
        module = inspect.getmodule(component.load())
        assert module is not None
        # Reloading a module replaces its spec, and an edit counts only once the code is loaded.
        files = dict(_read_sources(module.__name__, _Identity(module.__spec__)))
        sources += [] if component.is_built_in else [(component.name, files.pop(module.__name__))]
        sources += sorted(files.items())
    fields = {"code": sources and compute_digest(sources)[:12], "version": versions}
    return {name: value for name, value in fields.items() if value}


def compute_source_checksums() -> dict[str, str]:
    files = sorted(file for pattern in NUMERICAL_SOURCES for file in PACKAGE.glob(pattern))
    return {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): xxhash.xxh3_64_hexdigest(
            file.read_bytes().replace(b"\r\n", b"\n")
        )
        for file in files
    }


class _Identity:
    """Hashes by identity. A module spec is unhashable, and equals that of the same module reloaded."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


@cache
def _find_edited_modules() -> frozenset[str]:
    released = json.loads(RELEASED_SOURCES.read_bytes())
    return frozenset(
        name for name, value in compute_source_checksums().items() if released.get(name) != value
    )


@cache
def _read_sources(root_module: str, _spec: _Identity) -> dict[str, str]:
    """Return the source of `root_module` and its imports that are the user's, or built in and edited."""
    sources, visited, pending = {}, set(), [root_module]
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        if file := _find_source_file(name, root_module):
            source = file.read_bytes()
            pending += IMPLICIT_IMPORTS.get(name, ())
            pending += _list_imports(source, name if file.name == "__init__.py" else name.rpartition(".")[0])
            if not name.startswith("osr_bench.") or name in _find_edited_modules():
                sources[name] = source.hex()
    return sources


def _find_source_file(name: str, root_module: str) -> Path | None:
    """Return None for other installed libraries, and for osr_bench unless it is edited."""
    package = name.partition(".")[0]
    if name == root_module:
        return Path(inspect.getfile(sys.modules[name]))
    if package == "osr_bench" and not _find_edited_modules():
        return None
    with suppress(ImportError, ValueError, AttributeError):
        if package in ("osr_bench", root_module.partition(".")[0]) or not _is_library(package):
            spec = find_spec(name)
            return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
    return None


def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names or not (spec := find_spec(package)):
        return True
    paths = [Path(path) for path in spec.submodule_search_locations or [spec.origin or ""]]
    return any("site-packages" in p.parts or any(map(p.is_relative_to, LIBRARY_DIRECTORIES)) for p in paths)


def _list_imports(source: bytes, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, ImportError):  # A compiled module has no readable imports.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    yield from _resolve_import(origin, alias.name)


def _resolve_import(origin: str, name: str) -> list[str]:
    if origin in ("osr_bench.posthoc", "osr_bench.training") and _find_edited_modules():
        # These packages import all scorers or losses, and only the named one matters.
        return [getattr(getattr(import_module(origin), name, None), "__module__", f"{origin}.{name}")]
    return [origin, f"{origin}.{name}"]


if __name__ == "__main__":
    RELEASED_SOURCES.write_text(json.dumps(compute_source_checksums(), indent=1) + "\n", encoding="utf-8")
