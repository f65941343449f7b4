"""Pretrained models: extraction, and all detectors on one model. Times include loading it, but no imports."""

import inspect
import logging
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from scipy.stats import spearmanr
from torch import nn
from torch.utils.data import DataLoader, Dataset

import osr_bench
from benchmarks.images import sample_files
from benchmarks.measure import (
    DEVICE,
    Row,
    create_speedup_row,
    measure_time,
    require_agreement,
    run_in_subprocess,
)
from osr_bench.config.composition import compose_config, create_job
from osr_bench.config.job import Job
from osr_bench.config.overrides import normalize_overrides
from osr_bench.pipeline.backbone_stage import BackboneStage
from osr_bench.pipeline.dataset import load_dataset, load_protocol
from osr_bench.pipeline.embeddings import EmbeddingCache
from osr_bench.pipeline.stage import Runtime
from osr_bench.posthoc.ood_detectors import SUPPORTED_DETECTORS
from osr_bench.protocols import catalog
from osr_bench.protocols.protocol import SPLITS
from osr_bench.training import loops  # noqa: F401
from osr_bench.utils.processes import get_core_count

ON_GPU = DEVICE.type == "cuda"
RESNET, MINILM = "resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_COUNT = 20_000 if ON_GPU else 1500
# For the scorers, whose peer runs the network some 40 times.
IMAGE_SIZE, KNOWN_COUNT = (224, 30) if ON_GPU else (64, 10)
TIMM = [
    "protocol=2",
    "data.allow_missing=true",
    "model=timm",
    f"model.architecture={RESNET}",
    "model.weights=pretrained",
]


class ImageList(Dataset):
    def __init__(self, files: list[Path], labels: Any, transform: Any) -> None:
        self.files, self.labels, self.transform = files, labels, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.files[index]).convert("RGB")), self.labels[index]


def _create_job(overrides: list[str]) -> Job:
    logging.disable(logging.WARNING)
    return create_job(compose_config(normalize_overrides(overrides)))


def _create_loader(job: Job, model: nn.Module, split: str, persistent: bool = False) -> DataLoader:
    protocol, size = load_protocol(job.config.protocol), job.config.data.image_size
    inputs, labels = protocol.splits[split].inputs, protocol.get_labels(split)
    rows = np.flatnonzero((labels >= 0) | (split != "train"))
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model) | {"input_size": size}
    )
    dataset = ImageList([inputs.root / inputs.paths[row] for row in rows], labels[rows], transform)
    options = {"num_workers": get_core_count(), "persistent_workers": persistent, "pin_memory": ON_GPU}
    return DataLoader(dataset, 64, multiprocessing_context="fork", **options)


def _extract_with_store(overrides: list[str], splits: tuple[str, ...]) -> tuple[float, np.ndarray]:
    """From an empty store, so the time includes checksums and writing the weights and the embeddings."""
    if "model=transformers" in overrides:
        import sentence_transformers  # noqa: F401  (The peer's imports, which include the model's.)
    with TemporaryDirectory() as store:
        config = _create_job([*overrides, f"cache_dir={store}"]).config
        dataset = load_dataset(config)

        def extract_embeddings() -> np.ndarray:
            backbone, runtime = BackboneStage(config, dataset), Runtime(dataset.store)
            backbone.get_or_build_entry(runtime)
            return np.concatenate(
                [EmbeddingCache(backbone, runtime).load_embeddings(split) for split in splits]
            )

        return measure_time(extract_embeddings)


def _extract_with_timm(overrides: list[str]) -> tuple[float, np.ndarray]:
    job = _create_job(overrides)

    @torch.inference_mode()
    def extract_embeddings() -> np.ndarray:
        model = timm.create_model(RESNET, pretrained=True, num_classes=0).to(DEVICE).eval()
        batches = _create_loader(job, model, "test")
        return torch.cat([model(images.to(DEVICE, non_blocking=True)) for images, _ in batches]).cpu().numpy()

    return measure_time(extract_embeddings)


def _encode_sentences(overrides: list[str]) -> tuple[float, np.ndarray]:
    from sentence_transformers import SentenceTransformer

    protocol = load_protocol(_create_job(overrides).config.protocol)
    texts = [text for split in SPLITS for text in protocol.splits[split].inputs.originals]
    return measure_time(lambda: SentenceTransformer(MINILM).encode(texts, batch_size=64))


def _create_extraction_row(work: str, ours: tuple[float, np.ndarray], peer: tuple[float, np.ndarray]) -> Row:
    errors = np.linalg.norm(ours[1] - peer[1], axis=1) / np.linalg.norm(peer[1], axis=1)
    agreement = require_agreement(work, float(errors.max()), 0.1)  # Mixed precision gives a few percent.
    return create_speedup_row(
        work.format(len(errors)),
        ours[0],
        peer[0],
        1.5,
        notes=f"{len(errors) / ours[0]:,.0f} per second; {agreement}",
    )


def benchmark_image_extraction(options: Namespace) -> Iterator[Row]:
    wnids = [entry.id for entry in catalog.read_classes("2") if entry.label >= 0]
    with TemporaryDirectory() as root:
        for index, file in enumerate(sample_files(options.images, IMAGE_COUNT + 5 * len(wnids))):
            directory = Path(root, "val" if index < IMAGE_COUNT else "train", wnids[index % len(wnids)])
            directory.mkdir(parents=True, exist_ok=True)
            # Bytes after a JPEG's end make each file distinct. Equal files would be embedded once.
            (directory / f"{directory.name}_{index}.JPEG").write_bytes(file.read_bytes() + b"%d" % index)
        overrides = [*TIMM, f"data.root={root}"]
        ours = run_in_subprocess(_extract_with_store, overrides, ("test",))
        peer = run_in_subprocess(_extract_with_timm, overrides)
    yield _create_extraction_row("ResNet-18 on {:,} JPEGs, against a timm loop", ours, peer)


def benchmark_text_extraction(options: Namespace) -> Iterator[Row]:
    overrides = [
        "protocol=clinc150",
        f"data.root={options.clinc}",
        "model=transformers",
        f"model.architecture={MINILM}",
    ]
    ours, peer = (
        run_in_subprocess(_extract_with_store, overrides, SPLITS),
        run_in_subprocess(_encode_sentences, overrides),
    )
    yield _create_extraction_row("MiniLM on {:,} texts, against `SentenceTransformer.encode`", ours, peer)


def _score_with_sweep(overrides: list[str]) -> tuple[float, dict[str, np.ndarray]]:
    import pytorch_ood.detector  # noqa: F401

    logging.disable(logging.WARNING)
    with TemporaryDirectory() as root:
        sweep = [
            *overrides,
            "approach=ood",
            f"ood.detector={','.join(SUPPORTED_DETECTORS)}",
            f"cache_dir={root}/store",
            "logger=csv",
        ]
        seconds, _ = measure_time(lambda: osr_bench.run_jobs(sweep, output_directory=f"{root}/sweep"))
        files = {name: f"{root}/sweep/{index}/scores.npz" for index, name in enumerate(SUPPORTED_DETECTORS)}
        return seconds, {name: np.load(file)["test_score"] for name, file in files.items()}


def _score_with_library(overrides: list[str]) -> tuple[float, dict[str, np.ndarray]]:
    import pytorch_ood.detector

    job, wnids = _create_job(overrides), timm.data.ImageNetInfo().label_names()
    outputs = [
        wnids.index(entry.id) for entry in load_protocol(job.config.protocol).classes if entry.label >= 0
    ]

    def run_detectors() -> dict[str, np.ndarray]:
        encoder = timm.create_model(RESNET, pretrained=True).eval()
        head = nn.Linear(encoder.num_features, len(outputs))
        head.load_state_dict({name: tensor[outputs] for name, tensor in encoder.fc.state_dict().items()})
        encoder.reset_classifier(0)
        model = nn.Sequential(encoder, head).requires_grad_(False).to(DEVICE)
        loaders, scores = (
            {split: _create_loader(job, encoder, split, persistent=True) for split in SPLITS},
            {},
        )
        for name, requirements in SUPPORTED_DETECTORS.items():
            parts = {
                "model": model,
                "encoder": encoder,
                "head": head,
                "w": head.weight,
                "b": head.bias,
                "d": 256,
            }
            if requirements.reads == "feature_maps":
                parts["backbone"] = nn.Sequential(encoder, nn.Unflatten(1, (-1, 1, 1)))
                parts["head"] = nn.Sequential(nn.Flatten(), head)
            detector_class = getattr(pytorch_ood.detector, name)
            accepted = inspect.signature(detector_class).parameters
            detector = detector_class(
                **{k: v for k, v in parts.items() if k in accepted}, **requirements.defaults
            ).to(DEVICE)
            if detector.requires_fit:
                detector.fit(loaders["train"])
            with torch.no_grad():
                for split in ("val", "test"):
                    batches = [
                        detector.predict(images.to(DEVICE, non_blocking=True)) for images, _ in loaders[split]
                    ]
                    scores[name] = -torch.cat(batches).cpu().numpy()
        return scores

    return measure_time(run_detectors)


def benchmark_detectors(options: Namespace) -> Iterator[Row]:
    classes = catalog.read_classes("2")
    wnids = [entry.id for entry in classes if 0 <= entry.label < KNOWN_COUNT]
    wnids += [entry.id for entry in classes if entry.label == -1][: KNOWN_COUNT // 3]
    with TemporaryDirectory() as root:
        for split in ("train", "val"):
            Path(root, split).mkdir()
            for wnid in wnids:
                Path(root, split, wnid).symlink_to((options.imagenet / split / wnid).absolute())
        overrides = [*TIMM, f"data.root={root}", f"data.image_size={IMAGE_SIZE}"]
        (ours, our_scores), (peer, peer_scores) = (
            run_in_subprocess(work, overrides) for work in (_score_with_sweep, _score_with_library)
        )
    correlations = {name: spearmanr(our_scores[name], peer_scores[name]).statistic for name in our_scores}
    others = [name for name, value in correlations.items() if not value > 0.99]
    notes = f"{IMAGE_SIZE} px; rank correlation above 0.99" + f", except {', '.join(others)}" * bool(others)
    yield create_speedup_row(
        f"{len(our_scores)} detectors on one model, against pytorch-ood", ours, peer, 5, notes=notes
    )
