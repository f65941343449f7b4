"""What a job's config means: which networks it trains, how it scores, and which settings identify it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from osr_bench.config.hyperparameters import Count, StrictModel
from osr_bench.config.identity import (
    compute_class_map_checksum,
    compute_model_checksum,
    find_replaced_components,
    get_architecture_code_version,
)
from osr_bench.config.registry import Component, resolve_component
from osr_bench.config.revisions import get_scorer_revision, get_training_revision
from osr_bench.config.schema import Config, PipelineConfig
from osr_bench.config.sections import Approach
from osr_bench.config.settings import canonicalize_settings
from osr_bench.config.source_hash import get_code_version
from osr_bench.errors import InputError
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.mappings import flatten_mapping

# What a fine-tuned base starts from, since a job has only one `base`.
SOFTMAX = Approach(name="softmax", module="softmax", scorer="msp")
_LIBRARIES = ("torch.", "pytorch_lightning.")  # Their source is not hashed.


class ComponentSpec(StrictModel):
    """A component's name or import path, and its keyword arguments."""

    name: str
    arguments: dict[str, Any]


class NetworkSpec(StrictModel):
    """Everything that constructs a module and its network, for training and for prediction alike."""

    backbone: ComponentSpec
    feature_dim: Count | Literal["auto"] | None  # `auto` is an `Adapter`.
    modules: list[ComponentSpec]  # In training order. Each may declare a head.
    optimizer: dict[str, Any]  # A module's constructor takes its recipe.


@dataclass(frozen=True)
class TrainingSpec:
    """One training run. The last of `network.modules` is the one that trains."""

    name: str
    network: NetworkSpec
    scorer: ComponentSpec  # For validation.
    epochs: int
    batch_size: int
    is_probe: bool = False  # Whether it is a logistic regression, which needs no optimizer.


class Job:
    """A validated config.

    Args:
        resolved: The composed config without its `hydra` section, with interpolations resolved.

    Raises:
        InputError: If a setting is invalid.
    """

    def __init__(self, resolved: Mapping[str, Any]) -> None:
        self.resolved, self.config = resolved, Config.check(resolved)
        self._check_module_settings()

    def with_trainer(self, **settings: Any) -> Self:
        return type(self)({**self.resolved, "trainer": self.resolved["trainer"] | settings})

    @property
    def uses_given_outputs(self) -> bool:
        """Whether no optimizer runs, because the head or the logits are the user's or a default probe's."""
        is_plain = all(approach.is_plain_softmax for approach in self.training_approaches)
        return is_plain and (self.config.has_stored_features or self.config.has_pretrained_head)

    @cached_property
    def training_approaches(self) -> list[Approach]:
        """The approaches that train this job's network, each starting from the previous one."""
        approach, base = self.config.approach, self.config.base
        bases = ([SOFTMAX, base] if base.starts_from_base else [base]) if approach.uses_base else []
        return [*bases, approach] if approach.module else bases

    @property
    def head(self) -> str:
        """A fine-tuning keeps its base's kind of head unless it declares another."""
        heads = [approach.head for approach in self.training_approaches if approach.head != "linear"]
        return heads[-1] if heads else "linear"

    @property
    def inapplicable_reason(self) -> str | None:
        approach = self.config.approach
        if approach.applies_to is None or self.head in approach.applies_to:
            return None
        return (
            f"{approach.name} does not apply to base={self.config.base.name}, which has a {self.head} head."
        )

    @cached_property
    def trainings(self) -> list[TrainingSpec]:
        return self._list_trainings(self.training_approaches)

    @property
    def softmax_training(self) -> TrainingSpec:
        """The training of `approach=softmax` with this job's other settings."""
        return self._list_trainings([SOFTMAX])[0]

    @cached_property
    def synthetic_negative_approaches(self) -> list[str]:
        """The names of the training approaches that take `protocol.synthetic_negatives`. It imports them."""
        approaches = self.training_approaches if self.config.protocol.synthetic_negatives else []
        return [a.name for a in approaches if resolve_component("module", str(a.module)).load().negatives]

    def _list_trainings(self, approaches: Sequence[Approach]) -> list[TrainingSpec]:
        config = self.config
        trainings: list[TrainingSpec] = []
        backbone = ComponentSpec(name=config.model.backbone, arguments=config.model.arguments)
        feature_dim = config.model.feature_dim
        if config.has_stored_features:
            backbone, feature_dim = ComponentSpec(name="identity", arguments={}), self._stored_feature_dim
        if starts_with_probe := feature_dim == "auto" and approaches[0].is_plain_softmax:
            feature_dim = None
        modules: list[ComponentSpec] = []
        for approach in approaches:
            settings = dict(approach.settings)
            epochs = settings.pop("epochs", config.trainer.max_epochs)
            batch_size = settings.pop("batch_size", config.data.batch_size)
            modules = [*modules, ComponentSpec(name=str(approach.module), arguments=settings)]
            optimizer = config.optimizer.get_key_fields()
            network = NetworkSpec(
                backbone=backbone, feature_dim=feature_dim, modules=modules, optimizer=optimizer
            )
            scorer = ComponentSpec(name=approach.scorer, arguments=approach.scorer_settings)
            is_probe = starts_with_probe and not trainings
            trainings.append(TrainingSpec(approach.name, network, scorer, epochs, batch_size, is_probe))
        return trainings

    @property
    def _stored_feature_dim(self) -> int | Literal["auto"] | None:
        """On stored features, the softmax baseline never has a feature layer."""
        is_auto = self.resolved["model"]["feature_dim"] == "auto"
        return (
            "auto"
            if is_auto or self.training_approaches[0].is_plain_softmax
            else self.config.model.feature_dim
        )

    @property
    def scores_extra_outputs(self) -> bool:
        """A garbage class or a dummy belongs in the softmax. Other scorers get the known classes' logits."""
        approach = self.config.approach
        return (
            bool(approach.module) or approach.scorer == self.training_approaches[-1].scorer == SOFTMAX.scorer
        )

    @property
    def scorer(self) -> ComponentSpec:
        approach = self.config.approach
        inherited = self.training_approaches[-1].scorer_settings if self.scores_extra_outputs else {}
        settings = inherited | approach.scorer_settings | ({} if approach.module else approach.settings)
        return ComponentSpec(name=approach.scorer, arguments=settings)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What determines the result, given the data, under its command-line names."""
        protocol, approach = self.config.protocol, self.config.approach
        sections = {
            "protocol": protocol.get_key_fields(),
            approach.name: self._get_approach_settings(approach),
            "threshold": self.config.threshold.model_dump(exclude_none=True),
        }
        names = {"protocol": protocol.name, "approach": approach.name}
        upstream = self._network_settings | self._synthetic_settings
        return canonicalize_settings(names | flatten_mapping(sections) | upstream)

    @property
    def scoring_group_key(self) -> str:
        """Equal for the jobs of a sweep that differ in their scorer's settings alone."""
        config = self.config
        settings = self._network_settings | self._synthetic_settings
        upstream = config.protocol.model_dump(), settings, config.cache_dir
        return compute_digest([*upstream, config.approach.name, config.approach.scorer])

    def _check_module_settings(self) -> None:
        """Switching to an optimizer would change the network too, and confound a sweep over the setting."""
        config = self.config
        for key, value in config.trainer.get_module_settings().items():
            prefix = f"trainer.{key}={value} needs a network that an optimizer trains"
            if config.has_pretrained_head:
                raise InputError(f"{prefix}, and model.weights=pretrained trains nothing.")
            if self.trainings[-1].is_probe:
                hint = "" if config.has_stored_features else ", or set model.feature_dim to a number or null"
                raise InputError(
                    f"{prefix}, and softmax on fixed embeddings is a logistic regression or a stored head. "
                    f"Choose another loss{hint}."
                )

    @cached_property
    def _network_settings(self) -> dict[str, Any]:
        config = self.config
        if self.uses_given_outputs:
            return {} if config.has_stored_features else self._get_classifier_settings()
        optimizer = config.optimizer.get_key_fields()
        names = {"optimizer": optimizer.pop("name"), "seed": config.seed}
        if config.approach.uses_base:
            names["base"] = config.base.name
        sections = {
            "optimizer": optimizer,
            "data": config.get_data_key_fields(),
            "trainer": config.trainer.get_key_fields(),
        }
        if self.trainings[-1].is_probe:  # It is deterministic, and has no optimizer.
            names = {key: value for key, value in names.items() if key == "base"}
            sections = {"data": sections["data"], "trainer": {"precision": config.trainer.precision}}
            del sections["data"]["batch_size"]
        else:
            sections |= get_plugin_key_fields(config)
        approaches = {each.name: self._get_approach_settings(each) for each in self.training_approaches}
        if config.has_stored_features:
            model = {"model.feature_dim": self._stored_feature_dim}
        else:
            model = self._get_model_settings()
        return model | names | flatten_mapping(sections | approaches)

    @cached_property
    def _synthetic_settings(self) -> dict[str, Any]:
        """They include the seed, which a job without an optimizer otherwise lacks."""
        config = self.config
        settings: dict[str, Any] = {}
        negatives = config.protocol.synthetic_negatives if self.synthetic_negative_approaches else []
        for role, names in {"unknowns": config.protocol.synthetic_unknowns, "negatives": negatives}.items():
            if names:
                fields = {f"synthetic.{role}": getattr(config.synthetic, role).get_key_fields(names)}
                settings |= {f"protocol.synthetic_{role}": names, "seed": config.seed} | flatten_mapping(
                    fields
                )
        return settings

    def _get_classifier_settings(self) -> dict[str, Any]:
        """Nothing is trained, so only the model, its inputs and the precision matter."""
        config = self.config
        sections = {
            "data": config.get_decoding_key_fields(),
            "trainer": {"precision": config.trainer.precision},
        }
        return self._get_model_settings() | flatten_mapping(sections)

    def _get_model_settings(self) -> dict[str, Any]:
        model = self.config.model
        fields = (
            model.get_key_fields()
            | get_architecture_code_version(model)
            | compute_model_checksum(model)
            | compute_class_map_checksum(model)
            | find_replaced_components("model", model)
        )
        return {"model": model.name} | flatten_mapping({"model": fields})

    def _get_approach_settings(self, approach: Approach) -> dict[str, Any]:
        module = resolve_component("module", approach.module) if approach.module else None
        scorer = resolve_component("scorer", approach.scorer)
        return (
            approach.settings
            | get_code_version(module, scorer)
            | find_replaced_components("approach", approach)
            | get_scorer_revision(scorer, approach.scorer_settings | approach.settings)
            | get_training_revision(module, self.config.optimizer.schedule)
        )


def get_plugin_key_fields(config: PipelineConfig) -> dict[str, Any]:
    """Return the callbacks, and a hash of any third-party optimizer's or callback's code."""
    callbacks = {name: callback.model_dump(by_alias=True) for name, callback in config.callbacks.items()}
    paths = [config.optimizer.name, *(callback.target for callback in config.callbacks.values())]
    own_paths = [path for path in paths if "." in path.replace(":", ".") and not path.startswith(_LIBRARIES)]
    code = get_code_version(*(Component("callback", path) for path in own_paths))
    return {name: value for name, value in {"callbacks": callbacks, "plugins": code}.items() if value}
