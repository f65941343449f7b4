"""The content of the stored JSON files, in their current formats. docs/formats.md describes each key."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from osr_bench.labels import ROLES, get_role
from osr_bench.storage.sections import BY_GROUP, BY_SOURCE, MAIN_SECTIONS

History = Sequence[Mapping[str, Any]]  # One row of metrics for each epoch.

# The thesis's exceptions from choosing by the sum of CCR.
SELECTION_METRICS = {"softmax": "accuracy", "proser": "dummy_auroc"}


class StoredModel(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow")


class SectionMetrics(StoredModel):
    """A metric that needs negatives or unknowns is None without them. `ccr_at_fpr` is keyed by `str(fpr)`."""

    accuracy: float | None = None
    auroc: float | None = None
    auoscr: float | None = None
    fpr_at_95_tpr: float | None = None
    fnr_at_95_tnr: float | None = None
    aupr_in: float | None = None
    aupr_out: float | None = None
    ccr_at_fpr: dict[str, float | None] = Field(default_factory=dict)
    oosa: float | None = None
    macro_f1: float | None = None
    f1_known: float | None = None
    f1_unknown: float | None = None

    @property
    def ccr_sum(self) -> float | None:
        values = [value for value in self.ccr_at_fpr.values() if value is not None]
        return sum(values) if values and len(values) == len(self.ccr_at_fpr) else None


class ClassInfo(StoredModel):
    id: str
    name: str
    label: int
    source: str = ""


class NetworkInfo(StoredModel):
    key: str
    monitor: str | None  # None, like `best_epoch`, for a network that has no epochs.
    best_epoch: int | None
    precision: str  # Several, separated by commas, if the run was resumed on other hardware.
    device_count: int | None = None
    trained_by: dict[str, str | None]


class Threshold(StoredModel):
    """The threshold of `oosa` and the F1 metrics, and the setting or rule that chose it."""

    rule: Literal["accuracy", "approach", "probability", "tpr"]
    value: float | None  # A probability for that rule, and otherwise a score. None if it is infinite.


class JobResult(StoredModel):
    """`result.json`."""

    val: SectionMetrics
    test: SectionMetrics
    test_negative: SectionMetrics
    test_by_source: dict[str, SectionMetrics] = Field(default_factory=dict)
    test_by_group: dict[str, SectionMetrics] = Field(default_factory=dict)  # Means over `source_groups`.
    source_groups: dict[str, list[str]] = Field(default_factory=dict)
    threshold: Threshold | None = None
    validates_on_train: bool = False
    wordnet_distances: dict[str, float] = Field(default_factory=dict)  # From the negatives, by role.
    settings: dict[str, Any]
    data_fingerprint: str
    partial: bool
    missing_classes: list[str] = Field(default_factory=list)
    pretrained: bool | None
    pretrained_checksum: str | None = None
    pretraining_overlap: dict[str, list[str]] | None = (
        None  # By role: the class ids among the model's labels.
    )
    score: str = "score"
    network: NetworkInfo | None = None
    device: str = ""
    duplicates: dict[str, int] = Field(default_factory=dict)
    held_out_negatives: bool = False
    class_fingerprints: dict[str, str] = Field(default_factory=dict)
    at_chance: list[str] = Field(default_factory=list)
    versions: dict[str, str] = Field(default_factory=dict)
    counts: dict[str, dict[str, int]]
    # The number of images of each generator. `counts` includes none of them.
    synthetic_unknowns: dict[str, int] = Field(default_factory=dict)
    synthetic_negatives: dict[str, int] = Field(default_factory=dict)
    config: dict[str, Any] = Field(default_factory=dict)
    classes: list[ClassInfo]

    @property
    def sections(self) -> dict[str, SectionMetrics]:
        """The metrics by `Section.name`."""
        by_source = {f"{BY_SOURCE}/{source}": metrics for source, metrics in self.test_by_source.items()}
        return {name: getattr(self, name) for name in MAIN_SECTIONS} | by_source

    @property
    def group_means(self) -> dict[str, SectionMetrics]:
        return {f"{BY_GROUP}/{group}": metrics for group, metrics in self.test_by_group.items()}

    def get_selection_value(self, history: History) -> float:
        """Return the validation value that a search should maximize, so that it chooses as a report does."""
        aurocs = [row["val/dummy_auroc"] for row in history if row.get("val/dummy_auroc") is not None]
        values = {
            "accuracy": self.val.accuracy,
            "auroc": self.val.auroc,
            "ccr_sum": self.val.ccr_sum,
            "dummy_auroc": max(aurocs, default=None),
        }
        metrics = list_selection_metrics(self.settings)
        return next(value for metric in metrics if (value := values[metric]) is not None)

    def describe_overlap(self) -> str:
        """Return a sentence if the pretrained model was trained on negative or unknown classes."""
        totals = {role: sum(get_role(entry.label) == role for entry in self.classes) for role in ROLES}
        overlap = (self.pretraining_overlap or {}).items()
        counts = [f"{len(ids):,} of the {totals[role]:,} {role} classes" for role, ids in overlap if ids]
        return f"The model was pretrained on {' and '.join(counts)}, so they are not new to it." * bool(
            counts
        )

    def list_chance_metrics(self) -> list[str]:
        """Return those of the test `accuracy` and `auroc` that are no better than guessing."""
        auroc = self.test_negative.auroc if self.test.auroc is None else self.test.auroc
        known_count = sum(entry.label >= 0 for entry in self.classes)
        pairs = {"accuracy": (self.test.accuracy, 1 / known_count), "auroc": (auroc, 0.5)}
        return [
            name for name, (value, chance) in pairs.items() if value is not None and value <= chance + 1e-9
        ]


def list_selection_metrics(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the metrics that choose settings. The first defined one applies; accuracy always is."""
    default = "auroc" if settings["protocol"] == "openood" else "ccr_sum"  # OpenOOD's own rule.
    return SELECTION_METRICS.get(settings["approach"], default), default, "accuracy"


class WeightsReference(StoredModel):
    key: str
    weights: str  # The size and checksum of the file.


class JobOrigin(StoredModel):
    """`origin.json`: what a prediction needs besides `result.json`, without the job's data."""

    store: str
    directory: str
    scores: dict[str, str]
    networks: WeightsReference | None = None
    backbones: WeightsReference | None = None
    features: dict[str, str] = Field(default_factory=dict)
    photos: bool = False
    bit_depth: int | None = None
    vocabulary: list[str] = Field(default_factory=list)
    feature_width: int | None = None


class ModelInfo(StoredModel):
    """`model.json`, beside a pretrained backbone's weights."""

    labels: list[list[str]] = Field(default_factory=list)
    arguments: dict[str, Any] = Field(default_factory=dict)
    tokenizer: str | None = None


class PlannedJob(StoredModel):
    """An element of `jobs` in `sweep.json`."""

    directory: str = Field(alias="folder")
    settings: dict[str, Any]
    scoring_group_key: str = Field("", alias="family")
    scorer_settings: dict[str, Any] = Field(default_factory=dict, alias="scorer")


class SweepPlan(StoredModel):
    """`sweep.json`."""

    jobs: list[PlannedJob]


class Manifest(StoredModel):
    """A store entry's `manifest.json`."""

    key_fields: dict[str, Any] = Field(alias="recipe")
    info: dict[str, Any]
    files: dict[str, str]  # Each file's size and, if recorded, checksum.
