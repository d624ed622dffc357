import base64
import csv
import io
import json
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.files.writers import BOX, IDS, MOVED, folders
from torchseg_metrics import __version__
from torchseg_metrics.files import Report, compare, evaluate

# Written by release 0.1.0 from the masks of `report` below. Never write it again: it stands for users' files.
VERSION_1 = Path(__file__).with_name("report_version_1.json")
CLASSES = ["=SUM(A1)", "<b>a & b</b>", 'say "é"']


def evaluated(folder, names=("a", "b", "c")):
    preds, targets = (MOVED, 0 * BOX, BOX), (BOX, BOX, np.full_like(BOX, 255))
    pair = folders(folder, dict(zip(names, preds, strict=True)), dict(zip(names, targets, strict=True)))
    metrics = ["iou", "hd95", "block_error", "contour_f1"]
    return evaluate(*pair, mode="classes", class_names=CLASSES, ignore_index=255, metrics=metrics)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return evaluated(tmp_path_factory.mktemp("masks"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def pictures(self):
        sources = [attrs["src"].removeprefix("data:image/png;base64,") for tag, attrs in self.tags if tag == "img"]
        return [Image.open(io.BytesIO(base64.b64decode(source))) for source in sources]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_json_is_strict_and_loads_back(report, tmp_path):
    report.save(json=tmp_path / "r.json")
    content = json.loads((tmp_path / "r.json").read_bytes(), parse_constant=pytest.fail)
    assert (content["format_version"], content["version"]) == (2, __version__)
    assert content["images"][2] == {"name": "c", "iou": None, "hd95": None, "block_error": None, "contour_f1": None}
    assert content["per_class"]["iou"] == pytest.approx([1632 / 1824, 96 / 288, None])
    loaded = Report.load(tmp_path / "r.json")
    assert loaded == report
    for key, ratios in report.ratios.items():
        np.testing.assert_array_equal(np.stack(loaded.ratios[key]), np.stack(ratios))


def test_a_report_of_format_1_still_opens(report, tmp_path):
    old = Report.load(VERSION_1)
    assert old.summary["iou"] == pytest.approx((1632 / 1824 + 96 / 288) / 2)
    differences = compare(old, report).differences
    assert {key: each.difference for key, each in differences.items()} == pytest.approx(dict.fromkeys(old.summary, 0))
    old.save(html=tmp_path / "r.html", csv=tmp_path / "r.csv")
    assert [row["name"] for row in rows_of(tmp_path / "r.csv")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content.update(format_version=3), "format version 3.*Upgrade"),
        (lambda content: content.pop("format_version"), "lacks 'format_version'"),
        (lambda content: content.update(settings=[]), "'settings' is of the wrong type"),
        (lambda content: content["images"].pop(), "do not match its images"),
        (lambda content: content["ratios"]["iou"].update(numerators="AAAA"), "not a report"),
        (lambda content: content["ratios"]["iou"].update(shape=[3, 1, 1]), "damaged"),
    ],
)
def test_a_damaged_report(tmp_path, damage, message):
    content = json.loads(VERSION_1.read_bytes())
    damage(content)
    (tmp_path / "r.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=rf"r\.json.*{message}"):
        Report.load(tmp_path / "r.json")


def test_csv_has_a_row_an_image_and_a_column_a_class(report, tmp_path):
    report.save(csv=tmp_path / "r.csv")
    first, _, void = rows_of(tmp_path / "r.csv")
    assert list(first)[:6] == ["name", "iou", "hd95", "block_error", "contour_f1", "iou/=SUM(A1)"]
    assert float(first[f"iou/{CLASSES[1]}"]) == pytest.approx(0.6)
    assert first[f"iou/{CLASSES[2]}"] == void["iou"] == ""


@pytest.mark.skipif(sys.platform == "win32", reason="such file names cannot exist")
def test_names_stay_text(tmp_path):
    names = ['=1+1,"x"', "@a;=b", '"><script>alert(1)<{{7*7}}']
    evaluated(tmp_path, names).save(csv=tmp_path / "r.csv", html=tmp_path / "r.html")
    assert [row["name"] for row in rows_of(tmp_path / "r.csv")] == [names[2], "'" + names[0], "'" + names[1]]
    page = Page(tmp_path / "r.html")
    assert {*names, *CLASSES} <= set(page.texts)
    assert [tag for tag, _ in page.tags].count("script") == 1

    links = [attrs[name] for _, attrs in page.tags for name in ("src", "href") if name in attrs]
    assert all(link.startswith(("data:", "#")) for link in links)
    # The worst comes first, and the image that is all void has no score to rank by.
    shown = [attrs["alt"] for tag, attrs in page.tags if tag == "img"]
    assert shown[::3] == [f"{name}: Target" for name in (names[1], names[0])]


@pytest.mark.parametrize(("mode", "depth"), [("binary", None), ("binary", 5), ("regions", None), ("regions", 5)])
def test_every_kind_of_mask_gets_a_picture(tmp_path, mode, depth):
    mask = BOX if mode == "binary" else IDS.astype(np.uint16) * 999
    mask = np.stack([mask] * depth, axis=-1) if depth else mask
    pair = folders(tmp_path, {"a": np.roll(mask, 3, axis=0)}, {"a": mask}, ".npy")
    evaluate(*pair, mode=mode, metrics=["variation_of_information"]).save(html=tmp_path / "r.html")
    target, preds, errors = Page(tmp_path / "r.html").pictures()
    assert target.tobytes() != preds.tobytes() and len(errors.getcolors(2**24)) > 3


def test_outputs_are_written_all_or_none(report, tmp_path, monkeypatch):
    (tmp_path / "r.json").write_text("before")
    write = Path.write_bytes

    def fill_the_disk_at_the_csv(path, content):
        write(path, content[:10])
        if content.startswith(b'"name"'):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk_at_the_csv)
    with pytest.raises(OSError, match=r"No space.*r\.csv"):
        report.save(json=tmp_path / "r.json", csv=tmp_path / "r.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r.json": "before"}


def test_destinations(report, tmp_path):
    report.save(json=tmp_path / "new" / "r.json")
    for paths, message in [
        ({"csv": tmp_path / "new"}, "it is a folder"),
        ({"csv": tmp_path / "new" / "r.json" / "r.csv"}, "not a folder"),
        ({"csv": tmp_path / "r", "json": tmp_path / "new" / ".." / "r"}, "Two outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            report.save(**paths)
