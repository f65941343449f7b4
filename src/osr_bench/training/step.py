"""The two ways to execute a module's training step and forward pass: eagerly, or as CUDA graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from osr_bench.data.datamodule import Batch
from osr_bench.models.network import disable_autocast
from osr_bench.training.cuda_graph import CudaRecorder, GraphedFunction


class EagerStep:
    """Computes the loss, and leaves the backward pass and the optimizer step to Lightning.

    Args:
        module: Provides `loss` and `forward`.
    """

    updates_weights = False  # Whether `run_training` includes the backward pass and the optimizer step.

    def __init__(self, module: LightningModule) -> None:
        self.module: Any = module

    def run_training(self, batch: Batch) -> Tensor:
        return self.module.loss(batch)

    def run_inference(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self.module(inputs)

    def start_validation(self) -> None:
        pass

    def end_validation(self) -> None:
        pass

    def discard_graphs(self) -> None:
        pass

    def is_capturing(self) -> bool:
        return False


class CudaGraphStep(EagerStep):
    """Replays one graph for the loss, backward pass and optimizer step, and another for the forward pass.

    Outside a step the optimizer is in its eager form, with Python floats as learning rates. Schedules and
    checkpoints are therefore the same on both paths.

    Args:
        module: Provides `loss` and `forward`. It is attached to a Trainer, and on its device.
        create_recorder: Returns the recorder of one graph.
        required: Raise `InputError` if a capture fails, instead of continuing eagerly.
    """

    updates_weights = True

    def __init__(
        self, module: LightningModule, create_recorder: Callable[[torch.device], CudaRecorder], required: bool
    ) -> None:
        super().__init__(module)
        self._optimizer = module.trainer.optimizers[0] if module.trainer.training else None
        self._groups = self._optimizer.param_groups if self._optimizer else []
        self._learning_rates = [torch.zeros((), device=module.device) for _ in self._groups]
        # Each has its own stream. Freeing a graph also frees its stream's cuBLAS workspace, whose address
        # another graph of that stream would still use (pytorch/pytorch#193402).
        training_recorder, inference_recorder = create_recorder(module.device), create_recorder(module.device)
        self._training = GraphedFunction(
            self._update_weights, training_recorder, "the training step", required
        )
        self._inference = GraphedFunction(module, inference_recorder, "the forward pass", required)

    def run_training(self, batch: Batch) -> Tensor:
        for learning_rate, group in zip(self._learning_rates, self._groups, strict=True):
            learning_rate.fill_(group["lr"])
        return self._training(batch.inputs, batch.labels, batch.rows)

    def run_inference(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(output.clone() for output in self._inference(inputs))

    def start_validation(self) -> None:
        # Unlike an eager step, a graph keeps its activations' memory, which validation may need.
        if self._training.recorder.is_memory_low():
            self._training.discard_graph()

    def end_validation(self) -> None:
        # In evaluation mode, layers may cache values derived from their weights, as older timm models do.
        self._inference.discard_graph()

    def discard_graphs(self) -> None:
        self._training.discard_graph()
        self._inference.discard_graph()

    def is_capturing(self) -> bool:
        return self._training.capturing

    def _update_weights(self, inputs: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        assert self._optimizer is not None
        self._optimizer.zero_grad()
        loss = self.module.loss(Batch(inputs, labels, rows, weight=1.0))  # Graphs run on one rank only.
        with disable_autocast(loss), self._use_capturable_groups():
            loss.backward()
            self._optimizer.step()
        return loss.detach()

    @contextmanager
    def _use_capturable_groups(self) -> Iterator[None]:
        """A graph would freeze a Python float, so the optimizer reads each learning rate from a tensor."""
        originals = [dict(group) for group in self._groups]
        for group, learning_rate in zip(self._groups, self._learning_rates, strict=True):
            group["lr"] = learning_rate
            if "capturable" in group:
                group["capturable"] = True
        try:
            yield
        finally:
            for group, original in zip(self._groups, originals, strict=True):
                group.update(original)
