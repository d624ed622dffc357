import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from tests.files.writers import BOX, IDS, MOVED, folders
from torchseg_metrics import __version__
from torchseg_metrics.cli import app
from torchseg_metrics.metrics import MEASURES

ROOT = Path(__file__).parents[2]


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=ROOT)


@pytest.fixture
def pair(tmp_path):
    return folders(tmp_path, {"a": MOVED * 255, "b": 0 * BOX}, {"a": BOX, "b": BOX})


@pytest.mark.parametrize("words", [["--help"], ["classes", "--help"]])
def test_help_imports_nothing_heavy(words):
    result = python("-X", "importtime", "-m", "torchseg_metrics", *words)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "torchseg-metrics" in result.stdout
    assert "typer" in imported and not imported & {"torch", "numpy", "PIL", "matplotlib"}


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['nibabel'] = None; from torchseg_metrics.cli import main; main()"
    result = python("-c", code, "binary", "a", "b")
    assert result.returncode == 1
    assert (
        result.stderr == 'Error: Evaluating files needs nibabel. Install with: pip install "torchseg-metrics[files]"\n'
    )


def test_version():
    assert run("--version").stdout == f"torchseg-metrics {__version__}\n"


def test_binary_prints_a_table_and_writes_its_files(pair, tmp_path):
    result = run("binary", *pair, "--metrics", "iou, hd95", "--json", tmp_path / "r.json", "--csv", tmp_path / "r.csv")
    assert result.exit_code == 0
    assert re.search(r"iou +higher +0\.3333 +n/a", result.stdout) and "too few for an interval" in result.stdout
    assert re.search(r"hd95 +lower", result.stdout)
    assert "missed altogether in an image: 1. Invented: 0." in result.stdout
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["iou"] == pytest.approx(1 / 3)
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 3


def test_classes_prints_names_as_they_are(tmp_path):
    pair = folders(tmp_path, {"a": IDS % 3}, {"a": IDS})
    options = "--labels", "0,1,3", "--no-background", "--metrics", "iou", "--spacing", "2,0.5"
    result = run("classes", *pair, *options, "--class-names", "air,[/bold],\x1b[2J")
    assert re.search(r"\[/bold\] +1\.0000 +0 +0\s+\\x1b\[2J +0\.0000 +1 +0", result.stdout)
    assert re.search(r"iou +higher +0\.5000", result.stdout)


def test_regions_takes_several_references(pair):
    result = run("regions", pair[0], *pair, "--metrics", "probabilistic_rand_index", "--device", "cpu")
    assert result.exit_code == 0 and "probabilistic_rand_index" in result.stdout


def test_compare_prints_every_measure_and_keeps_the_reports(tmp_path):
    a, b = tmp_path / "a.json", tmp_path / "b.json"
    pair = folders(tmp_path, dict.fromkeys("uvwxyz", MOVED), dict.fromkeys("uvwxyz", BOX))
    run("binary", *pair, "--json", a)
    run("binary", pair[1], pair[1], "--json", b)
    result = run("compare", a, b, "--json", tmp_path / "c.json")
    assert re.search(r"iou\D+0\.6000 +1\.0000 +0\.4000 +0\.4000 to 0\.4000 +0\.0312 +B", result.stdout)  # p = 2 / 2^6
    assert re.search(r"boundary_displacement_error .* B\n", result.stdout)
    assert json.loads((tmp_path / "c.json").read_text())["differences"]["hd95"]["better"] == "b"
    assert "would overwrite" in run("compare", a, b, "--json", b).stderr


def test_a_broken_file_is_one_line_and_writes_nothing(pair, tmp_path):
    (pair[0] / "b.png").write_bytes(b"<html>Not found</html>")
    result = run("binary", *pair, "--json", tmp_path / "r.json")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith(f"Error: Cannot read {pair[0] / 'b.png'}")
    assert not (tmp_path / "r.json").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["classes", "p", "t", "--labels", "0,x"], "--labels takes whole numbers"),
        (["binary", "p", "t", "--html", "."], "it is a folder"),
        (["compare", "absent.json", "b.json"], "absent.json"),
        (["compare", __file__, __file__], "is not a report"),
    ],
)
def test_mistakes_get_a_message(words, message):
    result = run(*words)
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize(("words", "expected"), [([], "demo.png"), (["--output", "x.png"], "x.png")])
def test_demo_is_given_its_output(monkeypatch, words, expected):
    outputs = []
    monkeypatch.setitem(sys.modules, "torchseg_metrics.demo", SimpleNamespace(run=outputs.append))
    assert (run("demo", *words).exit_code, outputs) == (0, [Path(expected)])


def test_the_manual_has_every_option():
    manual = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    commands = typer.main.get_command(app).commands.values()
    options = {(p.secondary_opts or p.opts)[0] for command in commands for p in command.params}
    assert {option for option in options if option.startswith("--") and f"`{option}" not in manual} == set()


def test_check_without_a_card_compares_the_cpus_kernels():
    result = run("check", "--device", "cpu")
    assert result.exit_code == 0 and "PASSED" in result.stdout and f"torch {version('torch')}" in result.stdout
    assert "Cannot use --device cuda:99" in run("check", "--device", "cuda:99").stderr


def test_check_exits_with_1_on_a_difference(monkeypatch):
    monkeypatch.setattr("torchseg_metrics.check.run", lambda device: False)
    assert run("check").exit_code == 1


def test_measures_lists_the_declarations():
    listed = run("measures").stdout
    assert re.search(r"hd95: HD95.*\n.*95%.*\n  0 or more, in the spacing's unit; lower is better", listed)
    assert len(re.findall(r"^\w+: ", listed, re.MULTILINE)) == len(MEASURES)
