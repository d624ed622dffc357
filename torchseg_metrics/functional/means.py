"""How scores of images become one value, and how sure that value is.

Every measure gives each image (parts, K) numerators and denominators, which add up over images. So a state,
a bootstrap and a paired comparison all share the one reduction here.
"""

import torch
from torch import Tensor

from torchseg_metrics._inputs.checks import number, whole_number

_DRAWS_AT_ONCE = 2**22


def mean_of_ratios(numerators: Tensor, denominators: Tensor) -> Tensor:
    """(..., parts, K) sums to (...): the mean over classes, then over parts, of the ratios that are defined.

    Examples:
        >>> mean_of_ratios(torch.tensor([[3.0, 1.0, 0.0]]), torch.tensor([[4.0, 4.0, 0.0]]))
        tensor(0.5000)
    """
    return (numerators / denominators).nanmean(dim=-1).nanmean(dim=-1)


def resampled_sums(rows: Tensor, *, resamples: int = 1000, seed: int = 0) -> Tensor:
    """Sum n rows drawn with replacement from finite (n, ...) ``rows``: float64 (resamples, ...), on the CPU.

    The draws depend only on n and ``seed``, so two calls on the same images are paired.
    """
    resamples, count = whole_number("resamples", resamples, least=1), len(rows)
    rows = rows.cpu().double()
    if not count:
        return rows.new_zeros(resamples, *rows.shape[1:])
    generator, chunk, sums = torch.Generator().manual_seed(seed), max(1, _DRAWS_AT_ONCE // count), []
    for start in range(0, resamples, chunk):
        draws = torch.randint(count, (min(chunk, resamples - start), count), generator=generator, device="cpu")
        times_drawn = rows.new_zeros(draws.shape).scatter_add(1, draws, rows.new_ones(()).expand(draws.shape))
        sums.append(times_drawn @ rows.reshape(count, -1))
    return torch.cat(sums).view(resamples, *rows.shape[1:])


def percentile_interval(values: Tensor, level: float = 0.95) -> Tensor:
    """The (2, ...) ends of the middle ``level`` of (resamples, ...) values; NaNs are left out.

    Examples:
        >>> percentile_interval(torch.arange(101.0), level=0.9)
        tensor([ 5., 95.])
    """
    tail = (1 - number("level", level, "between 0 and 1, such as 0.95", lambda x: 0 < x < 1)) / 2
    return values.nanquantile(values.new_tensor([tail, 1 - tail]), dim=0)
