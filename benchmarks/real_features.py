"""Write a pretrained ResNet-18's features of Fashion-MNIST, at protocol 2's size, for `--features`.

Usage: python -m benchmarks.real_features IDX_DIRECTORY OUT.npz
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional as F

from benchmarks.features import PROTOCOL_2
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor

KNOWN_CLASSES = 6
PREPROCESSOR = ImagePreprocessor(Crop(28, 28), 28)


@torch.no_grad()
def main(directory: Path, output_file: Path) -> None:
    def read_idx_file(name: str, header_size: int) -> np.ndarray:
        content = gzip.decompress((directory / f"train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8)[header_size:]

    images = read_idx_file("images-idx3", 16).reshape(-1, 28, 28, 1)
    labels = read_idx_file("labels-idx1", 8).astype(np.int64)
    train = np.flatnonzero(labels < KNOWN_CLASSES)[-PROTOCOL_2.train :]
    val = np.setdiff1d(np.arange(len(labels)), train)[: PROTOCOL_2.queries]
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    arrays: dict = {}
    for split, rows in [("train", train), ("val", val)]:
        batches = torch.from_numpy(images[rows]).expand(-1, -1, -1, 3).split(256)
        inputs = map(PREPROCESSOR.transform_batch, batches)
        features = [network(F.interpolate(batch, 64, mode="bilinear")) for batch in inputs]
        arrays[f"{split}_features"] = torch.cat(features).numpy()
        arrays[f"{split}_labels"] = np.where(labels[rows] < KNOWN_CLASSES, labels[rows], -1)
    np.savez(output_file, **arrays)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
