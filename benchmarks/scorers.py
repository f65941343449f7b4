"""Each native scorer's fit and scoring, at protocol 3's size."""

from argparse import Namespace
from collections.abc import Iterator

import torch

from benchmarks import features
from benchmarks.features import PROTOCOL_3, Shape
from benchmarks.measure import DEVICE, Row, get_peak_gb, measure_time, run_in_subprocess
from osr_bench import posthoc

MEMORY_GB = 4
NATIVE = [
    name
    for name, scorer in vars(posthoc).items()
    if isinstance(scorer, type) and issubclass(scorer, posthoc.Scorer) and name not in ("Scorer", "OOD")
]


def _fit_and_score(name: str, shape: Shape) -> tuple[float, float, float]:
    data = features.load_features(shape)
    # The synthetic logits are linear in the features, so least squares recovers the head.
    sample = (data[f"train_{part}"][: 4 * shape.width].double() for part in ("features", "logits"))
    head = posthoc.Head(torch.linalg.lstsq(*sample).solution.T)
    data, scorer = {key: array.to(DEVICE) for key, array in data.items()}, getattr(posthoc, name)()
    train = [data[f"train_{part}"] for part in ("features", "labels", "logits")]
    fitting, _ = measure_time(lambda: scorer.fit(*train, head))
    scoring, _ = measure_time(lambda: scorer.predict(data["val_features"], data["val_logits"]))
    return fitting, scoring, get_peak_gb()


def benchmark_scorers(options: Namespace) -> Iterator[Row]:
    for name in NATIVE:
        fitting, scoring, peak = run_in_subprocess(_fit_and_score, name, PROTOCOL_3)
        work, result = f"{name}, protocol 3's size", f"fit {fitting:.2g} s, scoring {scoring:.2g} s"
        yield Row(work, fitting + scoring, None, result, f"{MEMORY_GB} GB", peak < MEMORY_GB, peak)
