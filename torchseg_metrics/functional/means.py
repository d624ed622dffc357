"""Building blocks for your own statistics, over `sample_ratios()` or any other rows."""

from torchseg_metrics.core.statistics import mean_of_ratios, percentile_interval, resampled_sums

__all__ = ["mean_of_ratios", "percentile_interval", "resampled_sums"]
