"""The classes and functions that a job or an export, which is untrusted input, may import."""

import re
from collections.abc import Iterable
from typing import Any

from osr_bench.config.job import ComponentSpec
from osr_bench.config.registry import COMPONENTS, Kind, resolve_component
from osr_bench.deploy.artifact import Description
from osr_bench.errors import InputError


class ImportAllowlist:
    """The built-in components, and everything in `packages`."""

    def __init__(self, packages: str | Iterable[str]) -> None:
        self.packages = [packages] if isinstance(packages, str) else list(packages)

    def check_component(self, kind: Kind, name: str) -> None:
        """Importing runs code too, so the name is checked before the import, and its target after."""
        component = resolve_component(kind, name)
        if component.is_built_in:
            return
        if not self._contains_name(name):
            package = re.split("[.:]", name)[0]
            hint = "" if package == "osr_bench" else f" {_format_trust_hint(package)}"
            raise InputError(f"The {kind} {name!r} is not built in, and importing it runs its code.{hint}")
        target = component.load()
        built_in = (each.load() for each in COMPONENTS if each.kind == kind)
        if not self._contains_name(getattr(target, "__module__", None) or "") and target not in built_in:
            raise InputError(f"{name!r} is not a {kind} of osr_bench or of a trusted package.")

    def check_description(self, description: Description) -> None:
        """Check each component, and change the backbone so that building it reads no file or URL."""
        self.check_component("scorer", description.scorer.name)
        if network := description.network:
            for module in network.modules:
                self.check_component("module", module.name)
            self.check_component("backbone", network.backbone.name)
            # Another import path of a built-in function must get its checks too.
            function = resolve_component("backbone", network.backbone.name).load()
            built_in = (
                c.name
                for c in COMPONENTS
                if c.kind == "backbone" and c.import_path.startswith(f"{function.__module__}:")
            )
            name = next(built_in, network.backbone.name)
            arguments = dict(network.backbone.arguments)
            if name != "torch":  # There it is an argument of the trusted architecture, and may change it.
                arguments.pop("pretrained", None)
            if name == "timm":
                arguments["architecture"] = self._resolve_timm_name(str(arguments.get("architecture")))
            elif name == "torch":
                self.check_component("architecture", str(arguments.get("architecture")))
            elif name == "transformers":
                arguments = self._restrict_transformers(arguments)
            network.backbone = ComponentSpec(name=network.backbone.name, arguments=arguments)

    def _contains_name(self, name: str) -> bool:
        return any(re.match(rf"{re.escape(package)}($|[.:])", name) for package in self.packages if package)

    def _restrict_transformers(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not arguments.get("trust_remote_code"):
            return {key: arguments.get(key) for key in ("definition", "modality")}
        if "transformers" not in self.packages:
            raise InputError(
                f"The model {arguments.get('architecture')!r} runs code from its repository. "
                f"{_format_trust_hint('transformers')}"
            )
        return arguments

    def _resolve_timm_name(self, architecture: str) -> str:
        """Return the name in timm's own registry that `hf-hub:...` or `local-dir:...` resolves to."""
        if re.fullmatch(r"[\w.-]+", architecture):
            return architecture
        if "timm" not in self.packages:
            raise InputError(
                f"The architecture {architecture!r} would make timm read an external model config. "
                f"{_format_trust_hint('timm')} An export of this job then needs neither."
            )
        from osr_bench.models.backbones.timm import read_remote_config

        try:
            _, name, model_args = read_remote_config(architecture)
        except Exception as error:
            raise InputError(f"timm cannot read the config of {architecture}: {error}") from error
        if model_args:
            raise InputError(
                f"{architecture} changes {name} by the model_args {model_args}, which a prediction cannot "
                "reproduce. Train with a name from timm's own registry."
            )
        return self._resolve_timm_name(name)


def _format_trust_hint(package: str) -> str:
    return (
        f"If you trust this directory and {package!r}, add --trust {package} (in Python, trust={package!r})."
    )
