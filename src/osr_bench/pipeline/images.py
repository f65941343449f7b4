"""Image files: their checksums, and the cache of decoded pixels that all protocols share."""

import logging
import math
import os
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from osr_bench.data.decoding import Crop
from osr_bench.data.sources import CachedImages, Source, StreamedImages
from osr_bench.errors import InputError
from osr_bench.pipeline.shards import Shard, count_undecoded_images, decode_shards, load_shards
from osr_bench.protocols.protocol import SPLITS, ImageFiles, Protocol
from osr_bench.storage.store import Store

log = logging.getLogger(__name__)

SPARE_BYTES = 20e9


class ImageIndex:
    """The shard and the row of each sample of a protocol."""

    def __init__(self, protocol: Protocol, store: Store) -> None:
        self.files: dict[str, ImageFiles] = {}
        members = defaultdict(list)
        for split_name, split in protocol.splits.items():
            assert isinstance(split.inputs, ImageFiles)
            self.files[split_name] = split.inputs
            for sample, (path, class_) in enumerate(
                zip(split.inputs.paths, split.classes.tolist(), strict=True)
            ):
                directory, _, name = path.rpartition("/")
                members[str(split.inputs.root), directory, class_].append((name, split_name, sample))

        groups: list[tuple[Path, list[str]]] = []
        self.locations = {
            name: np.empty((len(files.paths), 2), np.int64) for name, files in self.files.items()
        }
        for (root, directory, _), samples in members.items():
            samples.sort()
            for row, (_, split_name, sample) in enumerate(samples):
                self.locations[split_name][sample] = len(groups), row
            groups.append((Path(root, directory), [name for name, *_ in samples]))
        self.shards = load_shards(groups, store)

    def get_checksums(self, split: str) -> NDArray[np.uint64]:
        return np.concatenate([shard.checksums for shard in self.shards])[self._get_indices(split)]

    def read_thumbnails(self, size: int, store: Store) -> NDArray[np.uint8]:
        """Return a flat RGB thumbnail of each sample, split after split. Unreadable images raise."""
        # Twice the size, because a JPEG that is decoded at an eighth of its own is shifted against a PNG.
        files = decode_shards(self.shards, Crop(2 * size, 2 * size, photos=True), store, kind="checksums")
        blocks = (np.fromfile(file, np.uint8).reshape(-1, size, 2, size, 2, 3) for file in files)
        means = [((block.sum(axis=(2, 4), dtype=np.uint16) + 2) // 4).astype(np.uint8) for block in blocks]
        thumbnails = np.concatenate(means).reshape(-1, 3 * size**2)
        return thumbnails[np.concatenate([self._get_indices(split) for split in SPLITS])]

    def _get_indices(self, split: str) -> NDArray[np.int64]:
        starts = np.cumsum([0, *(len(shard.names) for shard in self.shards)])
        shard, row = self.locations[split].T
        return starts[shard] + row

    def create_sources(self, crop: Crop, store: Store, cache: bool | None) -> dict[str, Source]:
        """Decode every image that has not been decoded before, so that a bad one is found before training."""
        if cache is not False and _can_cache_images(self.shards, crop, store, is_required=bool(cache)):
            files = decode_shards(self.shards, crop, store)
            locations = self.locations.items()
            return {name: CachedImages(files, pairs[:, 0], pairs[:, 1], crop) for name, pairs in locations}
        self.check_images(crop.photos, store)
        return self.create_streamed_sources(crop)

    def check_images(self, photos: bool, store: Store) -> None:
        """Raise `InputError` that names every unreadable image. One pixel shows that a file is readable."""
        decode_shards(self.shards, Crop(1, 1, photos=photos), store)

    def create_streamed_sources(self, crop: Crop) -> dict[str, Source]:
        return {
            name: StreamedImages(
                f.root, np.array(list(map(os.fsencode, f.paths))), self.get_checksums(name), crop
            )
            for name, f in self.files.items()
        }


def _can_cache_images(shards: list[Shard], crop: Crop, store: Store, is_required: bool) -> bool:
    needed = count_undecoded_images(shards, crop, store) * math.prod(crop.shape)
    if not needed:
        return True
    free = shutil.disk_usage(store.root).free
    sizes = f"{needed / 1e9:.2f} GB in {store.root}, where {free / 1e9:.1f} GB are free"
    if is_required and needed > free:
        raise InputError(
            f"data.cache=true needs {sizes}. Free some disk space, or set cache_dir or data.cache=false."
        )
    if is_required or free - needed >= min(needed, SPARE_BYTES):
        log.info(f"Caching the decoded images takes {sizes}.")
        return True
    log.warning(f"Decoding the images again in every epoch, which is slower: a cache would take {sizes}.")
    return False
