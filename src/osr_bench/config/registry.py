"""The built-in components, and how a config's name or import path resolves to code.

Store keys and exports hold a built-in component's name, so its module can move.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from osr_bench.config import hyperparameters as schemas
from osr_bench.errors import InputError, format_list

Kind = Literal["module", "scorer", "backbone", "head", "loader", "optimizer", "callback", "architecture"]

PACKAGES: dict[str, str] = {
    "module": "osr_bench.training.methods",
    "scorer": "osr_bench.posthoc",
    "backbone": "osr_bench.models.backbones",
    "head": "osr_bench.models",
    "loader": "osr_bench.protocols.loaders",
}


@dataclass(frozen=True)
class Component:
    """A loss (`module`), scorer, backbone, head or protocol loader.

    Attributes:
        kind: The config key that selects it.
        name: Its name in configs, store keys and exports. For third-party code, the import path.
        location: `file:attribute` within the package of its kind. Empty for third-party code.
        label: The name in reports of the approach that is called `name`.
        settings_schema: Validates the config section that is called `name`.
        version: Incremented when a release changes its results. It enters store keys if it is above 0.
    """

    kind: Kind
    name: str
    location: str = ""
    label: str = ""
    settings_schema: type[schemas.StrictModel] | None = None
    version: int = 0

    @property
    def is_built_in(self) -> bool:
        return bool(self.location)

    @property
    def import_path(self) -> str:
        return f"{PACKAGES[self.kind]}.{self.location}" if self.is_built_in else self.name

    def load(self) -> Any:
        """Import the class or function. Check a name from a stored file with `deploy.trust` first."""
        try:
            return resolve_name(self.import_path)
        except (ImportError, AttributeError, ValueError) as error:
            names = [component.name for component in COMPONENTS if component.kind == self.kind]
            hint = f" The built-in {self.kind}s are {format_list(names, 50)}." * bool(names)
            raise InputError(f"Cannot import {self.name}: {error}.{hint}") from error

    def find_companion(self, function_name: str) -> Any:
        """Return the function of this name in a built-in component's module, or None."""
        return vars(inspect.getmodule(self.load())).get(function_name) if self.is_built_in else None

    def instantiate(self, settings: Mapping[str, Any], *arguments: Any) -> Any:
        """Call the class or function. Raises `InputError` if it does not accept these `settings`."""
        return self.call_function(self.load(), settings, *arguments)

    def call_function(self, target: Any, settings: Mapping[str, Any], *arguments: Any) -> Any:
        """Like `instantiate`, for any function of this component."""
        try:
            inspect.signature(target).bind(*arguments, **settings)
        except TypeError as error:
            raise InputError(f"The settings do not match the {self.kind} {self.name}: {error}.") from None
        return target(*arguments, **settings)


# Reports take their order and colors from the labelled rows, so add new ones after those.
COMPONENTS = (
    Component("module", "softmax", "softmax:Softmax", "Softmax"),
    Component("module", "eos", "eos:EOS", "EOS", schemas.EOSSettings),
    Component("scorer", "openmax", "openmax:OpenMax", "OpenMax", schemas.OpenMaxSettings),
    Component("scorer", "evm", "evm:EVM", "EVM", schemas.EVMSettings),
    Component("module", "proser", "proser:PROSER", "PROSER", schemas.ProserSettings),
    Component("module", "bcr", "bcr:BCR", "BCR", schemas.BCRSettings),
    Component("module", "distance", "distance:DistanceClassifier", "Distance", schemas.DistanceSettings),
    Component(
        "module",
        "objectosphere",
        "objectosphere:Objectosphere",
        "Objectosphere",
        schemas.ObjectosphereSettings,
    ),
    Component("module", "oe", "outlier_exposure:OutlierExposure", "OE", schemas.WeightSettings),
    Component("module", "energy", "energy_margin:EnergyMargin", "Energy margin", schemas.EnergySettings),
    Component("module", "garbage", "garbage:Garbage", "Garbage class"),
    Component("module", "arpl", "arpl:ARPL", "ARPL", schemas.ARPLSettings),
    Component("scorer", "maxlogit", "logit_scores:MaxLogit", "MaxLogit"),
    Component("scorer", "energy_score", "logit_scores:EnergyScore", "Energy score"),
    Component("scorer", "entropy", "logit_scores:Entropy", "Entropy"),
    Component("scorer", "postmax", "postmax:PostMax", "PostMax"),
    Component("scorer", "ghost", "ghost:GHOST", "GHOST"),
    Component("scorer", "costarr", "costarr:COSTARR", "COSTARR"),
    Component("scorer", "ood", "ood:OOD", "OOD", schemas.OODSettings),
    Component("scorer", "msp", "softmax:MaxSoftmax", "MSP"),
    Component("scorer", "knn", "knn:KNN", "KNN", schemas.KNNSettings),
    Component("scorer", "nnguide", "nnguide:NNGuide", "NNGuide", schemas.NNGuideSettings),
    Component("scorer", "mahalanobis", "mahalanobis:Mahalanobis", "Mahalanobis", schemas.MahalanobisSettings),
    Component(
        "scorer",
        "relative_mahalanobis",
        "mahalanobis:RelativeMahalanobis",
        "Relative Mahalanobis",
        schemas.MahalanobisSettings,
    ),
    Component(
        "scorer",
        "mahalanobis_plus_plus",
        "mahalanobis:MahalanobisPlusPlus",
        "Mahalanobis++",
        schemas.MahalanobisSettings,
    ),
    Component("module", "adb", "adb:ADB", "ADB", schemas.ADBSettings),
    Component("scorer", "vim", "vim:ViM", "ViM", schemas.ViMSettings),
    Component("scorer", "react", "activation_shaping:ReAct", "ReAct", schemas.ReActSettings),
    Component("scorer", "ash", "activation_shaping:ASH", "ASH", schemas.ASHSettings),
    Component("scorer", "scale", "activation_shaping:SCALE", "SCALE", schemas.SCALESettings),
    Component("scorer", "gen", "gen:GEN", "GEN", schemas.GENSettings),
    Component("scorer", "fdbd", "head_geometry:FDBD", "fDBD", schemas.FDBDSettings),
    Component("scorer", "nci", "head_geometry:NCI", "NCI", schemas.NCISettings),
    Component("module", "logitnorm", "logitnorm:LogitNorm", "LogitNorm", schemas.LogitNormSettings),
    Component(
        "scorer", "kernel_ridge", "kernel_ridge:KernelRidge", "Kernel ridge", schemas.KernelRidgeSettings
    ),
    Component("scorer", "probability_times_magnitude", "logit_scores:ProbabilityTimesMagnitude"),
    Component("backbone", "resnet", "resnet:build_resnet"),
    Component("backbone", "wide_resnet", "wide_resnet:build_wide_resnet"),
    Component("backbone", "vgg32", "vgg32:build_vgg32"),
    Component("backbone", "small_resnet", "small_resnet:build_small_resnet"),
    Component("backbone", "gru", "gru:build_gru"),
    Component("backbone", "timm", "timm:build_timm_backbone"),
    Component("backbone", "transformers", "transformers:build_transformers_backbone"),
    Component("backbone", "torch", "torch_module:build_module_backbone"),
    Component("backbone", "identity", "identity:build_identity_backbone"),
    Component("head", "linear", "heads:LinearHead"),
    Component("head", "distance", "heads:DistanceHead"),
    Component("head", "reciprocal", "heads:ReciprocalHead"),
    Component("head", "boundary", "heads:BoundaryHead"),
    Component("head", "placeholder", "heads:PlaceholderHead"),
    Component("loader", "imagenet", "imagenet:load_protocol"),
    Component("loader", "wordnet", "wordnet:load_protocol"),
    Component("loader", "graded", "graded:load_protocol"),
    Component("loader", "folder", "folder:load_protocol"),
    Component("loader", "text", "text:load_protocol"),
    Component("loader", "features", "features:load_protocol"),
    Component("loader", "small", "small:load_protocol"),
    Component("loader", "letter", "letter:load_protocol"),
    Component("loader", "digits", "digits:load_protocol"),
    Component("loader", "standard", "standard:load_protocol"),
    Component("loader", "ssb", "ssb:load_protocol"),
    Component("loader", "openood", "openood:load_protocol"),
    Component("loader", "intent", "intent:load_protocol"),
)


def resolve_component(kind: Kind, name_or_path: str) -> Component:
    """Return the built-in component with this name or import path, or else a third-party one.

    Nothing is imported. A path may also go through a package that exports the component.

    Examples:
        >>> resolve_component("scorer", "osr_bench.posthoc.EVM").name
        'evm'
        >>> resolve_component("scorer", "my_scorers.NearestMean").is_built_in
        False
    """
    module, _, attribute = name_or_path.replace(":", ".").rpartition(".")
    for component in COMPONENTS:
        if component.kind == kind:
            own_module, _, own_attribute = component.import_path.partition(":")
            is_same_path = attribute == own_attribute and f"{own_module}.".startswith(f"{module}.")
            if name_or_path in (component.name, component.import_path) or is_same_path:
                return component
    return Component(kind, name_or_path)


def get_approach_labels() -> dict[str, str]:
    """Return the name in reports of each built-in approach, in the order of tables."""
    return {component.name: component.label for component in COMPONENTS if component.label}
