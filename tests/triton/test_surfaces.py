"""What the shared cases cannot show: rounding, memory, and inputs too large for plain torch."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

pytest.importorskip("triton")

from tests.triton import cases_surfaces as cases
from tests.triton.harness import assert_equal, moved
from tests.triton.simulator import record_launches
from torchseg_metrics import _kernels
from torchseg_metrics._kernels.cuda import box_tree, distances, points
from torchseg_metrics._kernels.plain.labels import code_dtype


@pytest.mark.parametrize("name", ["nearest_distances-void", "nearest_distances-volume"])
def test_distances_round_every_step_as_ieee_does(name):
    case = next(case for case in cases.CASES if case.name == name)
    ptx = record_launches(case, case.shapes[0])[-1].compiled.asm["ptx"]
    # Only an addition with no rounding mode may be fused later, by the assembler.
    assert "sqrt.rn.f64" in ptx and "add.rn.f64" in ptx
    assert "fma.rn.f64" not in ptx and "add.f64" not in ptx


class Allocations(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if operator._schema.returns[0].alias_info is None:
            self.bytes += result.nbytes
        return result


@pytest.mark.parametrize(
    ("shape", "classes"),
    [
        ((8, 1024, 2048), 19),
        ((16, 512, 512), 847),
        ((4, 1, 1_000_000), 847),
        ((1, 512, 512, 300), 100),
        ((2, 512, 512, 17), 847),
    ],
)
def test_memory_follows_the_pixels_and_not_the_classes(shape, classes, monkeypatch):
    for module in (points, box_tree):
        monkeypatch.setattr(module, "launch", lambda *arguments, **options: None)
    codes = torch.empty(shape, dtype=code_dtype(classes), device="meta")
    flags = codes.new_empty(2, *shape, dtype=torch.uint8)
    spacing = codes.new_empty(len(codes), codes.ndim - 1, dtype=torch.float64)
    budget = 4 * 2 * 8 * codes.numel() - 2 * codes.nbytes - flags.nbytes

    with Allocations() as allocated:
        actual = distances.nearest_distances(codes, codes, flags, spacing, classes, 0)
    assert actual[0].nbytes < allocated.bytes < budget
    declared = _kernels.nearest_distances(codes, codes, flags, spacing, classes, 0)
    assert [(part.shape, part.dtype) for part in actual] == [(part.shape, part.dtype) for part in declared]

    if codes.ndim == 3:
        extents, radii = spacing.long(), spacing.new_empty(len(codes))
        with Allocations() as allocated:
            distances.edge_matches(codes, codes, extents, radii, classes, 0)
        assert 0 < allocated.bytes < budget


def on_card_repeatedly(primitive, *arguments):
    arguments = moved(arguments, "cuda")
    return (moved(primitive(*arguments), "cpu") for _ in range(4))


@pytest.mark.cuda
@pytest.mark.parametrize("masks", [cases.shifted, cases.noisy, cases.far_apart, cases.checkered])
@pytest.mark.parametrize(
    ("shape", "classes"),
    [((2, 1023, 2047), 19), ((2, 512, 512), 847), ((1, 256, 256, 17), 14), ((1, 96, 97, 98), 2)],
)
def test_card_matches_the_cpu_on_large_inputs(shape, classes, masks):
    torch.manual_seed(0)
    preds, target = cases.codes(shape, masks, classes, void=masks is cases.shifted)
    flags = _kernels.edge_flags(preds, target, classes + 1)
    spacing = 0.3 + 3 * torch.rand(len(preds), preds.ndim - 1, dtype=torch.float64)

    arguments = preds, target, flags, spacing, classes, 0
    values, offsets = _kernels.nearest_distances(*arguments)
    first, *others = on_card_repeatedly(_kernels.nearest_distances, *arguments)
    cases.assert_same_segments(first, (values, offsets))
    for other, _ in others:  # the same order too, or sums would vary
        assert_equal(other[: offsets[-1]], first[0][: offsets[-1]])

    calls = [
        (_kernels.edge_flags, preds, target, classes + 1),
        (_kernels.band_labels, target, torch.full((len(target),), 5), classes),
        (_kernels.order_statistics, values, offsets, (offsets.diff() - 1) * 95 // 100),
    ]
    if preds.ndim == 3:
        extents = _kernels.image_extents(target, classes + 1)
        calls.append((_kernels.edge_matches, preds, target, extents, 6 * spacing[:, 0], classes, 0))
    for primitive, *arguments in calls:
        expected = primitive(*arguments)
        for actual in on_card_repeatedly(primitive, *arguments):
            assert_equal(actual, expected)
