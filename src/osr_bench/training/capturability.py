"""Whether a run can be replayed from CUDA graphs with the results of an eager run."""

from itertools import product

from pytorch_lightning import LightningModule, Trainer
from torch import nn
from torch.optim import Optimizer

# Their layers do not generate random numbers or change state in Python during a training step.
# torchvision's and timm's transforms do.
TRUSTED_LAYER_PACKAGES = (
    "osr_bench",
    "timm.layers",
    "timm.models",
    "torch",
    "torchmetrics",
    "torchvision.models",
    "torchvision.ops",
)
TRUSTED_CALLBACK_PACKAGES = ("osr_bench", "pytorch_lightning.callbacks.early_stopping")
# Lightning calls these around the backward pass and the optimizer step, which a graph replaces.
BYPASSED_HOOKS = (
    "backward",
    "configure_gradient_clipping",
    "on_after_backward",
    "on_before_backward",
    "on_before_optimizer_step",
    "on_before_zero_grad",
    "optimizer_step",
    "optimizer_zero_grad",
    "training_step",
)


def find_layer_obstacle(module: nn.Module) -> str | None:
    """Return the reason why `module` or one of its submodules cannot be captured, or None."""
    for layer in module.modules():
        if not _is_declared_capturable(type(layer), TRUSTED_LAYER_PACKAGES):
            return _describe_undeclared(type(layer))
        if (
            layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
        ):
            return f"a {type(layer).__name__} layer has a hook, which a replay would skip"
    return None


def find_capture_obstacle(trainer: Trainer, module: LightningModule) -> str | None:
    """Return the reason why this fit or prediction must run eagerly, or None. The device is not checked."""
    if trainer.world_size > 1:
        return f"the job runs in {trainer.world_size} processes (DDP)"
    if trainer.precision == "16-mixed":
        return "trainer.precision is 16-mixed, whose loss scaling runs on the host"
    if trainer._detect_anomaly:
        return "trainer.detect_anomaly is set"
    return find_layer_obstacle(module) or (_find_training_obstacle(trainer) if trainer.training else None)


def _find_training_obstacle(trainer: Trainer) -> str | None:
    if trainer.gradient_clip_val:
        return "trainer.gradient_clip_val is set"
    if trainer.accumulate_grad_batches > 1:
        return "trainer.accumulate_grad_batches is above 1"
    callbacks = vars(trainer)["callbacks"]
    for callback in callbacks:
        if not _is_declared_capturable(type(callback), TRUSTED_CALLBACK_PACKAGES):
            return _describe_undeclared(type(callback))
    for owner, hook in product([trainer.lightning_module, *callbacks], BYPASSED_HOOKS):
        method = getattr(owner, hook, None)
        if method and _get_package(method) not in ("osr_bench", "pytorch_lightning"):
            return f"{type(owner).__name__} overrides {hook}"
    return _find_optimizer_obstacle(trainer.optimizers[0])


def _find_optimizer_obstacle(optimizer: Optimizer) -> str | None:
    if not _is_declared_capturable(type(optimizer), ("torch",)):
        return _describe_undeclared(type(optimizer))
    on_device = all(group.get("fused") or group.get("capturable") for group in optimizer.param_groups)
    if _get_package(type(optimizer)) == "torch" and not on_device:
        return f"the optimizer {type(optimizer).__name__} has neither fused=True nor capturable=True"
    return None


def _is_declared_capturable(cls: type, trusted_packages: tuple[str, ...]) -> bool:
    """`capturable` is not inherited, because a subclass can add Python logic that a graph would freeze."""
    is_trusted = any(f"{cls.__module__}.".startswith(f"{package}.") for package in trusted_packages)
    return vars(cls).get("capturable", is_trusted)


def _describe_undeclared(cls: type) -> str:
    return f"the class {cls.__name__} does not declare capturable = True"


def _get_package(definition: object) -> str:
    return definition.__module__.partition(".")[0]
