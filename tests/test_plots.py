import gc
import io
import math
import weakref

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

from torchseg_metrics import features, plots
from torchseg_metrics.plots._style import CONFUSION, DARK, FALSE_ALARM, MISS, RIGHT, VOID, WHITE, palette

NOT_MATHS = r"_a $\nonsense{$ b"


def panels(figure):
    return [np.asarray(axes.images[0].get_array()) for axes in figure.axes]


def where(panel, colour):
    return torch.from_numpy((panel == colour).all(axis=-1))


def rendered_texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [text.get_text() for text in figure.findobj(plt.Text)]


def box(size=(96, 128)):
    target = torch.zeros(size, dtype=torch.bool)
    target[24:72, 32:96] = True
    return target


def test_misses_and_false_alarms_are_shaded_by_block_error():
    target = box()
    preds = target.clone()
    preds[30:66, 40:88] = preds[26, 34] = False
    preds[:12, :16] = preds[90, 120] = True
    shown_target, shown_preds, errors = panels(plots.error_picture(preds, target))
    assert torch.equal(where(shown_target, WHITE), target) and torch.equal(where(shown_preds, WHITE), preds)
    assert torch.equal(where(errors, RIGHT), preds & target) and torch.equal(where(errors, WHITE), ~preds & ~target)
    # A lone pixel has a block error of 0, and a block amid wholly wrong ones 1.
    assert [tuple(errors[place]) for place in ((26, 34), (48, 64), (90, 120))] == [*MISS, FALSE_ALARM[0]]
    assert errors[5, 5].tolist() == pytest.approx(FALSE_ALARM[1], abs=2)


def test_classes_void_and_no_class():
    target = torch.tensor([[0, 1, 0, 1, 2, 255, 0, 0]])
    preds = torch.tensor([[0, 1, 2, 0, 1, 1, 255, 0]])
    figure = plots.error_picture(
        preds, target, num_classes=4, ignore_index=255, noise_ratio=0.999999, exponent=1, class_names=["air", *"bcd"]
    )
    shown_target, shown_preds, errors = panels(figure)
    one, two = palette(2).tolist()
    assert shown_target[0, :6].tolist() == [list(DARK), one, list(DARK), one, two, list(VOID)]
    assert shown_preds[0, 5:7].tolist() == [list(VOID), list(WHITE)]
    assert [tuple(errors[0, x]) for x in (0, 1, 5)] == [WHITE, RIGHT, VOID]
    for x, (light, dark) in ((2, FALSE_ALARM), (3, MISS), (4, CONFUSION), (6, MISS)):
        assert (np.minimum(light, dark) <= errors[0, x]).all() and (errors[0, x] <= np.maximum(light, dark)).all()
    assert [text.get_text() for text in figure.legends[1].get_texts()] == ["air", "b", "c", "no class"]


def test_a_road_is_no_background_and_errors_keep_away_from_the_classes_colours():
    target, preds = torch.tensor([[0, 0, 1, 1]]), torch.tensor([[0, 1, 0, 1]])
    colours = [FALSE_ALARM[0], FALSE_ALARM[1]]
    figure = plots.error_picture(preds, target, num_classes=2, class_names=["road", "sky"], class_colors=colours)
    shown_target, _, errors = panels(figure)
    assert list(map(tuple, shown_target[0, ::2])) == colours and list(map(tuple, errors[0, ::3])) == [RIGHT, RIGHT]
    assert np.linalg.norm(errors[0, 1:3, None] - np.array(colours), axis=2).min() > 100
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["wrong class", "right"]
    with pytest.raises(ValueError, match="class_colors needs red, green and blue"):
        plots.error_picture(preds, target, num_classes=2, class_colors=[(0.1, 0.2, 0.3)] * 2)


def test_a_name_that_no_font_has_is_shown_as_its_number():
    figure = plots.error_picture(box(), box(), num_classes=2, class_names=["road", "\U0010fffd"])
    assert {"road", "class 1"} <= set(rendered_texts(figure))


def test_scores_give_the_picture_of_their_labels(device):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(3, 20, 30, generator=generator).bfloat16()
    target = torch.randint(3, (20, 30), generator=generator)
    from_scores = plots.error_picture(scores.to(device).requires_grad_(), target.to(device), num_classes=3)
    np.testing.assert_equal(panels(from_scores), panels(plots.error_picture(scores.argmax(0), target, num_classes=3)))


def test_multilabel_marks_a_miss_and_a_false_alarm_on_one_pixel():
    target, preds = torch.zeros(2, 2, 24, 32, dtype=torch.bool)
    target[:] = True
    target[1, 12:] = False
    preds[:] = target
    preds[0, 3, 3] = preds[0, 20, 20] = False
    preds[1, 20, 20] = preds[1, 15, 3] = True
    errors = panels(plots.error_picture(preds, target, multilabel=True))[2]
    assert [tuple(errors[place]) for place in ((3, 3), (15, 3), (20, 20))] == [MISS[0], FALSE_ALARM[0], CONFUSION[0]]
    errors = panels(plots.error_picture(preds, target, multilabel=True, include_background=False))[2]
    assert [tuple(errors[place]) for place in ((3, 3), (20, 20))] == [RIGHT, FALSE_ALARM[0]]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_volume_shows_its_worst_slice_across_the_shortest_axis(axis):
    target = torch.zeros(5, 20, 30, dtype=torch.bool)
    preds, image = target.clone(), torch.arange(5, dtype=torch.uint8)[:, None, None].expand(5, 20, 30)
    preds[1, :2, :2] = preds[3, 4:9, 4:9] = True
    spacing = [1.5, 1.0]
    spacing.insert(axis, 7.0)
    moved = [volume.movedim(0, axis) for volume in (preds, target, image)]
    figure = plots.error_picture(*moved[:2], image=moved[2], spatial_dims=3, spacing=spacing, title="scan")
    assert figure.texts[0].get_text() == f"scan, slice 3 of axis {axis}"
    assert (panels(figure)[0] == 3).all() and torch.equal(where(panels(figure)[2], WHITE), preds[3])
    assert figure.axes[0].bbox.height == pytest.approx(figure.axes[0].bbox.width)


def test_the_first_reference_that_is_not_void_is_shown():
    target = torch.stack([torch.full((96, 128), 255), box().long(), ~box()])
    figure = plots.error_picture(box(), target, multi_reference=True, ignore_index=255)
    assert torch.equal(where(panels(figure)[0], WHITE), box())


def test_a_normalised_image_is_stretched_and_fitted_to_the_mask():
    image = torch.tensor([[-2.0, 0.0], [2.0, math.nan]]).expand(3, 2, 2)
    shown = panels(plots.error_picture(box(), box(), image=image))[0]
    assert shown.shape == (96, 128, 3) and shown[::48, ::64, 0].tolist() == [[0, 128], [255, 128]]


def test_rows_of_different_sizes_equal_their_own_pictures():
    targets = [box(), box((80, 100))]
    predictions = [target.roll(3, 1) for target in targets]
    figure = plots.error_rows(predictions, targets, titles=["one", "two"], ignore_index=255)
    alone = [panel for pair in zip(predictions, targets, strict=True) for panel in panels(plots.error_picture(*pair))]
    np.testing.assert_equal(panels(figure), alone)


def test_comparison_has_each_prediction_above_its_errors():
    figure = plots.comparison_picture({"blank": torch.zeros_like(box()), "Target": box()}, box())
    captions = [axes.get_title("left") for axes in figure.axes]
    assert captions == ["Target", "blank", "Target", "block error 0.33333", "block error 0.00000"]
    assert torch.equal(where(panels(figure)[3], MISS[1]), box())


def test_regions_take_any_ids():
    target = torch.tensor([[-5, -5, 2**40, 2**40, 2**40, 9, 2**40]])
    preds = torch.tensor([[7, 7, 7, 3, 3, 3, 3]])
    shown_target, _, boundaries = panels(plots.region_picture(preds, target, ignore_index=9))
    assert len(np.unique(shown_target[0], axis=0)) == 3
    only_target, only_preds = (20, 100, 210), (240, 120, 10)
    assert list(map(tuple, boundaries[0])) == [WHITE, only_target, DARK, only_preds, WHITE, VOID, WHITE]


def test_the_worst_slice_of_regions_does_not_depend_on_their_ids():
    target = torch.zeros(3, 8, 8, dtype=torch.long)
    preds = target + torch.tensor([5, 0, 0])[:, None, None]
    preds[2, :, 4:] = 1
    assert plots.region_picture(preds, target, spatial_dims=3).texts[0].get_text() == "slice 2 of axis 0"


def test_a_thin_error_in_a_large_image_stays_visible():
    target = torch.zeros(40, 4000, dtype=torch.bool)
    preds = target.clone()
    preds[:, 2001] = True
    errors = panels(plots.error_picture(preds, target))[2]
    assert errors.shape[1] <= 1024 and (errors.min(axis=(1, 2)) < 235).all()


def test_bars():
    figure = plots.class_bars({"iou": torch.tensor([0.25, math.nan]), "hd95": torch.tensor([40.0, 3.0])})
    assert [[bar.get_width() for bar in axes.patches] for axes in figure.axes] == [[0.25, 0], [40, 3]]
    assert [text.get_text() for text in figure.axes[0].texts] == ["0.25", "undefined"]


def test_hog_strokes_run_along_the_edge():
    step = torch.zeros(32, 48)
    step[:, 20:] = 1
    strokes = np.array(plots.hog_picture(step).axes[1].collections[0].get_segments())
    assert len(strokes) == 4 and strokes[..., 0] == pytest.approx(19.5, abs=1e-4)
    assert not plots.hog_picture(step * 0).axes[1].collections[0].get_segments()


def test_keypoints_are_circled_where_they_are():
    blob = torch.zeros(64, 64)
    blob[27:38, 15:26] = 1
    circles, radii = plots.keypoint_picture(blob, max_keypoints=1, upright=False).axes[0].collections
    assert circles.get_offsets().tolist() == [[20, 32]]
    size = int(features.surf_keypoints(blob)[0, 0, 0])
    assert np.linalg.norm(np.diff(radii.get_segments()[0], axis=0)) == pytest.approx(size / 2)
    assert "SURF keypoints: 0" in rendered_texts(plots.keypoint_picture(blob * 0, upright=False))


@pytest.mark.parametrize(
    ("draw", "times"),
    [
        (lambda text: plots.error_picture(box(), box(), title=text, num_classes=2, class_names=[text, text]), 3),
        (lambda text: plots.region_picture(box(), box(), title=text), 1),
        (lambda text: plots.comparison_picture({text: box()}, box()), 1),
        (lambda text: plots.class_bars({text: torch.ones(1)}, class_names=[text], title=text), 3),
        (lambda text: plots.hog_picture(box(), title=text), 1),
        (lambda text: plots.keypoint_picture(box(), title=text), 1),
    ],
)
def test_text_is_literal_and_pyplot_holds_nothing(draw, times):
    before = plt.get_fignums()
    figure = draw(NOT_MATHS)
    assert rendered_texts(figure).count(NOT_MATHS) >= times
    assert plt.get_fignums() == before


def test_a_dropped_figure_is_freed():
    figure = plots.error_picture(box(), box(), title="undecodable \udcff name\n" * 50)
    assert max(map(len, rendered_texts(figure))) < 100
    watch = weakref.ref(figure)
    del figure
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.error_picture(box().expand(2, -1, -1), box().expand(2, -1, -1)), "Got 2 images.*error_rows"),
        (lambda: plots.error_picture(box() * 255, box()), "mask > 0"),
        (lambda: plots.error_picture(box(), box(), image=torch.rand(96, 128, 3)), "colours come last"),
        (lambda: plots.error_picture(box(), box(), num_classes=3, class_names=["a"]), "needs 3 names"),
        (lambda: plots.error_picture(box(), box(), classes=3), "Unknown option classes"),
        (lambda: plots.error_rows([], []), "1 to 64 rows"),
        (lambda: plots.error_rows([box()], [box()], images=[]), "must match"),
        (lambda: plots.region_picture(box()[None], box()[None], multilabel=True), "partitions"),
        (lambda: plots.class_bars(torch.tensor(0.5)), "compute_per_class"),
        (lambda: plots.class_bars(torch.ones(3), class_names=["a"]), "needs 3 names"),
        (lambda: plots.hog_picture(torch.rand(3, 16, 16)), "one grey image"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
