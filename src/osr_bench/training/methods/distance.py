"""The distance classifier (Cho and Choo, ECCV 2022).

L = cross-entropy over the logits z_c = -scale * |f - mu_c|^2, with a trainable mean mu_c for each class.
"""

from typing import Any

from osr_bench.config.job import ComponentSpec
from osr_bench.training.methods.softmax import Softmax


class DistanceClassifier(Softmax):
    """Cross-entropy on a `DistanceHead`.

    Args:
        *args: The arguments of `OpenSetModule`.
        scale: The factor of the squared distances in the logits.
        mean_rms: The fixed root mean square of each class mean. None trains their lengths too.
    """

    def __init__(self, *args: Any, scale: float, mean_rms: float | None = None) -> None:
        super().__init__(*args)
        self.scale = scale
        self.head_spec = ComponentSpec(name="distance", arguments={"scale": scale, "mean_rms": mean_rms})
