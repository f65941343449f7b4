"""`torch.compile` for parts of a network, without changing their parameter names."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from osr_bench.errors import InputError

log = logging.getLogger(__name__)

# All architectures, modes and batch sizes of a sweep are specializations of one Python function.
RECOMPILE_LIMIT = 256
NON_LAZY_BACKWARD = "force_non_lazy_backward_lowering"


def compile_module(module: nn.Module, required: bool) -> None:
    """Compile `module.forward` at its next call. Unless `required`, a compiler error leaves it uncompiled."""
    if next(module.parameters(), None) is not None:
        vars(module)["forward"] = _CompiledForward(module, required)


class _CompiledForward:
    """Compiles the first input shape of each mode. A short last batch runs uncompiled."""

    def __init__(self, module: nn.Module, required: bool) -> None:
        self.module, self.required, self.failed = module, required, False
        self.shapes: dict[bool, torch.Size] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.failed or inputs.shape != self.shapes.setdefault(self.module.training, inputs.shape):
            return _run_forward(self.module, inputs)
        from torch._dynamo import config as dynamo_config
        from torch._dynamo.exc import TorchDynamoException
        from torch._functorch import config as autograd_config

        # The backward pass is compiled now, so that its errors are handled here too. torch 2.9 cannot do so.
        options = {NON_LAZY_BACKWARD: True} if hasattr(autograd_config, NON_LAZY_BACKWARD) else {}
        try:
            with dynamo_config.patch(recompile_limit=RECOMPILE_LIMIT), autograd_config.patch(options):
                return _get_compiled_forward()(self.module, inputs)
        except TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            if self.required:
                raise InputError(f"compile=true is set, and torch.compile failed: {cause}.") from error
            log.warning(f"torch.compile failed: {cause}. Continuing uncompiled.")
            self.failed = True
            return _run_forward(self.module, inputs)


def _run_forward(module: nn.Module, inputs: Tensor) -> Tensor:
    return type(module).forward(module, inputs)


@cache
def _get_compiled_forward() -> Callable[[nn.Module, Tensor], Tensor]:
    # With `fallback_random`, dropout gets the random numbers of an uncompiled run.
    return torch.compile(_run_forward, dynamic=False, options={"fallback_random": True})
