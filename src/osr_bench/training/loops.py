"""Building, fitting and running a module. Nothing here reads or writes the store."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.callbacks import EarlyStopping
from torch import Tensor

from osr_bench.config.job import NetworkSpec
from osr_bench.config.registry import Component, resolve_component
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.training_sections import MACHINE_TRAINER_KEYS, MODULE_TRAINER_KEYS
from osr_bench.data.datamodule import OpenSetData
from osr_bench.errors import InputError
from osr_bench.models.network import Backbone, Network
from osr_bench.posthoc import Head, Prediction, Scorer
from osr_bench.posthoc.callback import OutputCollector, Outputs, PosthocCallback
from osr_bench.training.acceleration import Acceleration
from osr_bench.training.callbacks import BestEpoch, EpochMetrics, Progress
from osr_bench.training.inference_module import InferenceModule
from osr_bench.training.module import OpenSetModule
from osr_bench.training.recipe import TrainingRecipe
from osr_bench.training.trainer import choose_accelerator, create_trainer
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext

log = logging.getLogger(__name__)


def build_module(
    spec: NetworkSpec,
    backbone: Backbone,
    num_known: int,
    seed: int = 0,
    parent_weights: Mapping[str, Tensor] | None = None,
    label_smoothing: float = 0,
) -> OpenSetModule:
    """Return the last module of `spec`, around a network with the head that each module declares.

    Args:
        spec: The modules, in training order.
        backbone: The backbone, or an identity if the backbone is frozen.
        num_known: The number of known classes.
        seed: Seeds each epoch's random numbers.
        parent_weights: The state of the previous module, from which the last one starts.
        label_smoothing: The modules' `label_smoothing`.

    Raises:
        InputError: If a module cannot be imported, or does not accept its settings.
    """
    network = Network(backbone, spec.feature_dim, num_known)
    recipe = replace(TrainingRecipe.from_config(spec.optimizer), label_smoothing=label_smoothing)
    inherited: dict[str, Tensor] = {}
    for module_spec in spec.modules:
        if parent_weights and module_spec is spec.modules[-1]:
            inherited = {name: parent_weights[f"network.{name}"] for name in network.state_dict()}
            network.load_state_dict(inherited)
        head = network.head
        module = resolve_component("module", module_spec.name).instantiate(
            module_spec.arguments, network, recipe, seed
        )
        if module.head_spec and network.head is head:  # A third-party subclass may have set its own.
            network.set_head(module.head_spec)
    # If the last module replaced the head, its tensors of the same name and shape are inherited too.
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    network.load_state_dict({k: v for k, v in inherited.items() if shapes.get(k) == v.shape}, strict=False)
    return module


def create_callbacks(config: PipelineConfig) -> list[Callback]:
    """Return the callbacks of the config's `callbacks` section."""
    callbacks = []
    for name, section in config.callbacks.items():
        component = Component("callback", section.target)
        if not (inspect.isclass(target := component.load()) and issubclass(target, Callback)):
            raise InputError(f"Expected callbacks.{name}._target_ to be a Callback, got {section.target}.")
        callbacks.append(callback := component.instantiate(section.arguments))
        if isinstance(callback, EarlyStopping) and callback._check_on_train_epoch_end is None:
            # By default it runs after BestEpoch saves the checkpoint, which would hold its previous state.
            callback._check_on_train_epoch_end = False
    return callbacks


@dataclass(frozen=True)
class Loops:
    """Runs Lightning Trainers with one job's settings, on its ranks.

    Args:
        config: The job's config.
        distributed: The process group, which is already initialized.
    """

    config: PipelineConfig
    distributed: DistributedContext

    def fit_network(
        self,
        name: str,
        module: OpenSetModule,
        data: OpenSetData,
        epoch_count: int,
        checkpoint: Path,
        resume_from: Path | None,
        on_epoch: Callable[[list[EpochMetrics]], None],
    ) -> BestEpoch:
        """Train `module`, and return its history and its best weights.

        Args:
            name: The approach, for messages.
            module: The module to train.
            data: Its train and val splits.
            epoch_count: The total number of epochs.
            checkpoint: The file that each epoch replaces.
            resume_from: A checkpoint to continue from.
            on_epoch: Called with the history after each epoch's checkpoint is on the disk.

        Raises:
            InputError: If the loss is not finite, or no epoch has the metric `module.monitor`.
        """
        best_epoch = BestEpoch(checkpoint, on_epoch, self.config.trainer.early_stop_epochs)
        size = self.distributed.size
        settings = self.config.trainer.model_dump(exclude={"cuda_graph", *MODULE_TRAINER_KEYS})
        settings["max_epochs"] = epoch_count
        acceleration = Acceleration(self.config.trainer.cuda_graph, self.config.compile)
        callbacks = [*create_callbacks(self.config), best_epoch, acceleration, Progress(f"Training {name}")]
        trainer = create_trainer(settings, self.distributed, callbacks)
        processes = f" in {size} {trainer.strategy.root_device.type} processes" * (size > 1)
        log.info(f"Training {name}{processes}" + (f", resuming from {resume_from}." if resume_from else "."))
        trainer.fit(module, datamodule=data, ckpt_path=resume_from, weights_only=True)
        if not best_epoch.weights:
            raise InputError(
                f"No epoch has the selection metric {module.monitor}. Check the trainer.* validation keys."
            )
        return best_epoch

    def extract_outputs(
        self, module: InferenceModule, data: OpenSetData, description: str, sample_count: int
    ) -> Outputs:
        """Return the outputs on `data`'s one split. `sample_count`, of all splits, decides on compilation."""
        collector, pixel_count = OutputCollector(), sample_count * self.config.data.image_size**2
        acceleration = Acceleration(self.config.trainer.cuda_graph, self.config.compile, pixel_count)
        callbacks = [collector, acceleration, Progress(description)]
        trainer = create_trainer(self._get_prediction_settings(), self.distributed, callbacks)
        trainer.predict(module, datamodule=data, return_predictions=False)
        [outputs] = collector.outputs.values()
        return outputs

    def score_outputs(
        self, scorers: Sequence[Scorer], splits: Mapping[str, Outputs], head: Head | None
    ) -> dict[str, list[Prediction]]:
        """Return each split's predictions, one per scorer. Every rank must pass the complete `splits`."""
        callback, settings = PosthocCallback(scorers, self.distributed, head), self._get_prediction_settings()
        if self.distributed.size > 1 and choose_accelerator(settings["accelerator"]) == "cuda":
            settings["devices"] = [torch.cuda.current_device()]
        batches = {name: iter([outputs]) for name, outputs in splits.items()}
        trainer = create_trainer(settings, SINGLE_PROCESS, [callback])
        trainer.predict(_StoredOutputs(), batches, return_predictions=False)
        return callback.predictions

    def _get_prediction_settings(self) -> dict[str, Any]:
        """Limits on training, such as fast_dev_run, must not truncate a prediction."""
        return self.config.trainer.model_dump(include={*MACHINE_TRAINER_KEYS, "precision"})


class _StoredOutputs(LightningModule):
    def predict_step(self, batch: Outputs, batch_idx: int, dataloader_idx: int = 0) -> Outputs:
        return batch

    def transfer_batch_to_device(self, batch: Outputs, device: torch.device, dataloader_idx: int) -> Outputs:
        return batch  # PosthocCallback moves one split at a time.
