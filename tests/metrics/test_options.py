"""Options can be found, read back, and do not get lost."""

import inspect
import pydoc
import re
from pathlib import Path

import jedi
import pytest
import torch

import torchseg_metrics
from torchseg_metrics import HausdorffDistance, IoU, SegmentationSuite, functional
from torchseg_metrics.core.catalogue import summary_of
from torchseg_metrics.functional import InputOptions
from torchseg_metrics.metrics import MEASURES, METRICS, StateOptions

ROOT = Path(__file__).parents[2]
KEYS = [key for key, measure in MEASURES.items() if key == measure.key]
DOT = torch.tensor([[1, 0, 0]])


@pytest.mark.parametrize("key", KEYS)
def test_help_and_an_editor_show_every_option(key):
    own = MEASURES[key].options.keys()
    for subject, options, home in (
        (METRICS[key], {*own, *StateOptions.__annotations__}, "torchseg_metrics"),
        (getattr(functional, key), own - {"pool", "part", "average"}, "torchseg_metrics.functional"),
    ):
        text = pydoc.render_doc(subject, renderer=pydoc.plaintext)
        for name in {*options, *InputOptions.__annotations__}:
            assert name in inspect.signature(subject).parameters and re.search(rf"\b{name}: \S+ \S+", subject.__doc__)
        assert "Labels are 0 to num_classes - 1" in text and not re.search(r"``|\]\[", subject.__doc__)
        script = jedi.Script(f"from {home} import {subject.__name__}\n{subject.__name__}(", project=jedi.Project(ROOT))
        shown = {parameter.name for parameter in script.get_signatures()[0].params}
        assert {"num_classes", "ignore_index", *(options & own)} <= shown


def test_options_are_attributes_that_cannot_drift_from_the_state():
    metric = HausdorffDistance(num_classes=3, percentile=95)
    assert (metric.num_classes, metric.percentile, metric.ignore_index, metric.average) == (3, 95, None, "macro")
    assert {"num_classes", "percentile"} <= set(dir(metric))
    with pytest.raises(AttributeError, match="percentile is fixed"):
        metric.percentile = 50


def test_the_manuals_table_is_what_the_measures_declare():
    rows = []
    for key, measure in MEASURES.items():
        kind = getattr(METRICS[key], "func", METRICS[key]).__name__
        assert getattr(torchseg_metrics, kind) and measure.name and measure.meaning.endswith(".")
        rows.append(" | ".join([f"| `{key}`", f"`{kind}`", measure.meaning, *summary_of(measure).values()]) + " |")
    table = "\n".join(rows)
    assert table in (ROOT / "docs" / "measures.md").read_text(encoding="utf-8"), f"The rows should be:\n{table}"


@pytest.mark.parametrize("others", [[], ["iou"]])
@pytest.mark.parametrize("option", [{"spacing": 5.0}, {"ignore_index": 255}, {"threshold": 0.3}, {"num_classes": 2}])
def test_a_suites_option_that_would_pass_an_instance_by_is_refused(option, others):
    with pytest.raises(ValueError, match=f"Give the instance its own {next(iter(option))}"):
        SegmentationSuite([HausdorffDistance(), *others], **option)


def test_an_instance_keeps_the_options_that_it_was_given():
    members = {"own": HausdorffDistance(spacing=1.0), "key": "hausdorff_distance", "iou": IoU()}
    assert SegmentationSuite(members, spacing=5.0)(DOT.flip(1), DOT) == {"own": 2, "key": 10, "iou": 0}


@pytest.mark.parametrize(
    "names", [{0: "sky", 1: "road"}, {"1": "road", "0": "sky"}, {0: "sky", 1: "road", 255: "void"}]
)
def test_class_names_may_be_a_dict_by_class(names):
    suite = SegmentationSuite(["iou"], num_classes=2, ignore_index=255, per_class=True, class_names=names)
    assert suite(DOT, DOT.cummax(1).values) == {
        "iou": pytest.approx(1 / 6),
        "iou/sky": 0,
        "iou/road": pytest.approx(1 / 3),
    }


@pytest.mark.parametrize("names", [{"sky": 0, "road": 1}, {1: "sky", 2: "road"}, {"sky", "road"}])
def test_class_names_in_no_known_order_are_refused(names):
    with pytest.raises(ValueError, match="class_names"):
        SegmentationSuite(["iou"], num_classes=2, per_class=True, class_names=names)
