"""CUDA graph semantics on the CPU: record operations once, and replay them on the same buffers."""

import weakref
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
HOST_READ_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# On a CPU these reach no operator, and on a GPU they copy to or from the host.
HOST_FUNCTIONS = (Tensor.cpu, Tensor.numpy, Tensor.tolist, Tensor.new_tensor, torch.tensor, torch.as_tensor)


class HostAccessError(RuntimeError):
    pass


class _ForbidHostFunctions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in HOST_FUNCTIONS:
            raise HostAccessError(f"{function.__name__} copies between host and device")
        return function(*args, **kwargs or {})


class _ForbidHostOperators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket in INDEXING:
            reads_on_host = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads_on_host = HOST_READ_TAGS & set(operator.tags)
        if reads_on_host:
            raise HostAccessError(f"{operator} reads a tensor on the host")
        return operator(*args, **kwargs or {})


@contextmanager
def forbid_host_access():
    with _ForbidHostFunctions(), _ForbidHostOperators():
        yield


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class Recording(TorchDispatchMode):
    """Python arguments are frozen, and tensors are referenced by their memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.storages = [], {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        arguments = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        for storage in (tensor.untyped_storage() for tensor in list_tensors(arguments)):
            self.storages.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = operator(*args, **kwargs or {})
        outputs = [tensor.detach() for tensor in list_tensors(result)]
        for storage in (tensor.untyped_storage() for tensor in outputs):
            self.storages.setdefault(storage.data_ptr(), (storage, None))
        if operator.namespace == "aten":
            self.calls.append((operator, arguments, outputs))
        return result

    def undo_writes(self):
        """A capture executes nothing: existing memory is unchanged, and new memory holds NaN or -1."""
        for storage, original in self.storages.values():
            storage.fill_(255) if original is None else storage.copy_(original)

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, (args, kwargs), outputs in self.calls:
                for output, result in zip(outputs, list_tensors(operator(*args, **kwargs)), strict=True):
                    if output.data_ptr() != result.data_ptr():
                        output.copy_(result)


class CpuRecorder:
    """Has the interface of `CudaRecorder`."""

    def __init__(self, device):
        self.device, self.last_recording = device, lambda: None

    @staticmethod
    def supports_device(device):
        return True

    def is_memory_low(self):
        return False

    def run_warmup(self, function):
        return function()

    def capture_graph(self, function):
        # Graphs of one stream share a cuBLAS workspace, which torch frees with the first of them.
        assert self.last_recording() is None, "another graph of this stream is alive"
        recording = Recording()
        try:
            with torch.random.fork_rng(devices=[]), recording, forbid_host_access():
                outputs = function()
        finally:
            recording.undo_writes()
        self.last_recording = weakref.ref(recording)
        return recording.replay, outputs
