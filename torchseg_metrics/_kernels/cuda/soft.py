"""The nearest object pixel. The other passes over soft maps are plain torch, which never waits."""

import torch
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program
from torchseg_metrics._kernels.plain.soft import nearest_rows, own_unless_found

_PIXELS = tl.constexpr(128)


@kernel
def _search_row(rows: Pointer, squares: Pointer, places: Pointer, height: tl.int32, width: tl.int32) -> None:
    line, tile = split_program(tl.cdiv(width, _PIXELS))
    rows, y, x = rows + line * width, (line % height).to(tl.int32), tile * _PIXELS + tl.arange(0, _PIXELS)
    best, site = tl.full((_PIXELS,), 2**31 - 1, tl.int32), tl.zeros((_PIXELS,), tl.int32)
    for column in range(width):
        down = tl.load(rows + column) - y
        square = down * down + (x - column) * (x - column)
        best, site = tl.minimum(best, square), tl.where(square < best, column, site)
    tl.store(squares + line * width + x, best, x < width)
    tl.store(places + line * width + x, (line - y + tl.load(rows + site)) * width + site, x < width)


def nearest_objects(target: Tensor) -> tuple[Tensor, Tensor]:
    rows, (images, height, width) = nearest_rows(target).contiguous(), target.shape
    squares, places = torch.empty_like(rows), torch.empty_like(rows)
    launch(_search_row, images * height * ceil_div(width, _PIXELS.value), rows, squares, places, height, width)
    return own_unless_found(target, squares, places)
