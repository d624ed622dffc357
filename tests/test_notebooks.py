"""Each notebook runs from top to bottom. One more cell then checks what its prose says, and what the docs quote."""

import inspect
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from tests.real_masks import data_path

ROOT = Path(__file__).parents[1]
NOTEBOOKS = ROOT / "notebooks"


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a notebook, then ``claims`` on the notebook's variables that it names. Returns the outputs' data."""

    def run_notebook(notebook, claims, *, figures):
        monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        monkeypatch.delenv("MPLBACKEND", raising=False)
        notebook = read(notebook) if isinstance(notebook, str) else notebook
        check = (
            f"import sys\nassert sys.prefix == {sys.prefix!r}\n"
            f"{textwrap.dedent(inspect.getsource(claims))}\n"
            f"{claims.__name__}({', '.join(inspect.signature(claims).parameters)})"
        )
        notebook.cells.append(nbformat.v4.new_code_cell(check))
        client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}})
        # With no folders to search, the only kernel is the Python that runs this test.
        client.create_kernel_manager().kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
        client.execute()
        outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
        assert sum("image/png" in output for output in outputs) == figures
        return outputs

    return run_notebook


def table_rows(markdown):
    rows = (line.strip("|").split("|") for line in markdown.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in row] for row in rows]


@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb")))
def test_notebook_has_a_test_and_no_outputs(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert not [cell for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")]
    assert f"test_{name}" in globals()


def test_a_fresh_notebook_shows_a_picture(run):
    def claims(sys):
        assert "matplotlib_inline.backend_inline" not in sys.modules

    cell = "import torch\nfrom torchseg_metrics import plots\nplots.class_bars(torch.tensor([0.2, 0.7]))"
    run(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)]), claims, figures=1)


def test_1_quick_start(run):
    def claims(trainer, suite):
        from torchseg_metrics.core.catalogue import DEFAULT_KEYS

        logged = {key.removeprefix("val/"): value.item() for key, value in trainer.callback_metrics.items()}
        assert logged.keys() >= set(DEFAULT_KEYS)
        assert logged["iou"] > 0.6, "the model should have learnt something"
        assert all(abs(value / logged[key] - 1) < 0.02 for key, value in suite.compute().items())

    run("1_quick_start", claims, figures=3)


def test_2_block_error(run, monkeypatch):
    def claims(
        preds, cleaned, hands, iou, block_error, amount, pixel_error, by_all_blocks, eq_22, rocs, curves, forgiven
    ):
        before, after = ((masks != hands).sum(dim=(1, 2)) for masks in (preds, cleaned))
        assert before.tolist() == [540, 540, 165, 165]
        assert iou(preds, hands)[::2].equal(iou(preds, hands)[1::2])
        assert (block_error(preds, hands)[::2] > 10 * block_error(preds, hands)[1::2]).all()
        assert (after[::2] > 0.9 * before[::2]).all() and (after[1::2] < before[1::2] / 2).all()
        assert block_error(cleaned, hands)[1] > block_error(preds, hands)[1]

        for k in amount.unique():
            assert (by_all_blocks[amount == k].diff() <= 0).all() and (eq_22[amount == k].diff() <= 0).all()
        assert (by_all_blocks == pixel_error).sum() == 8 and (by_all_blocks <= pixel_error).all()
        assert (eq_22 > pixel_error).any()

        assert all(one.equal(other) for one, other in zip(*rocs.values(), strict=True))
        assert curves["patchy"].min() > 10 * curves["speckled"].min()
        assert curves["patchy"][-1] <= curves["speckled"][-1]

        assert [(round(a, 2), round(b, 4)) for a, b in forgiven.values()] == [(0.6, 0.0287), (0.3, 0.0239)]

    monkeypatch.setenv("OBJECTS", str(data_path("davis_osvos").resolve()))
    monkeypatch.setenv("STREETS", str(data_path("cityscapes_pspnet").resolve()))
    outputs = run("2_block_error", claims, figures=5)
    tables = [output["text/markdown"] for output in outputs if "text/markdown" in output]
    assert len(tables) == 3
    assert all(table in (ROOT / "docs" / "evidence.md").read_text(encoding="utf-8") for table in tables)


def test_3_hosur(run, monkeypatch):
    def claims(people, pairs, same_image, shares):
        assert (len(people), sum(map(len, people)), len(pairs)) == (40, 220, 280)
        assert len(same_image["HOSUR"].correct) == 1014
        assert not shares["GCE"][[1, 6]].any() and not shares["LCE"][[1, 6]].any()

    monkeypatch.setenv("BSDS500", str(data_path("BSDS500").resolve()))
    monkeypatch.setenv("BSDS500_IMAGES", "40")
    outputs = run("3_hosur", claims, figures=3)

    pairs, kinds, same_image = (
        table_rows(output["text/markdown"])[2:] for output in outputs if "text/markdown" in output
    )
    documented = table_rows((ROOT / "docs" / "evidence.md").read_text(encoding="utf-8"))
    assert len(pairs) == 9
    for row, (_, separation), by_kind in zip(pairs, same_image, kinds, strict=True):
        assert [*row, separation] in [line[:4] for line in documented]
        assert by_kind in documented


def test_3_hosur_says_where_to_get_its_data(tmp_path, monkeypatch):
    monkeypatch.setenv("BSDS500", str(tmp_path))
    first_cell = next(cell.source for cell in read("3_hosur").cells if cell.cell_type == "code")
    with pytest.raises(FileNotFoundError, match=r"github\.com/BIDS/BSDS500.*environment variable BSDS500"):
        exec(first_cell.replace("%matplotlib inline", ""), {})


def test_4_choosing_a_measure(run, tmp_path):
    def claims(masks, target, scores, penalties):
        noise, patch, blob, finger, shift, split, merge = range(7)
        cost = dict(zip(scores, penalties, strict=True))
        assert [int(((mask > 0) != (target > 0)).sum()) for mask in masks.values()] == [840] * 5 + [0] * 3
        assert len(scores) == 21 + 3

        assert len(cost["pixel_accuracy"][:split].unique()) == 1
        for key in ("iou", "dice", "variation_of_information", "probabilistic_rand_index", "segmentation_covering"):
            assert cost[key][noise] == cost[key][blob]
        assert {key.split(",")[0] for key in cost if cost[key][noise] < cost[key][blob]} == {"block_error"}
        block = cost["block_error"]
        assert block[blob] > 20 * block[noise] and block.argmax() == finger
        distances = "hausdorff_distance", "hd95", "average_surface_distance", "boundary_displacement_error"
        for key in ("hosur", "boundary_f1", "contour_f1", *distances):
            assert cost[key][noise] > cost[key][blob]

        assert cost["boundary_f1"][shift] == 0 and round(scores["surface_dice"][shift].item(), 2) == 0.73
        assert cost["boundary_iou"].argmax() == shift
        for key in ("segmentation_covering", "object_consistency_error"):
            assert cost[key][[split, merge]].min() > cost[key][:split].max()
        for key in ("global_consistency_error", "local_consistency_error"):
            assert not scores[key][[split, merge]].any()
        for key in ("hosur", "boundary_displacement_error", "contour_f1"):
            assert 0 < cost[key][merge] < cost[key][:merge].min() / 5

        low_exponent, big_blocks = cost["block_error, exponent 1/2"], cost["block_error, double-size blocks"]
        assert low_exponent[patch] > low_exponent[blob] and block[patch] < block[blob]
        assert big_blocks[finger] < min(block[finger] / 4, big_blocks[shift])

    run("4_choosing_a_measure", claims, figures=1)
    assert (tmp_path / "choosing.png").is_file()
