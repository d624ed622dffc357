import pytest
import torch

pytest.importorskip("triton")

from tests.triton.harness import all_cases, moved
from tests.triton.simulator import every_seed, record_launches, simulated
from tests.triton.whole_suite import SUITE_CASES
from torchseg_metrics._kernels import backend

every_case = pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
every_case_and_suite = pytest.mark.parametrize("case", all_cases() + SUITE_CASES, ids=lambda case: case.name)


@every_case_and_suite
@every_seed
def test_compiled_kernels_match_the_cpu_in_the_simulator(case, capability, seed):
    with simulated(capability, seed=seed) as simulator:
        for shape in case.shapes:
            case.compare(shape)
    assert max(launch.shared_bytes for launch in simulator.launches) <= 48 * 1024


@pytest.mark.parametrize("seed", range(2, 6))
@pytest.mark.parametrize(
    "case", [case for case in all_cases() if "components" in case.name], ids=lambda case: case.name
)
def test_components_do_not_depend_on_the_order_of_blocks_and_lanes(case, seed):
    with simulated(seed=seed):
        case.compare(case.shapes[0])


@every_case
def test_other_sizes_compile_nothing_new(case):
    # Triton would single out multiples of 16. Of the large shapes, long batches of tiny images are cheap.
    round_shape = tuple(-(-length // 16) * 16 for length in case.shapes[0])
    long_batches = (shape for shape in case.large_shapes if shape[0] >= 2**16)
    first, *others = (record_launches(case, shape) for shape in (*case.shapes, round_shape, *long_batches))
    compiled = {launch.compiled for launch in first}
    for launches in others:
        assert {launch.compiled for launch in launches} <= compiled
        assert all(length < 2**16 for launch in launches for length in launch.grid[1:])


@pytest.mark.cuda
@every_case_and_suite
def test_card_matches_the_cpu_every_time(case):
    for shape in (*case.shapes, *case.large_shapes):
        case.compare(shape, "cuda", repeats=10)


@pytest.mark.cuda
@every_case
def test_graph_replays_match_plain_torch(case):
    arguments = case.seeded_arguments(case.shapes[0])
    with backend("torch"):
        expected = case.primitive(*arguments)
    arguments = moved(arguments, "cuda")
    case.primitive(*arguments)  # compiles, which a capture may not
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = case.primitive(*arguments)
    for _ in range(3):
        graph.replay()
        case.check(moved(actual, "cpu"), expected)
