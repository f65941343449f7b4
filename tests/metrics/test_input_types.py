"""Arrays of unusual types are converted, or raise InputError."""

import numpy as np
import pytest

from osr_bench.errors import InputError
from osr_bench.metrics import figures_at_threshold, oscr_curve
from osr_bench.posthoc import EVM

LABEL, SCORE, TARGET = np.array([0, 1, 0, 1]), np.array([4.0, 3, 2, 1]), np.array([0, 0, -1, -2])
FEATURES = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", ">i4", ">f8", "g"])
def test_numeric_types_give_the_same_result(dtype):
    assert oscr_curve(LABEL.astype(dtype), SCORE.astype(dtype), TARGET).auoscr == 0.5
    scorer = EVM().fit(FEATURES.astype(">f4"), LABEL.astype(dtype))
    assert scorer.predict(FEATURES).score.equal(EVM().fit(FEATURES, LABEL).predict(FEATURES).score)


def test_memory_is_independent_of_label_values():
    target = np.where(TARGET < 0, TARGET, TARGET + 10**13)
    expected = figures_at_threshold(LABEL, SCORE, TARGET, 2.5)
    assert figures_at_threshold(LABEL + 10**13, SCORE, target, 2.5) == expected


@pytest.mark.parametrize(
    "invalid", [list("abab"), [0, 1, np.nan, -1], [0, 1, np.inf, 0], [0, 0.5, 1, 1], [1j] * 4]
)
def test_non_integer_labels_raise_input_error(invalid):
    with pytest.raises(InputError, match=r"real numbers|whole numbers"):
        oscr_curve(LABEL, SCORE, np.array(invalid))
    with pytest.raises(InputError, match=r"real numbers|whole numbers"):
        EVM().fit(FEATURES, np.array(invalid))
