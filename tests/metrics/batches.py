"""Small seeded batches, and what the metric tests do with them."""

import torch
from torch.nn.functional import interpolate

OPTIONS = {"num_classes": 4, "ignore_index": 255}


def batch(seed, images=2, size=(26, 35), device="cpu"):
    """Blobs of four classes, a prediction that is partly right, and some void."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randn(2, images, 4, 4, 4, generator=generator)
    preds, target = (interpolate(x, size, mode="bilinear").argmax(1) for x in (coarse[0] + coarse[1] / 2, coarse[0]))
    return preds.to(device), target.masked_fill(torch.rand(target.shape, generator=generator) < 0.03, 255).to(device)


def after(metric, *batches):
    for preds, target in batches:
        metric.update(preds, target)
    return metric.compute()


def same(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-6, atol=0, equal_nan=True, check_device=False)
