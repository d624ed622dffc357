import torch

from tests.triton.harness import Case
from tests.triton.masks import code_maps
from torchseg_metrics._kernels import nearest_objects


def targets(shape):
    """With void, an image without an object, and specks that are equally near to many pixels."""
    target = code_maps(shape, 2)[1]
    target[0] = torch.rand(shape[1:]) < 0.02
    return (target,)


CASES = [Case("specks", nearest_objects, targets, ((3, 13, 37), (1, 3, 150), (1, 9, 1), (1, 1, 1)), ((3, 352, 353),))]
