"""What an update of the suite asks of a card, counted in the simulator. Nothing here is a time."""

from collections.abc import Iterator

from benchmarks import ours
from benchmarks.measuring import figure, print_table, verdict
from benchmarks.workloads import load
from tests.triton.simulator import FOLDER, operators_of_an_update, simulated
from torchseg_metrics import backend


def _rows() -> Iterator[list[str]]:
    count = operators_of_an_update(ours.update("suite", load("street", "cpu").to("meta")))
    yield ["Launches and other operators on street, averaged over 32", figure(count), "150", verdict(count <= 150)]
    for name, goal in (("street", 300), ("street: noise", 2000)):
        with simulated() as simulator, backend("triton"):
            ours.update("suite", load(name, "cpu"))()
        millions = sum(launch.instructions for launch in simulator.launches) / 1e6
        yield [f"Millions of warp instructions on {name}", figure(millions), figure(goal), verdict(millions <= goal)]


def counts() -> None:
    """For sm_90."""
    if FOLDER.is_dir():
        print_table("The suite on CUDA, in the simulator", ["", "Count", "Goal", "Met"], _rows())
    else:
        print(f"\nThere is no simulator at {FOLDER}.")
