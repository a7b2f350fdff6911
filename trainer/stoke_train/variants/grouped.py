"""Sums, maxima and softmaxes over the rows that share an index."""

from torch import Tensor


def sum_by(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add(0, index, values)


def max_by(values: Tensor, index: Tensor, floor: Tensor) -> Tensor:
    return floor.detach().scatter_reduce(0, index, values.detach(), "amax")


def softmax_by(scores: Tensor, row: Tensor, size: int) -> Tensor:
    """Return [S, 1]: a softmax over each query's slots, with a little room for none of them."""
    weight = (scores - max_by(scores, row, scores.new_zeros(size)).index_select(0, row)).exp()
    return (weight / (sum_by(weight, row, size) + 1e-6).index_select(0, row))[:, None]
