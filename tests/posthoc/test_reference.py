from pathlib import Path

import numpy as np
import pytest
import torch

from osr_bench.posthoc import EVM, OpenMax

REFERENCE = dict(np.load(Path(__file__).with_name("posthoc_digits.npz")))


def load_inputs(device, padding):
    # Zero columns change no distance, and select the float32 code path.
    return {
        key: torch.tensor(
            np.pad(value, ((0, 0), (0, padding))) if "features" in key else value, device=device
        )
        for key, value in REFERENCE.items()
    }


@pytest.mark.parametrize("padding", [0, 100])
@pytest.mark.parametrize("key", [key for key in REFERENCE if key.startswith(("evm", "openmax"))])
def test_probabilities_match_vast(key, padding, device):
    data = load_inputs(device, padding)
    method, distance, tail, multiplier, *alpha = key.split("_")
    scorer = {"evm": EVM, "openmax": OpenMax}[method](
        int(tail), float(multiplier), *map(int, alpha), distance=distance
    ).fit(data["train_features"], data["train_labels"], data["train_logits"])

    probabilities = scorer.predict_proba(data["query_features"], data["query_logits"])
    label, score = scorer.predict(data["query_features"], data["query_logits"])

    expected = data[key].double()
    torch.testing.assert_close(probabilities, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(scorer.score_to_probability(score), expected.amax(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(expected.gather(1, label[:, None])[:, 0], expected.amax(1), atol=1e-4, rtol=0)
    assert len(score[score.isfinite()].unique()) == score.isfinite().sum()


@pytest.mark.parametrize(("threshold", "vast_vector_count"), [(0.5, 54), (0.9, 114), (0.99, 144)])
def test_reduction_keeps_no_more_than_vast(threshold, vast_vector_count):
    evm = EVM(75, 0.5, threshold).fit(REFERENCE["train_features"], REFERENCE["train_labels"])
    # vast does not always take the vector that covers most, so its cover is larger.
    assert 6 <= evm.num_extreme_vectors_ <= vast_vector_count
