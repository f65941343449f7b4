"""Distances to a fixed set of vectors, and exact nearest-neighbor search."""

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import Distance
from osr_bench.posthoc.kernels import compute_dot_products, move_smallest_first
from osr_bench.utils.blocks import get_block_row_count, list_slices

# In few dimensions, float32 cannot resolve neighbor distances, and float64 products are cheap.
MAX_FLOAT64_FEATURE_DIM = 64
TILE_ROWS, TILE_COLUMNS = 1024, 2048
SEARCH_COLUMNS = 8192


def compute_paired_distances(left: Tensor, right: Tensor, distance: Distance) -> Tensor:
    """Compute the distance between corresponding rows. A zero vector has cosine distance 1 to any vector.

    Args:
        left: Shape (N, D).
        right: Shape (N, D) or (D,).
        distance: "cosine" or "euclidean".

    Returns:
        Shape (N,), float64.
    """
    left, right = left.double(), right.double()
    if distance == "euclidean":
        return torch.linalg.vector_norm(left - right, dim=-1)
    lengths = torch.linalg.vector_norm(left, dim=-1) * torch.linalg.vector_norm(right, dim=-1)
    return 1 - torch.linalg.vecdot(left, right) / lengths.clamp(min=1e-300)


class DistanceIndex:
    """Vectors preprocessed so that one matrix product gives the distances to them.

    The vectors are centered, which limits cancellation. Two additional columns add the terms that depend on
    only one operand.

    Args:
        vectors: Shape (V, D).
        distance: "cosine" or "euclidean".
    """

    def __init__(self, vectors: Tensor, distance: Distance) -> None:
        self.vectors, self.distance = vectors, distance
        self.dtype = torch.float64 if vectors.shape[1] <= MAX_FLOAT64_FEATURE_DIM else vectors.dtype
        blocks = list_slices(len(vectors), get_block_row_count(vectors.shape[1], vectors.device))
        self._center = torch.stack([self._normalize_vectors(vectors[rows]).sum(0) for rows in blocks]).sum(0)
        self._center /= len(vectors)
        self._columns = vectors.new_ones(len(vectors), vectors.shape[1] + 2, dtype=self.dtype)
        for rows in blocks:
            centered, self._columns[rows, -1] = self._center_vectors(vectors[rows])
            self._columns[rows, :-2] = centered.neg_()
        if distance == "euclidean":
            self._columns *= 2

    def __len__(self) -> int:
        return len(self.vectors)

    def compute_distances(self, queries: Tensor, columns: slice = slice(None)) -> Tensor:
        """Compute the distances from queries to vectors.

        Args:
            queries: Shape (Q, D).
            columns: Selects M of the vectors.

        Returns:
            Shape (Q, M), in `self.dtype`.
        """
        targets = self._columns[columns]
        out = targets.new_empty(len(queries), len(targets))
        for tile in list_slices(len(queries), TILE_ROWS):
            self._fill_distances(self._build_query_rows(queries[tile]), targets, out[tile])
        return out

    def compute_dense_distances(self, queries: Tensor) -> Tensor:
        """Compute the distances to all vectors without tiles, so that a trace holds for any query count.

        Args:
            queries: Shape (Q, D).

        Returns:
            Shape (Q, V), in `self.dtype`.
        """
        centered, own_term = self._center_vectors(queries)
        rows = torch.cat([centered, own_term[:, None], torch.ones_like(own_term)[:, None]], dim=1)
        distances = (rows.to(self.dtype) @ self._columns.T).clamp(min=0)
        return distances.sqrt() if self.distance == "euclidean" else distances

    def fill_transposed(self, queries: Tensor, out: Tensor) -> None:
        """Write the distances from all vectors to queries.

        Args:
            queries: Shape (Q, D).
            out: Shape (V, Q), in `self.dtype`.
        """
        rows = self._build_query_rows(queries)
        for tile in self._list_tiles(len(self)):
            self._fill_distances(self._columns[tile], rows, out[tile])

    def compute_exact_distances(self, queries: Tensor, index: Tensor) -> Tensor:
        """Compute float64 distances from each query to selected vectors.

        Args:
            queries: Shape (Q, D).
            index: Shape (Q, K). Vector indices.

        Returns:
            Shape (Q, K).
        """
        query_index = torch.arange(len(queries), device=index.device)[:, None]
        pairs, inverse = (query_index * len(self) + index).unique(return_inverse=True)
        parts = [
            compute_paired_distances(
                queries.index_select(0, part // len(self)),
                self.vectors.index_select(0, part % len(self)),
                self.distance,
            )
            for part in pairs.split(get_block_row_count(queries.shape[1], queries.device))
        ]
        return torch.cat(parts)[inverse]

    def find_other_class_distances(self, anchors: slice, labels: Tensor, count: int) -> Tensor:
        """Find each anchor's smallest distances to vectors of other classes.

        Args:
            anchors: Selects A of the vectors.
            labels: Shape (V,). The vectors' classes, which must be sorted.
            count: The number of distances for each anchor.

        Returns:
            Shape (A, count). Ascending rows, padded with inf if there are too few such vectors.
        """
        step = max(SEARCH_COLUMNS, count)
        nearest = self._columns.new_empty(anchors.stop - anchors.start, count)
        buffer = nearest.new_empty(min(TILE_ROWS, len(nearest)), count + min(step, len(self)))
        for tile in list_slices(len(nearest), TILE_ROWS):
            rows, anchor_labels = self._build_query_rows(self.vectors[anchors][tile]), labels[anchors][tile]
            class_start = int(torch.searchsorted(labels, anchor_labels[0]))
            class_stop = int(torch.searchsorted(labels, anchor_labels[-1], right=True))
            buffer[:, :count] = torch.inf
            for columns in list_slices(len(self), step):
                window = buffer[: len(rows), : count + columns.stop - columns.start]
                new_distances = self._fill_distances(rows, self._columns[columns], window[:, count:])
                overlap = slice(max(class_start - columns.start, 0), max(class_stop - columns.start, 0))
                new_distances[:, overlap].masked_fill_(
                    anchor_labels[:, None] == labels[columns][overlap], torch.inf
                )
                move_smallest_first(window, count, ordered=columns.stop == len(self))
            nearest[tile] = buffer[: len(rows), :count]
        return nearest

    def _normalize_vectors(self, vectors: Tensor) -> Tensor:
        copy = vectors.to(torch.float64, copy=True)
        if self.distance == "cosine":
            copy /= torch.linalg.vector_norm(copy, dim=1, keepdim=True).clamp_(min=1e-300)
        return copy

    def _center_vectors(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return u and a(u), where a(u) + a(v) - u.v is the cosine or half the squared Euclidean distance."""
        centered = self._normalize_vectors(vectors).sub_(self._center)
        if self.distance == "cosine":
            return centered, (1 - self._center @ self._center) / 2 - centered @ self._center
        return centered, torch.linalg.vecdot(centered, centered) / 2

    def _build_query_rows(self, queries: Tensor) -> Tensor:
        rows = queries.new_empty(len(queries), queries.shape[1] + 2, dtype=self.dtype)
        rows[:, :-2], rows[:, -2] = self._center_vectors(queries)
        rows[:, -1] = 1
        return rows

    def _list_tiles(self, count: int) -> list[slice]:
        """Return tiles that fit in a CPU's cache, or one tile on a GPU."""
        return list_slices(count, TILE_COLUMNS if self.vectors.device.type == "cpu" else count)

    def _fill_distances(self, rows: Tensor, columns: Tensor, out: Tensor) -> Tensor:
        for tile in self._list_tiles(len(columns)):
            torch.clamp(compute_dot_products(rows, columns[tile]), min=0, out=out[:, tile])
            if self.distance == "euclidean":
                out[:, tile].sqrt_()
        return out
