"""A backbone's frozen early half, run outside the module so that no checkpoint or optimizer holds it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from osr_bench.data.preprocessing import Preprocessor
from osr_bench.data.sources import Source
from osr_bench.utils.progress import create_progress_bar

MAX_CACHED_BYTES = 4 * 2**30
BLOCK_ROWS = 128
AUTOCAST_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class FrozenLayerPreprocessor(Preprocessor):
    """Runs `layers` on each batch.

    Args:
        layers: The frozen layers.
        precision: The trainer's resolved precision.
        has_dropout: Whether their dropout is active on training batches.
    """

    def __init__(self, layers: nn.Module, precision: str, has_dropout: bool) -> None:
        self.layers, self.dtype, self.has_dropout = layers, AUTOCAST_DTYPES.get(precision), has_dropout

    @torch.no_grad()
    def transform_batch(self, batch: Tensor, random_values: Tensor | None = None) -> Tensor:
        with torch.inference_mode(False):  # Validation must not leave inference tensors as the weights.
            self.layers.to(batch.device).train(self.has_dropout and random_values is not None)
        with torch.autocast(batch.device.type, self.dtype, enabled=self.dtype is not None):
            return self.layers(batch)

    def precompute_outputs(
        self, sources: Mapping[str, Source], counts: Mapping[str, int], device: torch.device
    ) -> dict[str, np.ndarray] | None:
        """Return the outputs for each split's samples, or None if they are random or too large to keep."""

        def compute_rows(source: Source, rows: np.ndarray) -> np.ndarray:
            return self.transform_batch(torch.from_numpy(source[rows]).to(device)).cpu().numpy()

        example = compute_rows(next(iter(sources.values())), np.arange(1))[0]
        if self.has_dropout or example.nbytes * sum(counts[split] for split in sources) > MAX_CACHED_BYTES:
            return None
        outputs = {split: np.empty((counts[split], *example.shape), example.dtype) for split in sources}
        for split, source in sources.items():
            blocks = np.split(np.arange(counts[split]), range(BLOCK_ROWS, counts[split], BLOCK_ROWS))
            for rows in create_progress_bar(blocks, f"Running the frozen layers on {split}", unit="batch"):
                outputs[split][rows] = compute_rows(source, rows)
        return outputs
