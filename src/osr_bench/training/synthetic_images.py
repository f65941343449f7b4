"""Random images, and projected gradient ascent on pixels (Madry et al., "Towards Deep Learning Models
Resistant to Adversarial Attacks", 2018). From noise and without a budget, it gives fooling images (Nguyen,
Yosinski and Clune, "Deep Neural Networks are Easily Fooled", 2015).

x <- clip(x + step_size sign(gradient of the objective at round(x)), x_0 - epsilon, x_0 + epsilon)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from osr_bench.config.synthetic import MAX_PIXEL_VALUE
from osr_bench.errors import InputError

Objective = Literal["log_odds", "logit"]

STEP_SIZE_FACTOR = 2.5  # The steps sum to this many budgets, as in Madry et al.
FOOLING_STEP_SIZE = 8.0


def draw_noise(
    entropy: Sequence[int], indices: NDArray[np.int64], size: int, class_count: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return uniform pixels (N, size, size, 3) and classes (N,), which depend on each sample's index alone.

    Examples:
        >>> first, second = (draw_noise([0], np.array(rows), 4, 2)[0] for rows in ([0, 7], [7]))
        >>> bool((first[1] == second[0]).all())
        True
    """
    generators = [np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[i])) for i in indices]
    pixels = [each.integers(MAX_PIXEL_VALUE + 1, size=(size, size, 3), dtype=np.uint8) for each in generators]
    return np.stack(pixels), np.array([each.integers(class_count) for each in generators])


def compute_objective(logits: Tensor, targets: Tensor, objective: Objective) -> Tensor:
    """Return each target's logit, or its log-odds among all `logits`, which do not saturate. Shape (N,)."""
    target_logits = logits.gather(1, targets[:, None])[:, 0]
    if objective == "logit":
        return target_logits
    return target_logits - logits.scatter(1, targets[:, None], -torch.inf).logsumexp(dim=1)


@dataclass(frozen=True)
class PixelAttack:
    """Optimizes uint8 images (N, H, W, 3) on their device. No step reads a tensor on the host.

    Attributes:
        network: Returns the features and the logits. It is in evaluation mode, so samples are independent.
        normalize: Maps pixels to the network's inputs (N, 3, H, W), and is increasing in each pixel.
        known_count: The number of leading logits that belong to known classes.
        objective: What is maximized for the target class.
        step_count: The number of gradient steps.
        autocast_dtype: The dtype of mixed precision, if any.
    """

    network: Callable[[Tensor], tuple[Tensor, Tensor]]
    normalize: Callable[[Tensor], Tensor]
    known_count: int
    objective: Objective
    step_count: int
    autocast_dtype: torch.dtype | None = None

    def create_fooling_images(self, noise: Tensor, targets: Tensor) -> Tensor:
        """Return `noise`, optimized without a budget towards the classes `targets`, shape (N,)."""
        return self._optimize_pixels(noise, targets, MAX_PIXEL_VALUE, FOOLING_STEP_SIZE)

    def create_adversarial_images(self, pixels: Tensor, labels: Tensor, epsilon: int) -> Tensor:
        """Return `pixels`, moved by at most `epsilon` towards the top known class other than `labels`.

        Args:
            pixels: The original images.
            labels: Shape (N,). A negative label excludes no class.
            epsilon: The L-infinity budget, in pixel values.
        """
        with torch.no_grad():
            logits = self._compute_logits(self.normalize(pixels))[:, : self.known_count]
        is_own_class = labels[:, None] == torch.arange(self.known_count, device=labels.device)
        targets = logits.masked_fill(is_own_class, -torch.inf).argmax(dim=1)
        return self._optimize_pixels(pixels, targets, epsilon, STEP_SIZE_FACTOR * epsilon / self.step_count)

    def _optimize_pixels(self, start: Tensor, targets: Tensor, epsilon: int, step_size: float) -> Tensor:
        """Return each sample's best iterate. The bounds are integers, so rounding stays within them."""
        current, best = start.float(), start
        lower, upper = (current - epsilon).clamp(min=0), (current + epsilon).clamp(max=MAX_PIXEL_VALUE)
        best_values = torch.full((len(start),), -torch.inf, device=start.device)
        for step in range(self.step_count + 1):
            pixels, needs_gradient = current.round().to(torch.uint8), step < self.step_count
            with torch.set_grad_enabled(needs_gradient):
                # The gradient of the normalized inputs has the sign of that of the pixels.
                inputs = self.normalize(pixels).detach().requires_grad_(needs_gradient)
                values = compute_objective(self._compute_logits(inputs), targets, self.objective)
                if needs_gradient:
                    direction = _compute_gradient(values.sum(), inputs).nan_to_num().sign()
                    current = (current + step_size * direction.permute(0, 2, 3, 1)).clamp(lower, upper)
            is_better = values.detach() > best_values
            best = torch.where(is_better[:, None, None, None], pixels, best)
            best_values = torch.where(is_better, values.detach(), best_values)
        return best

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        dtype = self.autocast_dtype
        with torch.autocast(inputs.device.type, dtype, enabled=dtype is not None):
            return self.network(inputs)[1].float()


def _compute_gradient(value: Tensor, inputs: Tensor) -> Tensor:
    gradient = torch.autograd.grad(value, inputs, allow_unused=True)[0] if value.requires_grad else None
    if gradient is None:
        raise InputError(
            "Fooling and adversarial images need the gradient of the logits with respect to the pixels, and "
            "the model has none. Remove any torch.no_grad or detach from its forward, or use only noise."
        )
    return gradient
