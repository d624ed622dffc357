"""The report and the comparison, as their reader meets them."""

import csv
import re

import numpy as np
import pytest

from tests.browser import chromium
from tests.files.writers import IDS, folders, paletted, save
from tests.real_masks import data_path
from torchseg_metrics.files import compare, evaluate
from torchseg_metrics.files.outline import worst_images

NAMES = ["道路", "行人", "unused", "车"]
FAR, BLANK, PERFECT = "scan 10", "scan 11", "scan 1"


@pytest.fixture(scope="module")
def visit():
    with chromium() as visit:
        yield visit


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    """Twelve images. One has a far speck, so it is among the worst by HD95 alone."""
    preds = {f"scan {n}": np.roll(IDS, min(n - 1, 3), axis=1) for n in range(1, 13)}
    preds[FAR], preds[BLANK] = IDS.copy(), 0 * IDS
    preds[FAR][22:, 37:] = 1
    return folders(tmp_path_factory.mktemp("masks"), preds, dict.fromkeys(preds, IDS))


@pytest.fixture(scope="module")
def report(masks):
    return evaluate(*masks, mode="classes", class_names=NAMES, spacing=[0.5, 0.5], unit="mm")


@pytest.fixture(scope="module")
def saved(report, masks):
    folder = masks[0].parent
    perfect = evaluate(masks[1], masks[1], mode="classes", class_names=NAMES, spacing=[0.5, 0.5], unit="mm")
    report.save(html=folder / "report.html", csv=folder / "report.csv")
    perfect.save(html=folder / "perfect.html")
    compare(report, perfect).save(html=folder / "comparison.html")
    return folder


def names_in(page, section):
    return page.locator(f"#{section} tbody th:visible").all_inner_texts()


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["report", "comparison"])
def test_a_page_fits_its_window(visit, saved, name, width):
    page = visit(saved / f"{name}.html", width)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    if name == "report":
        lefts = {image.bounding_box()["x"] for image in page.locator("#picture-0 img").all()}
        assert len(lefts) == (3 if width == 1280 else 1)


def test_each_measure_explains_itself(visit, saved, report):
    page = visit(saved / "report.html")
    assert page.locator(".card code").all_inner_texts() == ["iou", "pixel_accuracy", "boundary_iou", "hd95"]
    distance = page.locator(".card", has_text="hd95").inner_text()
    for words in (" mm", "Hausdorff", "95% of each outline", "0 or more", "lower is better", "mean over images"):
        assert words in distance
    text = page.locator("#summary").text_content()
    assert "0.5 x 0.5" in text and all(own["meaning"] in text for own in report.measures.values())
    assert "pooled" in page.locator("#classes th", has_text="Intersection").inner_text()
    assert not re.search("[↑↓▲▼]", page.locator("body").inner_text())


def test_tables_start_in_natural_order_and_filter_and_sort(visit, saved):
    page = visit(saved / "report.html")
    assert [name.removesuffix(" blank") for name in names_in(page, "images")] == [f"scan {n}" for n in range(1, 13)]
    page.locator("#images input").fill("SCAN 1")
    assert names_in(page, "images") == [PERFECT, FAR, f"{BLANK} blank", "scan 12"]
    page.locator("#images th:visible", has_text="HD95").click()
    assert names_in(page, "images") == [PERFECT, "scan 12", FAR, f"{BLANK} blank"]
    page.locator("#classes select").select_option("Pixel counts")
    assert "Dice" in page.locator("#classes thead:visible").inner_text()


def test_a_bad_row_leads_to_its_picture_which_enlarges(visit, saved):
    page = visit(saved / "report.html")
    page.locator("#images a:visible", has_text=FAR).click()
    picture = page.locator("article:target")
    assert picture.locator("h3").inner_text() == FAR and "by HD95" in picture.inner_text()
    assert picture.locator(".legend", has_text="Classes").inner_text().split()[1:] == ["道路", "行人", "车"]
    assert "false alarm" not in picture.inner_text()  # Class 0 is a road, not the background.
    small = picture.locator("img").last
    small.click()
    assert page.locator("dialog img").bounding_box()["width"] > 2 * small.bounding_box()["width"]
    page.keyboard.press("Escape")
    assert page.locator("dialog").is_hidden()


def test_it_prints_whole(visit, saved):
    page = visit(saved / "report.html", 700)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert not page.locator("table:not(:visible), .line:not(:visible)").count()
    sizes = page.evaluate("[...document.querySelectorAll('.scroll')].map(box => box.scrollHeight - box.clientHeight)")
    assert max(sizes) == 0 and page.evaluate("document.documentElement.scrollWidth") == 700


def test_a_perfect_run_has_no_worst_images(visit, saved):
    page = visit(saved / "perfect.html")
    assert page.locator("#flawless").is_visible() and not page.locator("#worst, #confusions, .note").count()


def test_the_comparison_has_rows_for_classes(visit, saved, report):
    page = visit(saved / "comparison.html")
    assert names_in(page, "classes") == ["道路", "行人", "车"]
    cells = page.locator("#classes tbody tr:visible", has_text="车").locator("td").all_inner_texts()
    assert cells[:3] == ["B", f"{report.per_class['iou'][3]:.4f}", "1.0000"]


def test_the_choice_of_pictures(report):
    assert {FAR, BLANK} <= worst_images(report, None, None).keys()
    assert list(worst_images(report, "hd95", 2)) == [BLANK, FAR]
    assert FAR not in worst_images(report, "pixel_accuracy", 9)
    assert len(everything := worst_images(report, "iou", 200)) == 11 and PERFECT not in everything
    assert not worst_images(report, None, 0)
    for choice, message in ((("hd96", 1), "--worst-by"), ((None, 201), "at most 200"), ((None, -1), "--pictures")):
        with pytest.raises(ValueError, match=message):
            worst_images(report, *choice)


def test_a_blank_is_pointed_out_where_it_ranks_best(masks):
    report = evaluate(*masks, mode="regions", metrics=["global_consistency_error"])
    assert dict(report.worst(12))[BLANK] == 0
    assert report.blank == [BLANK] and worst_images(report, None, None)[BLANK] == ["Blank prediction"]


def test_the_csv_has_pixels_and_volumes(saved):
    with (saved / "report.csv").open(encoding="utf-8", newline="") as file:
        row = next(row for row in csv.DictReader(file) if row["name"] == FAR)
    columns = ("target_pixels", "predicted_pixels", "target_volume", "predicted_volume")
    assert [float(row[f"{name}/行人"]) for name in columns] == [8 * 17, 8 * 17 + 6, 34, 35.5]


def test_confusions_of_real_streets_are_scikit_learns():
    from sklearn.metrics import confusion_matrix

    from tests.real_masks import street_pair

    paths = (data_path("cityscapes_pspnet", side, "0.png") for side in ("pred", "gt"))
    report = evaluate(*paths, mode="classes", colors="cityscapes", ignore_index=255, metrics=["iou"])
    preds, target = street_pair(0)
    matrix = confusion_matrix(target.ravel(), preds.ravel(), labels=range(19))
    assert len(report.confusions) == 20
    for each in report.confusions:
        row, column = map(report.classes.index, (each["true"], each["predicted"]))
        assert (each["pixels"], each["share"]) == (matrix[row, column], matrix[row, column] / matrix[row].sum())
    legend = dict(report.draw.panels("0")[1]["Classes"])
    assert legend["road"] == (128, 64, 128) and legend["pole"] == (153, 153, 153) and legend["void"] == (0, 0, 0)


def test_a_picture_takes_the_targets_palette(tmp_path):
    colours = [(10, 200, 30), (250, 0, 90), (0, 0, 0), (90, 90, 255)]
    paths = [save(tmp_path / side / "a.png", paletted(np.roll(IDS, n), colours)) for n, side in enumerate("tp")]
    report = evaluate(*paths[::-1], mode="classes", class_names=NAMES, metrics=["iou"])
    assert report.draw.panels("a")[1]["Classes"] == [(NAMES[label], colours[label]) for label in (0, 1, 3)]


def test_a_volume_shows_the_classes_that_its_worst_slice_lacks(tmp_path):
    target = np.zeros((24, 40, 5), np.uint8)
    target[..., 2], target[4:6, 30:33, 0] = IDS, 2
    preds = np.roll(target, 3, axis=0) * (np.arange(5) == 2).astype(np.uint8)
    report = evaluate(*folders(tmp_path, {"a": preds}, {"a": target}, ".npy"), mode="classes", class_names=NAMES)
    row, legends = report.draw.panels("a")
    missed = dict(row.panels)["Missed altogether, through all slices"].permute(1, 2, 0).numpy()
    assert row.title == "slice 2 of axis 2"
    np.testing.assert_equal((missed == dict(legends["Classes"])["unused (missed)"]).all(axis=2), target[..., 0] == 2)
