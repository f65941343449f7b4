"""Samples that occur in more than one split, found in time linear in the data."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from osr_bench.protocols.protocol import Features, ImageArray, ImageFiles, Inputs, Texts

Hashes = NDArray[np.uint64]

THUMBNAIL_SIZE = 16
# Two thumbnails are one image if their RMS difference is below both: in gray levels, and over the contrast.
MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE = 6, 0.1
TABLE_COUNT, TABLE_BITS, NEIGHBOR_COUNT = 12, 32, 4
BLOCK_ROWS = 4096


class SampleIndex(NamedTuple):
    split: str
    row: int


class Duplicate(NamedTuple):
    sample: SampleIndex
    original: SampleIndex  # In an earlier split.


def hash_samples(inputs: ImageArray | Texts | Features) -> Hashes:
    """Return a hash of each sample's content. That of an image file is its checksum."""
    rows: Iterable
    match inputs:
        case ImageArray(pixels):
            rows = np.ascontiguousarray(pixels)
        case Texts(tokens, _, texts) if texts:
            return hash_texts(texts)
        case Texts(tokens):
            rows = (np.trim_zeros(row, "b").tobytes() for row in tokens)
        case Features(features):
            rows = (row.astype(np.float32) + np.float32(0) for row in features)  # The sum turns -0 into 0.
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64)


def hash_texts(texts: Iterable[str]) -> Hashes:
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64)


def find_duplicates(
    hashes: Mapping[str, Hashes], thumbnails: NDArray[np.uint8] | None = None
) -> list[Duplicate]:
    """Return each sample that repeats one of an earlier split.

    Args:
        hashes: Of each split's samples, with the splits in order.
        thumbnails: Shape (N, D), for all splits' samples. Re-encoded copies are found by these.
    """
    names, sizes = list(hashes), [len(values) for values in hashes.values()]
    splits, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
    _, first, inverse = np.unique(np.concatenate([*hashes.values()]), return_index=True, return_inverse=True)
    originals = first[inverse]
    if thumbnails is not None:
        for earlier, later in _find_similar_pairs(thumbnails):
            np.minimum.at(originals, later, earlier)

    def locate_sample(index: int) -> SampleIndex:
        return SampleIndex(names[splits[index]], int(index - starts[splits[index]]))

    repeated = np.flatnonzero(splits[originals] < splits).tolist()
    return [Duplicate(locate_sample(index), locate_sample(originals[index])) for index in repeated]


def describe_sample(inputs: Inputs, index: SampleIndex) -> str:
    match inputs:
        case ImageFiles(_, paths):
            return f"{paths[index.row]} ({index.split})"
        case Texts(_, _, texts) if texts:
            return f"{texts[index.row][:60]!r} ({index.split})"
    return f"row {index.row} of {index.split}"


def _find_similar_pairs(thumbnails: NDArray[np.uint8]) -> Iterable[NDArray[np.int64]]:
    """Sort by random hyperplanes' signs several times, and compare each image with its next few only."""
    shape = thumbnails.shape[1], TABLE_COUNT * TABLE_BITS
    planes = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    codes, contrast = np.empty((len(thumbnails), TABLE_COUNT), ">u4"), np.empty(len(thumbnails), np.float32)
    sketches = np.empty((len(thumbnails), TABLE_BITS), np.float32)
    for start in range(0, len(thumbnails), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        pixels = thumbnails[rows].reshape(-1, thumbnails.shape[1] // 3, 3).astype(np.float32)
        centered = (pixels - pixels.mean(axis=1, keepdims=True)).reshape(len(pixels), -1)
        projections = centered @ planes
        codes[rows], contrast[rows] = np.packbits(projections > 0, axis=1).view(">u4"), centered.std(axis=1)
        sketches[rows] = projections[:, :TABLE_BITS] / np.sqrt(thumbnails.shape[1])
    limits = np.minimum(MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE * contrast)
    for order in codes.argsort(axis=0, kind="stable").T:
        for offset in range(1, NEIGHBOR_COUNT + 1):
            pairs = np.sort([order[:-offset], order[offset:]], axis=0)
            # The sketches estimate the difference cheaply, and the thumbnails confirm it.
            for vectors, slack in ((sketches, 2), (thumbnails, 1)):
                pairs = pairs[:, _compute_differences(vectors, pairs) < slack * limits[pairs[0]]]
            yield pairs


def _compute_differences(vectors: np.ndarray, pairs: NDArray[np.int64]) -> NDArray[np.float32]:
    blocks = np.array_split(pairs, 1 + pairs.shape[1] // BLOCK_ROWS, axis=1)
    differences = (vectors[left].astype(np.float32) - vectors[right] for left, right in blocks)
    return np.sqrt(np.concatenate([np.square(block).mean(axis=1) for block in differences]))
