"""Checks before training, of what would otherwise fail after hours of it."""

from typing import Any

from osr_bench.config.job import SOFTMAX, Job
from osr_bench.config.registry import resolve_component
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.sections import Approach
from osr_bench.errors import InputError, format_list
from osr_bench.pipeline.dataset import Dataset

NO_NEGATIVES_HINT = (
    "Name negative classes (protocol.negative), add a background set where the protocol takes one "
    "(protocol.background), or use an approach that needs none, such as softmax, openmax or evm."
)


def needs_network(job: Job, dataset: Dataset) -> bool:
    """Return False if the scorer runs on stored features and logits as they are."""
    stored = dataset.stored_features
    if not (stored and job.uses_given_outputs):
        return True
    scorer = resolve_component("scorer", job.scorer.name).instantiate(job.scorer.arguments)
    needs_logits = scorer.needs_logits and (stored.logits is None or bool(stored.head))
    return scorer.needs_head or needs_logits


def uses_synthetic_negatives(config: PipelineConfig, dataset: Dataset) -> bool:
    """Return whether a loss that takes negatives gets synthetic ones."""
    is_superseded = config.synthetic.negatives.mode == "fallback" and dataset.counts["train"]["negative"]
    return bool(config.protocol.synthetic_negatives) and not is_superseded


def choose_monitor(module: Any, config: PipelineConfig, dataset: Dataset) -> str:
    """Return the metric that selects the epoch of a module or its class.

    Synthetic negatives never validate. Without real ones, accuracy replaces a loss's metric that needs them.
    """
    if config.trainer.monitor:
        return config.trainer.monitor
    if (
        module.negatives
        and uses_synthetic_negatives(config, dataset)
        and not dataset.counts["val"]["negative"]
    ):
        metric = module.get_monitorable_metrics().get(module.monitor)
        return "val/accuracy" if metric is None or metric.needs_negatives else str(module.monitor)
    return str(module.monitor)


def check_against_data(job: Job, dataset: Dataset) -> None:
    """Raise `InputError` if the data has problems, or lacks what the job's approach needs."""
    if job.inapplicable_reason:
        raise InputError(job.inapplicable_reason)
    dataset.raise_problems(job.config.data.allow_duplicates)
    scorer, stored = (
        resolve_component("scorer", job.scorer.name).instantiate(job.scorer.arguments),
        dataset.stored_features,
    )
    if (
        stored
        and job.uses_given_outputs
        and scorer.needs_head
        and stored.logits is not None
        and not stored.head
    ):
        raise InputError(
            f"{scorer} needs the layer that computed the logits. Add head_weight and head_bias to the file, "
            "or remove the logits to have a head fitted."
        )
    if scorer.needs_head and job.head != "linear":
        raise InputError(f"{scorer} needs a linear last layer, and base={job.config.base.name} has none.")

    if scorer.needs_negatives and not dataset.counts["train"]["negative"]:
        note = " protocol.synthetic_negatives trains networks, and fits no scorer."
        raise InputError(
            f"{scorer} needs negatives in the train split, and this data has none. {NO_NEGATIVES_HINT}"
            + note * bool(job.config.protocol.synthetic_negatives)
        )
    if (probability := job.config.threshold.probability) and not scorer.has_probabilities():
        raise InputError(
            f"threshold.probability={probability} needs a scorer with probabilities, and {job.scorer.name} "
            "has none. Set threshold.probability=null, or threshold.tpr instead."
        )
    _check_synthetic_images(job, dataset)
    for trained in _list_trained_approaches(job, dataset):
        _check_training(trained, job.config, dataset)
    if dataset.protocol.validates_on_train and (cause := _find_validation_use(job, dataset)):
        raise InputError(
            f"{cause}, and protocol={job.config.protocol.name} trains on its val samples. Hold them out with "
            "protocol.val_share=0.1."
        )


def _list_trained_approaches(job: Job, dataset: Dataset) -> list[Approach]:
    """Optimized synthetic negatives need a softmax network too."""
    is_used = job.synthetic_negative_approaches and uses_synthetic_negatives(job.config, dataset)
    needs_softmax = is_used and job.config.protocol.synthetic_negatives != ["noise"]
    return [*job.training_approaches, *([SOFTMAX] if needs_softmax else [])]


def _check_synthetic_images(job: Job, dataset: Dataset) -> None:
    protocol = job.config.protocol
    if "adversarial" in protocol.synthetic_unknowns and not dataset.counts["test"]["unknown"]:
        raise InputError(
            "Adversarial unknowns are perturbed test unknowns, and this data has none. Name unknown classes "
            "(protocol.unknown), or set protocol.synthetic_unknowns=[noise,fooling]."
        )
    if names := {entry.source for entry in dataset.protocol.classes} & set(protocol.synthetic_unknowns):
        raise InputError(
            f"protocol.synthetic_unknowns and a data set of unknowns share the name {min(names)}. "
            "Rename the data set."
        )


def _find_validation_use(job: Job, dataset: Dataset) -> str | None:
    """Return a clause that says what the job would select on the val split, if anything."""
    config = job.config
    if config.threshold.tpr:
        return "threshold.tpr is measured on the val split"
    if config.has_pretrained_head:
        return None
    if job.trainings[0].is_probe or job.trainings[0].network.feature_dim == "auto":
        return "A logistic regression selects its penalty on the val split"
    for approach in _list_trained_approaches(job, dataset):
        monitor = choose_monitor(resolve_component("module", str(approach.module)).load(), config, dataset)
        if monitor.startswith("val/"):
            return f"{monitor} selects the epoch of {approach.name}"
    return None


def _check_training(approach: Approach, config: PipelineConfig, dataset: Dataset) -> None:
    counts, name, trainer = dataset.counts, approach.name, config.trainer
    if not trainer.get_module_settings() and counts["train"]["negative"] and counts["val"]["negative"]:
        return  # Loading the module imports Lightning.
    module = resolve_component("module", str(approach.module)).load()
    if trainer.label_smoothing and not module.applies_label_smoothing:
        raise InputError(
            f"{name} would ignore trainer.label_smoothing={trainer.label_smoothing}. Its loss must read "
            f"self.label_smoothing, and {module.__name__} must declare applies_label_smoothing = True."
        )
    metrics, monitor = module.get_monitorable_metrics(), choose_monitor(module, config, dataset)
    if monitor not in metrics:
        raise InputError(
            f"Expected trainer.monitor to be a metric of {name}, one of {format_list(metrics, 50)}, "
            f"got {monitor}."
        )
    if module.negatives and not (counts["train"]["negative"] or uses_synthetic_negatives(config, dataset)):
        note = " protocol.synthetic_negatives=[noise,fooling,adversarial] generates negatives."
        raise InputError(
            f"{name} needs negatives in the train split, and this data has none. {NO_NEGATIVES_HINT}"
            + note * (config.protocol.inputs == "images")
        )
    if metrics[monitor].needs_negatives and not counts["val"]["negative"]:
        if trainer.monitor:
            raise InputError(
                f"trainer.monitor={monitor} needs negatives in the val split, and this data has none. "
                "Name negative classes (protocol.negative), or set trainer.monitor=val/accuracy."
            )
        raise InputError(
            f"{name} needs negatives in the val split, and this data has none. {NO_NEGATIVES_HINT}"
        )
