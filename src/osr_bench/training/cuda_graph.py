"""CUDA graph capture and replay for functions of fixed-shape tensors."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from osr_bench.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")

# Lazy initialization (optimizer state, cuDNN plans, compilation) must finish before the capture.
WARMUP_CALL_COUNT = 3


@contextmanager
def forbid_synchronization() -> Iterator[None]:
    """Make torch raise before it waits for the device, which would invalidate a running capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


class CudaRecorder:
    """The CUDA calls behind `GraphedFunction`. Warm-up and capture use one side stream, as CUDA requires.

    Args:
        device: The CUDA device of the side stream.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)

    @staticmethod
    def supports_device(device: torch.device) -> bool:
        return device.type == "cuda"

    def is_memory_low(self) -> bool:
        """Whether graphs and the allocator's cache hold more memory than the device has free."""
        held_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return held_bytes > torch.cuda.mem_get_info(self.device)[0]

    def run_warmup(self, function: Callable[[], T]) -> T:
        main_stream = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(self.stream):
                return function()
        finally:
            main_stream.wait_stream(self.stream)

    def capture_graph(self, function: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Record `function` without executing its kernels. Return the replay callable and the outputs."""
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        # "thread_local" lets the DataLoader's pin-memory thread call CUDA during the capture.
        capture = torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local")
        try:
            # The outer context restores the stream, which torch.cuda.graph does not after an error.
            with torch.cuda.stream(self.stream), capture, forbid_synchronization():
                outputs = function()
        except Exception:
            self._abort_capture(pool)
            raise
        return graph.replay, outputs

    def _abort_capture(self, pool: Any) -> None:
        """An invalidated capture leaves torch's allocator and random generator in capture mode."""
        with suppress(RuntimeError):  # Raised if the capture was still valid, and torch ended it.
            torch._C._cuda_endAllocateToPool(self.stream.device_index, pool)
            torch._C._cuda_releasePool(self.stream.device_index, pool)
        # Only the end of a successful capture resets the generator.
        with warnings.catch_warnings(action="ignore"), torch.cuda.stream(self.stream):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")
            graph.capture_end()


class GraphedFunction(Generic[T]):
    """Run `function` eagerly WARMUP_CALL_COUNT times, capture it, and replay it from then on.

    Every call has the effect of exactly one execution, so warm-up calls are ordinary steps. A call whose
    shapes differ from the first call's runs eagerly. The next call overwrites the returned tensors.

    Args:
        function: Takes tensors. Its Python code does not run during a replay.
        recorder: Performs the warm-up calls and the capture.
        description: Names `function` in messages.
        required: Raise `InputError` if the capture fails, instead of continuing eagerly.
    """

    def __init__(
        self, function: Callable[..., T], recorder: CudaRecorder, description: str, required: bool = False
    ) -> None:
        self.function, self.recorder = function, recorder
        self.description, self.required = description, required
        self.failed = self.capturing = False
        self.discard_graph()

    def discard_graph(self) -> None:
        """Free the graph. Later calls warm up and capture again."""
        self._call_count = 0
        self._static_inputs: list[Tensor] = []
        self._graph: tuple[Callable[[], None], T] | None = None

    def __call__(self, *inputs: Tensor) -> T:
        if not self._static_inputs:
            self._static_inputs = [torch.empty_like(tensor) for tensor in inputs]
        pairs = list(zip(self._static_inputs, inputs, strict=True))
        if self.failed or any(static.shape != tensor.shape for static, tensor in pairs):
            return self.function(*inputs)
        for static, tensor in pairs:
            static.copy_(tensor)
        self._call_count += 1
        if self._call_count <= WARMUP_CALL_COUNT:
            return self.recorder.run_warmup(self._run_on_static_inputs)
        if self._graph is None:
            self._graph = self._capture_graph()
        if self._graph is None:
            return self.function(*inputs)
        replay, outputs = self._graph
        replay()
        return outputs

    def _run_on_static_inputs(self) -> T:
        return self.function(*self._static_inputs)

    def _capture_graph(self) -> tuple[Callable[[], None], T] | None:
        # Autocast caches cast weights. A graph must recompute them, and must not leave uncomputed ones.
        torch.clear_autocast_cache()
        self.capturing = True
        try:
            return self.recorder.capture_graph(self._run_on_static_inputs)
        except Exception as error:
            # The first error names the operation. Later ones only report the invalidated capture.
            cause = str(error.__context__ or error).strip().partition("\n")[0].rstrip(".")
            message = f"Cannot capture {self.description} as a CUDA graph: {cause}."
            if self.required:
                raise InputError(f"{message} Set trainer.cuda_graph=auto to run it eagerly.") from error
            log.warning(f"{message} Continuing eagerly.")
            self.failed = True
            return None
        finally:
            self.capturing = False
            torch.clear_autocast_cache()
