"""The thesis's recipe in plain PyTorch, with Pillow transforms in a DataLoader that uses every core."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.models import get_model

from benchmarks.measure import DEVICE
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from osr_bench.training.trainer import get_native_precision
from osr_bench.utils.processes import get_core_count

# Emulated bfloat16 is slower than float32, so the peer does not use it.
HAS_BFLOAT16 = get_native_precision(DEVICE.type) == "bf16-mixed"


class PillowDataset(Dataset):
    def __init__(
        self, images: Sequence[Path] | np.ndarray, labels: np.ndarray, crop: Crop, augment: bool
    ) -> None:
        self.images, self.labels = images, labels
        steps = [transforms.Resize((crop.resize, crop.resize)), transforms.CenterCrop(crop.size)]
        steps += [transforms.RandomHorizontalFlip(), transforms.RandomRotation(10)] if augment else []
        self.transform = transforms.Compose(
            [*steps, transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Any]:
        source = self.images[row]
        image = Image.open(source) if isinstance(source, Path) else Image.fromarray(source)
        return self.transform(image.convert("RGB")), self.labels[row]


def create_loader(images: Any, labels: np.ndarray, crop: Crop, train: bool) -> DataLoader:
    return DataLoader(
        PillowDataset(images, labels, crop, train),
        batch_size=64,
        shuffle=train,
        num_workers=get_core_count(),
        pin_memory=DEVICE.type == "cuda",
        persistent_workers=True,
        multiprocessing_context="fork",  # Linux's default, which a spawned benchmark process lacks.
    )


class PlainRecipe:
    """A ResNet and Adam in float32. `mixed` adds bfloat16 autocast and channels-last memory."""

    def __init__(self, depth: int, class_count: int, mixed: bool = False) -> None:
        torch.backends.cudnn.benchmark = True
        self.memory_format = torch.channels_last if mixed else torch.contiguous_format
        self.autocast = torch.autocast(DEVICE.type, torch.bfloat16, enabled=mixed and HAS_BFLOAT16)
        model = nn.Sequential(get_model(f"resnet{depth}", num_classes=512), nn.Linear(512, class_count))
        self.model = model.to(DEVICE, memory_format=self.memory_format)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-3, (0.7, 0.999))

    def train_epoch(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.model.train()
        for inputs, labels in batches:
            self.optimizer.zero_grad()
            logits = self._compute_logits(inputs)
            nn.functional.cross_entropy(logits, labels.to(DEVICE, non_blocking=True)).backward()
            self.optimizer.step()

    @torch.no_grad()
    def predict_logits(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        self.model.eval()
        return torch.cat([self._compute_logits(inputs) for inputs, _ in batches]).cpu()

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(DEVICE, non_blocking=True).contiguous(memory_format=self.memory_format)
        with self.autocast:
            return self.model(inputs).float()
