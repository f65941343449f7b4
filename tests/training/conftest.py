import pytest
from training.recorder import CpuRecorder

from osr_bench.training import cuda_graph


@pytest.fixture
def replay_counts(device, monkeypatch):
    """Enable graphs on `device`, and return the number of replays of each graph that is captured."""
    counts = []

    class CountingRecorder(CpuRecorder if device.type == "cpu" else cuda_graph.CudaRecorder):
        def capture_graph(self, function):
            replay, outputs = super().capture_graph(function)
            index = len(counts)
            counts.append(0)

            def count_replay():
                counts[index] += 1
                replay()

            return count_replay, outputs

    monkeypatch.setattr(cuda_graph, "CudaRecorder", CountingRecorder)
    return counts
