"""The optimizer that BERT was published with."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import optim

# At this step count, both of Adam's bias corrections equal 1.
UNCORRECTED_STEP = 1e9


class BertAdamW(optim.AdamW):
    """AdamW without bias correction, and without weight decay on biases and normalization layers.

    Args:
        params: The parameters or parameter groups, on their final device.
        **options: The arguments of `torch.optim.AdamW`.
    """

    def __init__(self, params: Iterable[Any], **options: Any) -> None:
        params = list(params)
        groups = []
        for group in params if isinstance(params[0], dict) else [{"params": params}]:
            groups.append(group | {"params": [p for p in group["params"] if p.ndim > 1]})
            groups.append(group | {"params": [p for p in group["params"] if p.ndim <= 1], "weight_decay": 0})
        super().__init__(groups, **options)
        for group in self.param_groups:
            for parameter in (p for p in group["params"] if p.requires_grad):
                step = torch.tensor(UNCORRECTED_STEP, device=parameter.device if group["fused"] else "cpu")
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                self.state[parameter] = {"step": step, **moments}
