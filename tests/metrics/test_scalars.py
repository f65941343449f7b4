import multiprocessing
from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule, Trainer
from sklearn.metrics import roc_auc_score, roc_curve
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchmetrics import MetricCollection

from osr_bench.errors import InputError
from osr_bench.metrics import AUOSCR, AUROC, OSCR, CCRAtFPR, ClosedSetAccuracy, FPRAtTPR

RNG = np.random.default_rng(0)
TARGET = RNG.integers(-2, 3, 101)
LABEL = np.where(RNG.random(101) < 0.7, TARGET.clip(0), 0)
SCORE = np.round(RNG.normal(size=101) + (TARGET >= 0), 1)
DATASET = TensorDataset(*map(torch.tensor, (LABEL, SCORE, TARGET, np.arange(101))))


def create_collection(**options):
    return MetricCollection([AUROC(), AUOSCR(), CCRAtFPR(0.1), FPRAtTPR(0.8), ClosedSetAccuracy()], **options)


def compute_expected(rows=slice(None)):
    score, is_known, is_correct = SCORE[rows], TARGET[rows] >= 0, (LABEL == TARGET)[rows]
    fpr, tpr, thresholds = roc_curve(is_known, score, drop_intermediate=False)
    ccr = (is_correct & (score >= thresholds[:, None])).sum(1) / is_known.sum()
    expected = {
        "AUROC": roc_auc_score(is_known, score),
        "AUOSCR": np.trapezoid(ccr, fpr),
        "CCRAtFPR": ccr[fpr <= 0.1].max(),
        "FPRAtTPR": fpr[tpr >= 0.8].min(),
        "ClosedSetAccuracy": is_correct[is_known].mean(),
    }
    return pytest.approx(expected, abs=1e-12)


def to_floats(values):
    return {name: value.item() for name, value in values.items()}


@pytest.mark.parametrize("compute_groups", [True, False])
def test_collection_matches_scikit_learn_after_update_forward_and_reset(compute_groups, device):
    metrics = create_collection(compute_groups=compute_groups).to(device)
    for _ in range(2):
        metrics.update(*DATASET[:30][:3])
        assert to_floats(metrics(*DATASET[30:70][:3])) == compute_expected(slice(30, 70))
        assert to_floats(metrics.compute()) == compute_expected(slice(70))
        metrics.update(*DATASET[70:][:3])
        assert to_floats(metrics.compute()) == compute_expected()
        metrics.reset()
    assert len(metrics.compute_groups) == compute_groups


def test_lightning_logs_exact_epoch_values_and_resets(tmp_path):
    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics, self.ccr = create_collection(), CCRAtFPR(0.1)

        def validation_step(self, batch):
            self.metrics.update(*batch)
            self.ccr(*batch)
            self.log_dict(self.metrics)
            self.log("ccr", self.ccr)

    module = Module()
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path)
    for rows in (slice(None), slice(40)):
        loader = DataLoader(TensorDataset(*DATASET[rows]), batch_size=16)
        (logged,) = trainer.validate(module, loader, verbose=False)
        assert logged.pop("ccr") == logged["CCRAtFPR"]
        assert logged == compute_expected(rows)


def run_rank(rank, rendezvous_file):
    torch.set_num_threads(1)
    timeout = timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{rendezvous_file}", timeout, world_size=2, rank=rank)
    padded = list(DistributedSampler(DATASET, shuffle=False))
    uneven = list(range(90) if rank == 0 else range(90, 101))
    empty = list(range(101 if rank == 0 else 0))
    metrics = create_collection()
    for indices, column_count in [(empty, 3), (padded, 4), (uneven, 3)]:
        for batch in DataLoader(DATASET, batch_size=16, sampler=indices):
            metrics.update(*batch[:column_count])
        assert to_floats(metrics.compute()) == compute_expected()
        assert metrics["AUROC"].compute_curve().known[-1] == (TARGET >= 0).sum()
        metrics.reset()
    metrics.update(torch.zeros(1), torch.tensor([torch.nan if rank else 0]), torch.zeros(1))
    with pytest.raises(InputError, match="NaN"):  # On both ranks, so neither blocks.
        metrics.compute()
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*before the ``update``")
def test_ddp_is_exact_with_padded_uneven_and_empty_ranks(tmp_path):
    context = multiprocessing.get_context("fork")  # A spawned process would import torch again.
    processes = [context.Process(target=run_rank, args=(rank, tmp_path / "rendezvous")) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=90)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]


def test_update_does_not_read_tensor_values():
    batch = [column.to("meta") for column in DATASET[:8]]  # Reading a meta tensor's values raises.
    metric = AUROC().to("meta")
    metric.update(*batch)
    metric.update(*batch[:3])
    assert sum(map(len, metric.rows)) == 16


def test_scalar_plot_shows_the_value():
    metric = AUROC()
    value = metric(*DATASET[:])
    figure, ax = metric.plot()
    assert ax.lines[0].get_ydata() == value.item()
    plt.close(figure)


@pytest.mark.parametrize("rate", [-0.1, 95, np.nan])
@pytest.mark.parametrize("create_metric", [CCRAtFPR, FPRAtTPR, lambda rate: OSCR([rate])])
def test_invalid_rate_raises_input_error(create_metric, rate):
    with pytest.raises(InputError, match="between 0 and 1"):
        create_metric(rate)
