"""The greedy set cover that reduces an EVM."""

import torch
from torch import Tensor


def find_greedy_cover(covers: Tensor) -> Tensor:
    """Select rows that cover every column. Ties select the first row.

    Args:
        covers: Shape (N, N), boolean. Whether row i covers column j. The diagonal counts as True.

    Returns:
        Shape (N,). A mask of the selected rows.
    """
    covers = covers.clone().fill_diagonal_(True)
    uncovered = torch.ones(len(covers), dtype=torch.bool, device=covers.device)
    selected = ~uncovered
    gains = covers.sum(dim=1, dtype=torch.int32)
    while gains.max() > 1:
        best = gains.argmax()
        selected[best] = True
        newly_covered = covers[best] & uncovered
        uncovered &= ~newly_covered
        gains -= covers[:, newly_covered].sum(dim=1, dtype=torch.int32)
    # No row covers two remaining columns, so each of those is covered by its own row.
    return selected | uncovered
