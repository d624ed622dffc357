"""Pictures of errors, class values and features.

Every function returns a matplotlib ``Figure`` that pyplot does not know of: it needs no display and no
closing. Save it with ``figure.savefig(path)``.
"""

from torchseg_metrics.plots.errors import error_picture, error_rows, region_picture

__all__ = ["error_picture", "error_rows", "region_picture"]
