"""LightningModules that extract features and logits."""

from pytorch_lightning import LightningModule
from torch import Tensor, nn

from osr_bench.data.datamodule import Batch
from osr_bench.posthoc.callback import Outputs
from osr_bench.training.step import EagerStep


class InferenceModule(LightningModule):
    """A subclass defines `get_backbone_parts`, and `forward`, which returns features and logits."""

    def __init__(self) -> None:
        super().__init__()
        self.step_runner = EagerStep(self)  # The Acceleration callback may replace it.

    def get_backbone_parts(self) -> list[nn.Module]:
        """Return the submodules that are worth compiling."""
        raise NotImplementedError

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Outputs:
        features, logits = self.step_runner.run_inference(batch.inputs)
        return Outputs(features, logits, batch.labels, batch.rows)


class FrozenBackbone(InferenceModule):
    """Returns the backbone's outputs as features, shape (N, D), and empty logits, shape (N, 0).

    Args:
        backbone: Maps a preprocessed batch to shape (N, D).
    """

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def get_backbone_parts(self) -> list[nn.Module]:
        return [self.backbone]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.backbone(inputs).float()
        return pooled, pooled[:, :0]
