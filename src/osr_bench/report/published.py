"""The results published in the thesis, and the numbers of its tables and figures."""

import csv
import math
from functools import cache
from importlib.resources import files

from osr_bench.metrics import THESIS_FPRS
from osr_bench.report.runs import DataSet, Run
from osr_bench.report.settings import Method

# The rows of Tables A.11 to A.13.
TEST_FPRS = (0.001, 0.003, 0.006, 0.009, *(n / 100 for n in range(1, 10)), *(n / 10 for n in range(1, 11)))

# The numbers of the appendix tables, by subject and protocol.
TABLE_NUMBERS = {
    "optimizers": {"2": 1},
    "openmax": {"2": 2, "1": 3, "3": 4},
    "evm": {"2": 5, "1": 6, "3": 7},
    "dummies": {"2": 8, "1": 9, "3": 10},
    "test": {"1": 11, "2": 12, "3": 13},
}
CURVES_BY_PROTOCOL = {"1": "Figure 5.1", "2": "Figure 5.2", "3": "Figure 5.3"}
APPROACHES = ("softmax", "eos", "openmax", "evm", "proser")
CURVES_BY_APPROACH = {approach: f"Figure A.{number}" for number, approach in enumerate(APPROACHES, 1)}
OPTIMIZER_KEYS = ("lr", "beta1", "beta2", "momentum")
PROSER_LOSS = {"mixup_weight": 0.1, "class_weight": 1, "dummy_weight": 1, "mixup_alpha": 1}  # In every row.

ATTRIBUTION = (
    "The thesis is Suter (2022), who trained ResNet-50 from scratch for 200 epochs and read CCR@FPR at the "
    "nearest point; a dash there means that no threshold reached the FPR."
)


def get_table_reference(subject: str, data: DataSet) -> str:
    number = TABLE_NUMBERS.get(subject, {}).get(data.protocol)
    return f"Table A.{number}" if number else ""


@cache
def read_table(subject: str, protocol: str) -> list[dict[str, float]]:
    name = f"a{TABLE_NUMBERS[subject][protocol]:02}_{subject}_p{protocol}.csv"
    lines = (files(__package__) / "thesis" / name).read_text(encoding="utf-8").splitlines()
    return [{key: float(text or math.nan) for key, text in row.items()} for row in csv.DictReader(lines)]


def _is_comparable(data: DataSet, run: Run) -> bool:
    """Return whether `run` is a thesis method, trained from scratch on a complete thesis protocol."""
    is_complete = data.protocol in CURVES_BY_PROTOCOL and not data.result.partial
    is_thesis_method = run.method in map(Method, APPROACHES) and not run.settings.get("evm.use_negatives")
    return is_complete and is_thesis_method and run.result.pretrained is False


def get_test_ccrs(data: DataSet, run: Run) -> list[float]:
    """Return the published CCR at each of `TEST_FPRS`, or an empty list if `run` is not comparable."""
    rows = read_table("test", data.protocol) if _is_comparable(data, run) else []
    return [row[run.method.approach] for row in rows]


def get_validation_ccrs(data: DataSet, run: Run) -> list[float]:
    """Return the published CCR at each of `THESIS_FPRS`, or an empty list if no row matches the settings."""
    approach = run.method.approach
    is_cosine = run.settings.get(f"{approach}.distance") == "cosine"
    if _is_comparable(data, run) and approach in TABLE_NUMBERS and is_cosine:
        for row in read_table(approach, data.protocol):
            if all(run.settings.get(f"{approach}.{key}") == row[key] for key in row if "ccr_at" not in key):
                return [row[f"ccr_at_{fpr}"] for fpr in THESIS_FPRS]
    return []


def find_epoch_row(subject: str, data: DataSet, run: Run) -> dict[str, float]:
    """Return the row of Table A.1 (`optimizers`) or A.8 to A.10 (`dummies`) with `run`'s settings, if any."""
    if not _is_comparable(data, run) or data.protocol not in TABLE_NUMBERS[subject]:
        return {}
    if any(run.settings.get(f"proser.{key}", value) != value for key, value in PROSER_LOSS.items()):
        return {}
    group, keys = (
        ("proser", ("num_dummies", "bias")) if subject == "dummies" else ("optimizer", OPTIMIZER_KEYS)
    )
    for row in read_table(subject, data.protocol):
        is_same_optimizer = run.settings.get("optimizer") == ("sgd" if row.get("momentum", 0) > 0 else "adam")
        if (subject == "dummies" or is_same_optimizer) and all(
            math.isnan(row[key]) or run.settings.get(f"{group}.{key}") == row[key] for key in keys
        ):
            return row
    return {}
