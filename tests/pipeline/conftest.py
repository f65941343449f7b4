import pytest

from osr_bench.pipeline.embeddings import EmbeddingCache
from osr_bench.pipeline.network_stages import FeatureStage, TrainingStage
from osr_bench.training.loops import Loops

EXPENSIVE_METHODS = {
    "train": (TrainingStage, "build_entry"),
    "embed": (EmbeddingCache, "_build_entry"),
    "extract": (FeatureStage, "build_entry"),
    "score": (Loops, "score_outputs"),
}


@pytest.fixture
def stage_calls(monkeypatch):
    """The names of the expensive steps that ran, in order."""
    names = []

    def create_spy(name, method):
        def record_call(*args):
            names.append(name)
            return method(*args)

        return record_call

    for name, (owner, attribute) in EXPENSIVE_METHODS.items():
        monkeypatch.setattr(owner, attribute, create_spy(name, getattr(owner, attribute)))
    return names
