from dataclasses import dataclass, replace

import pytest
import torch
from safetensors.torch import load, save

from osr_bench import posthoc
from osr_bench.errors import InputError
from osr_bench.posthoc import COSTARR, EVM, GHOST, Head, OpenMax, Prediction, Scorer

DETECTORS = [
    "KNN",
    "NNGuide",
    "MahalanobisPlusPlus",
    "RelativeMahalanobis",
    "ViM",
    "ReAct",
    "ASH",
    "SCALE",
    "FDBD",
    "NCI",
]


@dataclass(eq=False)
class Centroid(Scorer):
    def learn(self, train):
        self.center_, self.count_, self.shift_ = train.features.mean(dim=0), len(train.labels), 0.1

    def score(self, queries):
        distance = (queries.features - self.center_).norm(dim=1).double()
        return Prediction(queries.logits.argmax(dim=1), self.shift_ - distance / self.count_)


def create_training_set(width):
    generator = torch.Generator().manual_seed(0)
    centers, labels = torch.randn(4, width, generator=generator), torch.arange(200) % 4
    features = centers[labels] + torch.randn(200, width, generator=generator)
    labels[-20:] = -1
    return features, labels, features @ centers.T, Head(centers)


@pytest.mark.parametrize("width", [8, 80])
@pytest.mark.parametrize(
    "scorer",
    [
        EVM(tail_size=20),
        EVM(tail_size=20, cover_threshold=0.5, distance="euclidean", use_negatives=True),
        EVM(tail_size=20, cover_threshold=0.5, use_negatives=True, negative_class=True),
        OpenMax(tail_size=20, alpha=3),
        GHOST(),
        COSTARR(),
        Centroid(),
        *(getattr(posthoc, name)() for name in DETECTORS),
    ],
    ids=repr,
)
def test_restored_scorer_equals_the_fitted_one(scorer, width):
    features, labels, logits, head = create_training_set(width)
    fitted = replace(scorer).fit(features, labels, logits, head)
    file = save({name: tensor.contiguous() for name, tensor in fitted.get_state().items()})
    restored = replace(scorer).load_state(load(file))
    queries = features + 0.3, logits
    torch.testing.assert_close(restored.predict(*queries), fitted.predict(*queries), rtol=0, atol=0)
    with pytest.raises(InputError, match=f"Expected {width} features"):
        restored.predict(features[:, 1:], logits)


@pytest.mark.parametrize("extra", [{"table_": {1: 2}}, {"_hidden": torch.ones(1)}])
def test_incomplete_state_is_none(extra):
    fitted = Centroid().fit(*create_training_set(8))
    vars(fitted).update(extra)
    assert fitted.get_state() is None
