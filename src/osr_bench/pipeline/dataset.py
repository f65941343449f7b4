"""A loaded protocol, with the fingerprints of its content and access to its samples."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from osr_bench.config.registry import resolve_component
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.sections import ProtocolConfig
from osr_bench.data.decoding import Crop
from osr_bench.data.sources import ResizedImages, Source
from osr_bench.errors import InputError, format_list
from osr_bench.pipeline.duplicates import (
    THUMBNAIL_SIZE,
    Duplicate,
    Hashes,
    describe_sample,
    find_duplicates,
    hash_samples,
    hash_texts,
)
from osr_bench.pipeline.images import ImageIndex
from osr_bench.pipeline.shards import find_bit_depth
from osr_bench.protocols.protocol import SPLITS, Features, ImageArray, ImageFiles, Protocol, Texts
from osr_bench.storage.store import Store
from osr_bench.utils.distributed import DistributedContext
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.scope import call_at_command_end

if TYPE_CHECKING:
    from osr_bench.data.datamodule import OpenSetData
    from osr_bench.data.preprocessing import ImagePreprocessor

MAX_RESIZED_BYTES = 2**30  # For each split of an image array.


def create_image_preprocessor(
    config: PipelineConfig, photos: bool, bit_depth: int | None
) -> "ImagePreprocessor":
    """Random crops are taken on the device, so they need the whole resized image."""
    # Imported here, so that an error in the data is reported before torch is imported.
    from osr_bench.data.augmentation import Augmentation
    from osr_bench.data.color_jitter import ColorJitter
    from osr_bench.data.preprocessing import ImagePreprocessor
    from osr_bench.data.randaugment import RandAugment

    data = config.data
    resize = round(data.image_size / data.crop_fraction)
    size = resize if data.min_area < 1 and not config.has_fixed_embeddings else data.image_size
    crop = Crop(resize, size, data.keep_aspect, photos, bit_depth, data.interpolation)
    randaugment = RandAugment(**data.randaugment.model_dump(exclude_none=True))
    color_jitter = ColorJitter(**data.color_jitter.model_dump())
    augmentation = Augmentation(
        data.flip, data.rotation, data.min_area, data.padding, randaugment, color_jitter
    )
    return ImagePreprocessor(crop, data.image_size, augmentation)


class Dataset:
    """A protocol, with the fingerprints and the encoded samples that the store holds for it."""

    def __init__(self, protocol: Protocol, store: Store) -> None:
        self.protocol, self.store = protocol, store
        self.labels = {split: protocol.get_labels(split) for split in protocol.splits}
        self.counts = {split: protocol.count_samples(split) for split in protocol.splits}
        self._sources: dict[tuple[Crop, bool | None, bool], Mapping[str, Source]] = {}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """For each split, a hash of its samples' content and labels, which names and paths do not affect."""
        fingerprints = {}
        for name, split in self.protocol.splits.items():
            match split.inputs:
                case ImageFiles():
                    content: list[np.ndarray] = [self._index.get_checksums(name)]
                case ImageArray(pixels):
                    content = [pixels]
                case Texts(tokens, vocabulary):
                    content = [tokens, np.frombuffer(json.dumps(vocabulary).encode(), np.uint8)]
                case Features(features, logits, head):
                    content = [features, *(head.values() if logits is None else [logits])]
            arrays = map(np.ascontiguousarray, [*content, self.labels[name]])
            fingerprints[name] = compute_digest(
                [(a.shape, a.dtype.str, xxhash.xxh3_128_hexdigest(a.data)) for a in arrays]
            )
        return fingerprints

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.fingerprints)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return getattr(self.protocol.splits["train"].inputs, "vocabulary", ())

    @property
    def photos(self) -> bool:
        return getattr(self.protocol.splits["train"].inputs, "photos", False)

    @cached_property
    def bit_depth(self) -> int | None:
        return find_bit_depth(self._index.shards, self.store) if self.photos else None

    @property
    def decoding_key(self) -> list[bool | int]:
        """What decides the decoded pixels, besides the files and the `data` settings."""
        return [self.photos, *([] if self.bit_depth in (None, 16) else [self.bit_depth or 0])]

    def get_sample_key(self, config: PipelineConfig, *splits: str) -> list[Any]:
        """Return what identifies the samples and labels of `splits`, as the model of `config` reads them."""
        key = [*(self.fingerprints[split] for split in splits), *self.decoding_key]
        if config.model.has_own_tokenizer:  # The fingerprints cover only lower-case, known words.
            key += [xxhash.xxh3_128_hexdigest(self.hash_inputs(config, split).data) for split in splits]
        return key

    def hash_inputs(self, config: PipelineConfig, split: str) -> Hashes:
        """Return a hash of each sample's content, as the model of `config` reads it."""
        if config.model.has_own_tokenizer:
            return hash_texts(self.get_original_texts(split))
        inputs = self.protocol.splits[split].inputs
        return (
            hash_samples(Texts(inputs.tokens, ()))
            if isinstance(inputs, Texts)
            else self._sample_hashes[split]
        )

    def get_original_texts(self, split: str) -> Sequence[str]:
        inputs = self.protocol.splits[split].inputs
        if not (isinstance(inputs, Texts) and (texts := inputs.originals or inputs.texts)):
            raise InputError("The protocol has only tokens, and the model's own tokenizer needs its texts.")
        return texts

    @property
    def stored_features(self) -> Features | None:
        """The train split's, if the protocol has features instead of samples."""
        inputs = self.protocol.splits["train"].inputs
        return inputs if isinstance(inputs, Features) else None

    @property
    def has_held_out_negatives(self) -> bool:
        """Whether the train split has no class of the validation negatives."""
        train, val = (self.protocol.splits[split].classes for split in ("train", "val"))
        return not np.intersect1d(train, val[self.labels["val"] < 0]).size

    @cached_property
    def class_fingerprints(self) -> dict[str, str]:
        """For each class id, a hash of its test samples, which class splits of one data set share."""
        hashes, classes = self._sample_hashes["test"], self.protocol.splits["test"].classes
        sums = np.zeros(len(self.protocol.classes), np.uint64)
        np.add.at(sums, classes, hashes)
        return {entry.id: f"{value:016x}" for entry, value in zip(self.protocol.classes, sums, strict=True)}

    def count_duplicates(self) -> dict[str, int]:
        """Return how many val and test samples repeat one of an earlier split."""
        return {split: sum(d.sample.split == split for d in self._duplicates) for split in ("val", "test")}

    def raise_problems(self, allow_duplicates: bool) -> None:
        """Raise `InputError` with every problem of the user's data."""
        problems = list(self.protocol.problems)
        if not (allow_duplicates or self.protocol.published) and self._duplicates:
            pairs = (
                " = ".join(describe_sample(self.protocol.splits[i.split].inputs, i) for i in duplicate[::-1])
                for duplicate in self._duplicates
            )
            problems.append(
                f"{len(self._duplicates):,} sample(s) lie on both sides of a split: {format_list(pairs)}. "
                "That inflates the results. Remove one of each or, if this data repeats by nature, set "
                "data.allow_duplicates=true, and results will state the count."
            )
        if problems := problems + self._thumbnails[1]:
            raise InputError(" ".join(problems))

    @cached_property
    def _sample_hashes(self) -> dict[str, Hashes]:
        inputs = {name: self.protocol.splits[name].inputs for name in SPLITS}
        return {
            name: self._index.get_checksums(name)
            if isinstance(samples, ImageFiles)
            else hash_samples(samples)
            for name, samples in inputs.items()
        }

    @cached_property
    def _thumbnails(self) -> tuple[np.ndarray | None, list[str]]:
        """The thumbnails of a user's photos, or the error that names the unreadable ones."""
        try:
            return self._index.read_thumbnails(THUMBNAIL_SIZE, self.store) if self.photos else None, []
        except InputError as unreadable:
            return None, [str(unreadable)]

    @cached_property
    def _duplicates(self) -> list[Duplicate]:
        duplicates = find_duplicates(self._sample_hashes, self._thumbnails[0])
        if self.protocol.validates_on_train:  # Its val samples are training samples by definition.
            return [duplicate for duplicate in duplicates if duplicate.sample.split != "val"]
        return duplicates

    def create_datamodule(
        self,
        config: PipelineConfig,
        splits: Sequence[str],
        distributed: DistributedContext,
        encoded: Mapping[str, Source] | None = None,
        rows: np.ndarray | None = None,
        **options: Any,
    ) -> "OpenSetData":
        """Return the DataModule of `splits`, or of their `encoded` forms. Predictions cover `rows`."""
        from osr_bench.data.datamodule import OpenSetData
        from osr_bench.data.loading import Batches
        from osr_bench.data.preprocessing import Preprocessor

        sources = encoded or distributed.run_on_rank_zero(lambda: self.get_sources(config))
        preprocessor = Preprocessor()
        if not (encoded or self.vocabulary):
            preprocessor = create_image_preprocessor(config, self.photos, self.bit_depth)
        return OpenSetData(
            {split: Batches(sources[split], self.labels[split], rows) for split in splits},
            **{"batch_size": config.data.batch_size, "preprocessor": preprocessor, **options},
            seed=config.seed,
            workers=config.data.workers,
        )

    def check_images(self) -> None:
        """Raise `InputError` that names every unreadable image file."""
        self._index.check_images(self.photos, self.store)

    def get_sources(self, config: PipelineConfig) -> Mapping[str, Source]:
        """Return each split's encoded samples."""
        crop = create_image_preprocessor(config, self.photos, self.bit_depth).crop
        key = crop, config.data.cache, config.has_fixed_embeddings
        if key not in self._sources:
            self._sources = {key: self._create_sources(*key)}
        return self._sources[key]

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self.protocol, self.store)

    def _create_sources(self, crop: Crop, cache: bool | None, is_read_once: bool) -> Mapping[str, Source]:
        sources: dict[str, Source] = {}
        for name, split in self.protocol.splits.items():
            match split.inputs:
                case ImageFiles() if is_read_once and not cache:
                    return self._index.create_streamed_sources(crop)
                case ImageFiles():
                    return self._index.create_sources(crop, self.store, cache)
                case ImageArray(pixels):
                    resized = ResizedImages(pixels, crop)
                    fits = len(pixels) * math.prod(crop.shape) <= MAX_RESIZED_BYTES
                    sources[name] = resized[np.arange(len(pixels))] if fits and not is_read_once else resized
                case Texts(tokens):
                    sources[name] = tokens
        return sources


def load_protocol(protocol: ProtocolConfig) -> Protocol:
    return resolve_component("loader", protocol.loader).instantiate(protocol.arguments)


def load_dataset(config: PipelineConfig) -> Dataset:
    """The jobs of one command that run in one process list and fingerprint their data once."""
    call_at_command_end(_load_dataset_once.cache_clear)
    return _load_dataset_once(json.dumps(config.protocol.model_dump()), config.cache_dir)


@lru_cache(maxsize=3)
def _load_dataset_once(protocol: str, cache_dir: str) -> Dataset:
    return Dataset(load_protocol(ProtocolConfig.model_validate(json.loads(protocol))), Store(cache_dir))
