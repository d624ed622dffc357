from functools import partial

import torch

from tests.triton.harness import Case
from tests.triton.masks import code_maps, misaligned
from torchseg_metrics._kernels import (
    argmax_labels,
    encode_labels,
    image_extents,
    resized_argmax,
    sample_labels,
    threshold_labels,
)
from torchseg_metrics._kernels.plain.labels import label_table

# Whole aligned runs, ragged ones, a volume and one pixel.
SHAPES = ((2, 32, 40), (3, 33, 35), (1, 3, 5, 7), (1, 1, 1))
LARGE = ((4, 512, 1024), (3, 511, 1023), (70_000, 2, 3))


def channels_last(scores):
    return scores.movedim(1, -1).contiguous().movedim(-1, 1)


LAYOUTS = {
    "contiguous": lambda scores: scores,
    "misaligned": misaligned,
    "cropped": lambda scores: torch.nn.functional.pad(scores, (1, 2, 0, 1))[..., :-1, 1:-2],
    "transposed": lambda scores: scores.mT.contiguous().mT,
    "channels_last": channels_last,
}


def with_specials(scores, specials):
    chosen = torch.tensor(specials, dtype=scores.dtype)[torch.randint(len(specials), scores.shape)]
    return scores.where(torch.rand(scores.shape) > 0.05, chosen)


def class_scores(shape, dtype, layout, channels):
    """Few distinct values, so most maxima are tied; float64 has steps that float32 would lose."""
    size = (shape[0], channels, *shape[1:])
    scores = (torch.randint(-3, 3, size) + torch.randint(2, size).double() * 1e-12).to(dtype)
    scores = with_specials(scores, [-0.0, -torch.inf] * channels + [torch.inf, torch.nan])
    scores[..., 1:2] = -torch.inf
    return LAYOUTS[layout](scores), -7


def argmax_case(dtype, layout, channels, shapes=SHAPES[:3], large=LARGE):
    arguments = partial(class_scores, dtype=dtype, layout=layout, channels=channels)
    return Case(f"{dtype}-{layout}-{channels}".removeprefix("torch."), argmax_labels, arguments, shapes, large)


def object_scores(shape, dtype, layout, probabilities):
    scores = with_specials(torch.rand(shape).to(dtype), [0.3, 0.3 + 1e-12, 0, 1, -0.01, 1.5, torch.nan, torch.inf])
    return LAYOUTS[layout](scores), 0.3, probabilities, -7


def threshold_case(dtype, layout, probabilities):
    arguments = partial(object_scores, dtype=dtype, layout=layout, probabilities=probabilities)
    return Case(f"{dtype}-{layout}".removeprefix("torch."), threshold_labels, arguments, SHAPES, LARGE)


def user_labels(shape, dtypes, classes, ignore_index, references=1, layout="contiguous", maps=({}, {})):
    """2^32 + 1 is a class only to a kernel that narrows too early."""
    values = torch.tensor([0, 1, classes - 1] * 4 + [classes, -1, 255, 2**32 + 1, ignore_index or 0])
    sizes = (shape, (shape[0] * references, *shape[1:]))
    labels = (values[torch.randint(len(values), size)].to(dtype) for size, dtype in zip(sizes, dtypes, strict=True))
    void = {} if ignore_index is None else {ignore_index: classes + 1}
    return *map(LAYOUTS[layout], labels), classes, *(label_table(0 if own else classes, own | void) for own in maps)


def coarse_scores(shape, dtype, layout, align_corners=False):
    """With settled and open cells. The sizes keep every weight exact, so that rounding decides nothing."""
    scores = torch.randint(-8, 8, (shape[0], 6, *shape[1:])).to(dtype)
    scores[0, 2, ..., : shape[-1] // 2], scores[:, 4] = 9, -torch.inf
    if not align_corners:
        scores[-1, 1, ..., -1, -1] = torch.nan
    size = [4 * length - 3 * align_corners for length in shape[1:]]
    return LAYOUTS[layout](scores), size, align_corners, -7


def resize_case(label, shapes, *options):
    return Case(
        label, resized_argmax, lambda shape: coarse_scores(shape, *options), shapes, ((2, *[37] * len(shapes[0][1:])),)
    )


def encode_case(label, *dtypes, **options):
    return Case(label, encode_labels, partial(user_labels, dtypes=dtypes, **options), SHAPES, LARGE)


def padded_codes(shape):
    target = code_maps(shape, 5)[1]
    target[0, -1:] = 6  # the last row, or the last slice
    return target, 6


def padded_ids(shape):
    target, void = padded_codes(shape)
    return target.long() << 40, void << 40


def sample_arguments(shape, padded=padded_codes, steps=None):
    target, void = padded(shape)
    target[-1, :, 2:] = void  # narrower than a step
    each = None if steps is None else torch.tensor(steps).repeat(shape[0])[: shape[0]]
    return target.flip(1), target, image_extents(target, void), each, 5, [side // 2 + 1 for side in shape[1:]], void


CASES = [
    *(argmax_case(torch.float32, layout, 5) for layout in LAYOUTS if layout != "cropped"),
    argmax_case(torch.float32, "cropped", 3, shapes=((2, 3, 9), (2, 2, 3, 5), (1, 2, 1101))),
    argmax_case(torch.float32, "channels_last", 2),
    argmax_case(torch.float16, "channels_last", 37, shapes=((2, 9, 11),), large=((2, 255, 257),)),
    argmax_case(torch.bfloat16, "contiguous", 3),
    argmax_case(torch.bfloat16, "channels_last", 19, shapes=((2, 17, 19),)),
    argmax_case(torch.float64, "contiguous", 3),
    threshold_case(torch.float32, "contiguous", True),
    threshold_case(torch.float32, "misaligned", False),
    threshold_case(torch.float16, "cropped", True),
    threshold_case(torch.bfloat16, "channels_last", False),
    threshold_case(torch.float64, "contiguous", True),
    encode_case("int64", torch.int64, torch.int64, classes=19, ignore_index=255),
    encode_case("no-void", torch.int64, torch.int64, classes=254, ignore_index=None, layout="misaligned"),
    encode_case("class-ignored", torch.int64, torch.int64, classes=3, ignore_index=0, layout="transposed"),
    encode_case("references", torch.int16, torch.int8, classes=4, ignore_index=-100, references=3),
    encode_case("bool", torch.bool, torch.uint8, classes=2, ignore_index=255),
    encode_case("wide-codes", torch.int32, torch.uint16, classes=847, ignore_index=65535),
    encode_case("unsigned", torch.uint64, torch.uint32, classes=3, ignore_index=2**32 - 1),
    encode_case(
        "maps",
        torch.int64,
        torch.int64,
        classes=4,
        ignore_index=255,
        maps=({-1: 2, 1: 0, 3: 5}, {1: 3, 4: 0, 2**32 + 1: 1}),
    ),
    encode_case("one-map", torch.int16, torch.uint8, classes=4, ignore_index=None, maps=({}, {0: 5, 1: 3, 255: 0})),
    resize_case("float32", ((2, 5, 11), (1, 1, 2)), torch.float32, "contiguous"),
    resize_case("aligned", ((2, 5, 9),), torch.bfloat16, "channels_last", True),
    resize_case("volume", ((2, 3, 4, 5),), torch.float64, "transposed"),
    Case("codes", image_extents, padded_codes, ((3, 37, 150), (3, 4, 9, 7), (1, 1, 1)), LARGE),
    Case("ids", image_extents, padded_ids, ((3, 37, 150), (2, 4, 9, 7)), LARGE),
    Case("codes", sample_labels, sample_arguments, ((3, 37, 150), (1, 1, 1)), ((4, 1023, 2047),)),
    Case("ids", sample_labels, partial(sample_arguments, padded=padded_ids, steps=(1, 3, 2**33)), ((4, 37, 150),)),
]
