"""The return kernels again, in tensor operations, for data that lives on a GPU.

Each doubles the span that it has summed until it has enough, so it launches O(log T) operations.
Torch is reached through the tensors' own methods: the core does not import it.
"""

from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any


def discounted_sums(terms: Tensor, links: Tensor) -> Tensor:
    """Solve x[i] = terms[i] + links[i] * x[i + 1] along axis 0, with x = 0 past the end."""
    sums, links = terms.clone(), links.clone()
    span = 1
    while span < len(sums):
        sums[:-span] += links[:-span] * sums[span:]
        links[:-span] = links[:-span] * links[span:]
        span *= 2
    return sums


class Windows(NamedTuple):
    """For each row, a run of decisions that starts there."""

    returns: Tensor
    discounts: Tensor
    last: Tensor


def n_step_windows(rewards: Tensor, factors: Tensor, ended: Tensor, n: int) -> Windows:
    """Windows of up to n rows that stop at `ended` and at the end of the data. Shape (T, N)."""
    rows = ended.new_ones(ended.shape).cumsum(0) - 1
    stops = ended | (rows == len(rows) - 1)

    def joined(head: Windows, tail: Windows) -> Windows:
        stopped = stops.gather(0, head.last)
        after = (head.last + 1).clamp(max=len(rows) - 1)
        returns, discounts, last = (part.gather(0, after) for part in tail)
        return Windows(
            head.returns.where(stopped, head.returns + head.discounts * returns),
            head.discounts.where(stopped, head.discounts * discounts),
            head.last.where(stopped, last),
        )

    windows = single = Windows(rewards, factors, rows)
    for bit in f"{n:b}"[1:]:
        windows = joined(windows, windows)
        if bit == "1":
            windows = joined(windows, single)
    return windows
