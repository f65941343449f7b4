"""Resolve `trainer.cuda_graph` and `compile` for one fit or prediction, and log the choice."""

import logging

from pytorch_lightning import Callback, LightningModule, Trainer

from osr_bench.config.hyperparameters import Switch
from osr_bench.errors import InputError
from osr_bench.models.compilation import compile_module
from osr_bench.training import cuda_graph
from osr_bench.training.capturability import find_capture_obstacle, find_layer_obstacle
from osr_bench.training.inference_module import InferenceModule
from osr_bench.training.step import CudaGraphStep, EagerStep

log = logging.getLogger(__name__)

# From these sizes on, `compile=auto` compiles. docs/performance.md derives them.
MIN_TRAINING_STEPS = 15_000
MIN_EXTRACTION_PIXELS = {"cpu": 10_000 * 224**2, "cuda": 1_000_000 * 224**2}


class Acceleration(Callback):
    """Sets the module's step runner, and compiles its backbone.

    Args:
        cuda_graph: The value of `trainer.cuda_graph`.
        compile: The value of `compile`.
        pixel_count: For a prediction, the pixels of all splits. One compilation serves all of them.

    Raises:
        InputError: When a run starts, if `cuda_graph` is True and the run cannot be captured.
    """

    def __init__(self, cuda_graph: Switch, compile: Switch, pixel_count: int = 0) -> None:
        self.cuda_graph, self.compile, self.pixel_count = cuda_graph, compile, pixel_count

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # This hook follows the restoration of a checkpoint, which replaces the optimizer's groups.
        assert isinstance(pl_module, InferenceModule)
        obstacle = self._find_obstacle(trainer, pl_module)
        if obstacle and self.cuda_graph is True:
            raise InputError(f"trainer.cuda_graph=true is not possible, because {obstacle}. Set it to auto.")
        if not obstacle:
            pl_module.step_runner = CudaGraphStep(pl_module, cuda_graph.CudaRecorder, self.cuda_graph is True)
        compiled = self._should_compile(trainer, pl_module) if self.compile == "auto" else self.compile
        for part in pl_module.get_backbone_parts() if compiled else ():
            compile_module(part, required=self.compile is True)
        path = f"eagerly, because {obstacle}" if obstacle else "as CUDA graphs"
        if trainer.training or compiled or pl_module.device.type != "cpu":
            subject = "Steps run" if trainer.training else "Extraction runs"
            log.info(f"{subject} {path}." + " The backbone is compiled first." * compiled)

    on_predict_start = on_train_start

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Free the graphs now. The garbage collector might do so during a later capture, and break it."""
        assert isinstance(pl_module, InferenceModule)
        pl_module.step_runner.discard_graphs()
        pl_module.step_runner = EagerStep(pl_module)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _find_obstacle(self, trainer: Trainer, module: InferenceModule) -> str | None:
        if self.cuda_graph is False:
            return "trainer.cuda_graph is false"
        if not cuda_graph.CudaRecorder.supports_device(module.device):
            return f"the device is {module.device}"
        return find_capture_obstacle(trainer, module)

    def _should_compile(self, trainer: Trainer, module: InferenceModule) -> bool:
        """Depends on the planned work, not on timing, so that a resumed run gets the same result."""
        parts = module.get_backbone_parts()
        # Layers that cannot be captured also split a compiled graph, and their speedup is not measured.
        if not parts or any(map(find_layer_obstacle, parts)):
            return False
        if not trainer.training:
            if (module.device.type, trainer.precision) == ("cpu", "32-true"):
                return False  # The convolutions dominate, and run at the processor's peak already.
            return self.pixel_count / trainer.world_size >= MIN_EXTRACTION_PIXELS[module.device.type]
        step_count = trainer.num_training_batches * (trainer.max_epochs or 0)
        return module.device.type == "cuda" and trainer.world_size == 1 and step_count >= MIN_TRAINING_STEPS
