"""`predict` and `export` on an EVM job with a ResNet-18 at 224 px."""

import io
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.measure import (
    DEVICE,
    Row,
    create_overhead_row,
    create_speedup_row,
    measure_time,
    run_in_subprocess,
)

ARCHITECTURE = "resnet18"
IMAGE_COUNT = 10_000
CLASS_COUNT, CLASS_SIZE = 6, 20


@cache
def _run_job(images: Path) -> TemporaryDirectory:
    """The directory holds `job`, its store, and `queries`. It is deleted when the benchmarks end."""
    from benchmarks.command_line import run_module
    from benchmarks.images import sample_files

    workspace = TemporaryDirectory()
    root, files = Path(workspace.name), sample_files(images, IMAGE_COUNT)
    for index, file in enumerate(files[: CLASS_COUNT * CLASS_SIZE]):
        directory = root / "photos" / f"class{index % CLASS_COUNT}"
        directory.mkdir(parents=True, exist_ok=True)
        ImageOps.fit(Image.open(file).convert("RGB"), (256, 256)).save(directory / f"{index}.jpg")
    (root / "queries" / "all").mkdir(parents=True)
    for index, file in enumerate(files):
        (root / "queries" / "all" / f"{index}.jpg").symlink_to(file.absolute())
    data = "protocol=folder", f"data.root={root}/photos", "protocol.negative=1", "data.allow_duplicates=true"
    model = "model=timm", f"model.architecture={ARCHITECTURE}", "trainer.max_epochs=1", "approach=evm"
    run_module(
        "osr_bench", *data, *model, "logger=csv", f"cache_dir={root}/store", f"hydra.run.dir={root}/job"
    )
    return workspace


def _predict_with_command(root: Path) -> float:
    import timm  # noqa: F401

    import osr_bench.deploy.classifier  # noqa: F401
    from osr_bench.cli.main import main

    arguments = ["predict", f"{root}/job", f"{root}/queries", "--accept", "0.9", "--out", f"{root}/out.csv"]
    with redirect_stderr(io.StringIO()):
        seconds, _ = measure_time(lambda: main(arguments))
    assert (root / "out.csv").read_text().count("\n") == 1 + IMAGE_COUNT
    return seconds


def _predict_with_timm(root: Path) -> float:
    import timm
    from torchvision.datasets import ImageFolder

    from osr_bench.utils.processes import get_core_count

    @torch.inference_mode()
    def predict_classes() -> None:
        model = timm.create_model(ARCHITECTURE, num_classes=CLASS_COUNT).to(DEVICE).eval()
        transform = timm.data.create_transform(224, interpolation="bilinear", crop_pct=0.875)
        loader = torch.utils.data.DataLoader(
            ImageFolder(root / "queries", transform),
            batch_size=64,
            num_workers=get_core_count(),
            pin_memory=DEVICE.type == "cuda",
            multiprocessing_context="fork",
        )
        logits = torch.cat([model(inputs.to(DEVICE, non_blocking=True)) for inputs, _ in loader])
        np.savetxt(root / "plain.csv", torch.stack(logits.softmax(dim=1).max(dim=1), dim=1).cpu())

    return measure_time(predict_classes)[0]


def _time_process(work: Callable[[Path], object], root: Path) -> tuple[float, object]:
    return measure_time(lambda: run_in_subprocess(work, root))


def benchmark_predict(options: Namespace) -> Iterator[Row]:
    root = Path(_run_job(options.images).name)
    ours, peer = (_time_process(work, root) for work in (_predict_with_command, _predict_with_timm))
    for index, scope in enumerate(["from process start", "after the imports"]):
        notes = f"{IMAGE_COUNT / ours[index]:,.0f} images/s"
        yield create_speedup_row(
            f"`predict`, {IMAGE_COUNT:,} images, {scope}", ours[index], peer[index], 1.5, notes=notes
        )


def _export_with_command(root: Path) -> None:
    from benchmarks.command_line import run_module

    shutil.rmtree(root / "export", ignore_errors=True)
    run_module("osr_bench", "export", f"{root}/job", f"{root}/export")


def benchmark_export(options: Namespace) -> Iterator[Row]:
    from benchmarks.command_line import run_python

    root = Path(_run_job(options.images).name)
    ours, _ = measure_time(lambda: _export_with_command(root))
    weights = f"timm.create_model({ARCHITECTURE!r}).state_dict()"
    script = f"import sys, timm, safetensors.torch as s; s.save_file({weights}, sys.argv[1])"
    peer, _ = measure_time(lambda: run_python("-c", script, f"{root}/plain.safetensors"))
    yield create_overhead_row("`export`, against a script that saves a timm model", ours, peer, 1.5)
