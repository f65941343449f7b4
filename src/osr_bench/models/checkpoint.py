"""Reading the user's weights, without running any code from their file."""

import pickle
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from osr_bench.errors import InputError, format_list

STATE_KEYS = ("state_dict", "model_state_dict", "model", "net")
COMPILED_PREFIX = "_orig_mod."
SAVE_HINT = "Save the weights with torch.save(model.state_dict(), FILE) or with safetensors."


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file, a state dict, or a training checkpoint that contains one.

    Args:
        file: The value of `model.checkpoint`.
        prefix: Selects the keys that start with it. Without one, every key must belong to the model.
    """

    file: Path
    prefix: str | None = None

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The selected tensors, by their names without `prefix`."""
        content = _flatten_state(_read_file(self.file))
        prefix = f"{self.prefix.removesuffix('.')}." if self.prefix else ""
        if not prefix:  # Other entries of a training checkpoint, such as the optimizer's, are not weights.
            nested = [key for key in STATE_KEYS if key in content.containers]
            prefix = f"{nested[0]}." if nested else ""
        for start in (prefix, *(f"{key}.{prefix}" for key in STATE_KEYS)):
            if tensors := {
                k.removeprefix(start): v for k, v in content.tensors.items() if k.startswith(start)
            }:
                return tensors
        if content.tensors:
            raise InputError(
                f"No key of {self.file} starts with model.checkpoint_prefix={self.prefix}. "
                f"Its keys are {format_list(content.tensors, 5)}."
            )
        raise InputError(f"{self.file} contains no state dict. {SAVE_HINT}")

    def align_keys(self, expected: Collection[str]) -> dict[str, Tensor]:
        """Return `tensors` without the prefix that a wrapper, such as a LightningModule, gave all keys."""
        best = current = self.tensors
        while len({key.partition(".")[0] for key in current}) == 1 and all("." in key for key in current):
            current = {key.partition(".")[2]: value for key, value in current.items()}
            if len(current.keys() & expected) > len(best.keys() & expected):
                best = current
        return dict(best)

    def load_into(
        self, model: nn.Module, head_name: str | None, ignored: Collection[str] = ()
    ) -> dict[str, Tensor]:
        """Load every weight of `model` besides its head, and return the head's, of any number of outputs.

        The `ignored` keys of `model` may be absent, or have any shape.

        Raises:
            InputError: If a key is missing or unexpected, or has another shape.
        """
        state = model.state_dict()
        tensors = self.align_keys(state.keys())
        head = pop_head(tensors, head_name)
        missing = list_missing_head_keys(head, pop_head(state, head_name), head_name)
        tensors, state = ({k: v for k, v in each.items() if k not in ignored} for each in (tensors, state))
        missing += [key for key in state if key not in tensors and not key.endswith("num_batches_tracked")]
        shapes = [
            f"{key} {(*tensors[key].shape,)} instead of {(*state[key].shape,)}"
            for key in state
            if key in tensors and tensors[key].shape != state[key].shape
        ]
        raise_key_errors(str(self.file), missing, [key for key in tensors if key not in state], shapes)
        model.load_state_dict(tensors, strict=False)
        return head


def pop_head(tensors: dict[str, Tensor], head_name: str | None) -> dict[str, Tensor]:
    """Remove the head's `weight` and `bias` from `tensors`, and return them in float32."""
    keys = {name: f"{head_name}.{name}" for name in ("weight", "bias") if head_name}
    return {name: tensors.pop(key).float() for name, key in keys.items() if key in tensors}


def list_missing_head_keys(
    head: Collection[str], expected: Collection[str], head_name: str | None
) -> list[str]:
    """A file has the whole head, or no part of it."""
    return [f"{head_name}.{name}" for name in expected if head and name not in head]


def raise_key_errors(
    source: str, missing: Collection[str], unexpected: Collection[str], shapes: Collection[str] = ()
) -> None:
    """Raise `InputError` that lists the keys of each kind, if there is any."""
    kinds = {"Missing keys": missing, "Unexpected keys": unexpected, "Other shapes": shapes}
    if problems := [
        f"{kind} ({len(keys):,}): {format_list(keys, 8)}." for kind, keys in kinds.items() if keys
    ]:
        hint = " If the model is one part of the file, select it with model.checkpoint_prefix." * bool(
            unexpected
        )
        raise InputError(f"The weights of {source} do not match the architecture. {' '.join(problems)}{hint}")


@dataclass
class _State:
    tensors: dict[str, Tensor]  # By dotted path.
    containers: list[str]  # The top-level keys whose values are mappings.


def _flatten_state(content: Any) -> _State:
    state = _State({}, [])
    for key, value in content.items() if isinstance(content, Mapping) else ():
        name = str(key).replace(COMPILED_PREFIX, "")
        if isinstance(value, Tensor):
            state.tensors[name] = value.detach()
        elif nested := _flatten_state(value).tensors:
            state.tensors |= {f"{name}.{inner}": tensor for inner, tensor in nested.items()}
            state.containers.append(name)
    return state


class _IgnoredObject:
    """Replaces any class or function that a pickle names, such as that of a checkpoint's hyperparameters."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _IgnoredMapping:
    """The unpickler sets items only on torch's known mapping types."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _read_file(file: Path) -> Any:
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if is_zipfile(file) else []
        replacements: list[Any] = [
            (_IgnoredMapping if name.lower().endswith("dict") else _IgnoredObject, name) for name in names
        ]
        with torch.serialization.safe_globals(replacements):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{file} cannot be read without running pickled code. {SAVE_HINT}") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(f"Cannot read the checkpoint {file}: {cause or repr(error)}. {SAVE_HINT}") from error
