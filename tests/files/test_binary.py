import numpy as np
import pytest
from PIL import Image

from tests.files.writers import BOX, IDS, MOVED, channels, paletted, png, read, save
from torchseg_metrics.files.binary import BinaryReader

WHITE = BOX * 255
BLACK_RED = [(0, 0, 0), (128, 0, 0)]
WITH_VOID = np.where(MOVED > BOX, 255, BOX).astype(np.uint8)

FORMS = {
    "0-255": lambda d: save(d / "a.png", WHITE),
    "0-1": lambda d: save(d / "a.png", BOX),
    "1-bit": lambda d: save(d / "a.png", BOX > 0),
    "2-bit": lambda d: png(d / "a.png", BOX * 3, 2),
    "2-bit 0-1": lambda d: png(d / "a.png", BOX, 2),
    "4-bit": lambda d: png(d / "a.png", BOX * 15, 4),
    "16-bit": lambda d: png(d / "a.png", BOX * np.uint16(65535), 16),
    "16-bit 0-255": lambda d: png(d / "a.png", WHITE, 16),
    "16-bit 0-1": lambda d: png(d / "a.png", BOX, 16),
    "16-bit RGB 0-1": lambda d: png(d / "a.png", channels(BOX, BOX, BOX), 16),
    "16-bit grey and alpha": lambda d: png(d / "a.png", channels(WHITE, 65535, dtype=np.uint16), 16),
    "RGB": lambda d: save(d / "a.png", channels(WHITE, WHITE, WHITE)),
    "0-38": lambda d: save(d / "a.png", BOX * 38),
    "0-100": lambda d: save(d / "a.png", BOX * 100),
    "16-bit 0-10000": lambda d: png(d / "a.png", BOX * np.uint16(10000), 16),
    "nearly black palette": lambda d: save(d / "a.gif", paletted(BOX, [(4, 2, 4), (252, 254, 252)])),
    "nearly black RGB": lambda d: save(d / "a.png", np.uint8([(4, 2, 4), (252, 254, 252)])[BOX]),
    "red on transparent white": lambda d: save(d / "a.png", channels(255, 255 - WHITE, 255 - WHITE, WHITE)),
    "black on transparent white": lambda d: save(d / "a.png", channels(255 - WHITE, WHITE)),
    "erased strokes": lambda d: save(d / "a.png", channels((BOX | MOVED) * 255, 0, 0, WHITE)),
    "WebP": lambda d: save(d / "a.webp", WHITE, lossless=True),
    "lossy WebP": lambda d: save(d / "a.webp", WHITE),
    "PGM": lambda d: save(d / "a.pgm", WHITE),
    "16-bit PGM": lambda d: save(d / "a.pgm", BOX * np.uint16(65535)),
    "bicubic overshoot": lambda d: save(d / "a.npy", BOX * 1.29 - 0.09),
    "blue": lambda d: save(d / "a.png", channels(0, 0, WHITE)),
    "dark red": lambda d: save(d / "a.png", channels(BOX * 128, 0, 0)),
    "opaque RGBA": lambda d: save(d / "a.png", channels(WHITE, WHITE, WHITE, 255)),
    "unrelated alpha": lambda d: save(d / "a.png", channels(WHITE, MOVED * 255)),
    "white, cut out by alpha": lambda d: save(d / "a.png", channels(255, 255, 255, WHITE)),
    "black, cut out by alpha": lambda d: save(d / "a.png", channels(0, WHITE)),
    "palette": lambda d: save(d / "a.png", paletted(BOX, BLACK_RED)),
    "4-bit palette": lambda d: save(d / "a.png", paletted(BOX, BLACK_RED), bits=4),
    "dark palette": lambda d: save(d / "a.png", paletted(BOX, [(0, 0, 0), (0, 0, 9)])),
    "white first": lambda d: save(d / "a.png", paletted(1 - BOX, [(255,) * 3, (0,) * 3])),
    "grey ramp 0-1": lambda d: save(d / "a.png", Image.fromarray(BOX).convert("P")),
    "placeholder palette": lambda d: save(d / "a.png", paletted(BOX, [(0, 0, 0)] * 2)),
    "palette alpha": lambda d: save(d / "a.png", paletted(BOX, [(255, 0, 0)] * 2), transparency=0),
    "JPEG": lambda d: save(d / "a.JPEG", channels(WHITE, WHITE, WHITE)),
    "CMYK JPEG": lambda d: save(d / "a.jpg", Image.fromarray(WHITE).convert("CMYK")),
    "BMP": lambda d: save(d / "a.bmp", WHITE),
    "1-bit BMP": lambda d: save(d / "a.bmp", BOX > 0),
    "GIF": lambda d: save(d / "a.gif", WHITE),
    "GIF 0-1": lambda d: save(d / "a.gif", BOX),
    "bool TIFF": lambda d: save(d / "a.tif", BOX > 0),
    "fax TIFF": lambda d: save(d / "a.png", BOX > 0, format="TIFF", compression="group4").rename(d / "a.tif"),
    "white-is-zero TIFF": lambda d: save(d / "a.tif", 255 - WHITE, photometric="miniswhite"),
    "RGBA TIFF": lambda d: save(d / "a.tif", channels(0, WHITE, 0, 255), photometric="rgb"),
    "planar TIFF": lambda d: save(
        d / "a.tif", np.stack([WHITE] * 3), photometric="rgb", planarconfig="separate", metadata=None
    ),
    "palette TIFF": lambda d: save(d / "a.png", paletted(BOX, BLACK_RED), format="TIFF").rename(d / "a.tif"),
    "float TIFF": lambda d: save(d / "a.tif", BOX * np.float32(0.7) + np.float32(0.1)),
    "bool array": lambda d: save(d / "a.npy", BOX > 0),
    "int64 array": lambda d: save(d / "a.npy", WHITE.astype(np.int64)),
    "int8 array": lambda d: save(d / "a.npy", BOX.astype(np.int8)),
    "float16 array": lambda d: save(d / "a.npy", BOX.astype(np.float16)),
    "floats to 255": lambda d: save(d / "a.npy", WHITE.astype(float)),
    "floats that overshoot": lambda d: save(d / "a.nii.gz", BOX * 1.000002 - 1e-6),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_target", [False, True])
@pytest.mark.filterwarnings("error")
def test_every_form_of_one_mask(tmp_path, form, is_target):
    np.testing.assert_array_equal(read(BinaryReader(is_target), FORMS[form](tmp_path)), [BOX])


def read_arrays(folder, *arrays, is_target=False, ignore_index=None, **options):
    paths = [save(folder / f"{index}.npy", values) for index, values in enumerate(arrays)]
    return read(BinaryReader(is_target, ignored=() if ignore_index is None else (ignore_index,), **options), *paths)


@pytest.mark.parametrize(("threshold", "first"), [(0.5, 128), (0.2, 52), (0.6, 154), (0.0, 1), (1.0, 256)])
def test_an_object_pixel_is_above_the_threshold(tmp_path, threshold, first):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    forms = ramp, ramp.astype(np.uint16) * 257
    np.testing.assert_array_equal(read_arrays(tmp_path, *forms, threshold=threshold), [ramp.astype(int) >= first] * 2)


def test_a_mask_among_soft_maps_is_refused_until_an_option_says_which_it_is(tmp_path):
    soft = np.where(MOVED, 200, BOX * 90).astype(np.uint8)
    for mask in (BOX, BOX * 38):
        with pytest.raises(ValueError, match=r"0\.npy is .*1\.npy is shades.*--mixed.*--full-scale 255"):
            read_arrays(tmp_path, mask, soft)
        np.testing.assert_array_equal(read_arrays(tmp_path, mask, soft, mixed=True), [BOX, MOVED])
        np.testing.assert_array_equal(read_arrays(tmp_path, mask, soft, full_scale=255), [0 * BOX, MOVED])


def test_a_mask_means_the_same_beside_jpegs_and_other_masks(tmp_path):
    paths = [save(tmp_path / name, values) for name, values in {"a.png": BOX, "b.jpg": WHITE, "c.png": WHITE}.items()]
    np.testing.assert_array_equal(read(BinaryReader(False), *paths), [BOX] * 3)


def test_faint_soft_maps_are_empty_beside_others_and_refused_alone(tmp_path):
    faint = (BOX * 90 + MOVED * 9).astype(np.uint8)
    assert not read_arrays(tmp_path, faint, faint + BOX * 100)[0].any()
    with pytest.raises(ValueError, match=r"--soft if they are shades.*--full-scale"):
        read_arrays(tmp_path, faint)
    assert not read_arrays(tmp_path, faint, soft=True)[0].any()
    np.testing.assert_array_equal(read_arrays(tmp_path, faint.astype(np.uint16), full_scale=100), [BOX])


OTHER_BACKGROUNDS = {"purple": [(68, 1, 84), (253, 231, 36)], "white": [(255, 255, 255), (255, 0, 0)]}


@pytest.mark.parametrize("as_palette", [False, True])
@pytest.mark.parametrize("name", OTHER_BACKGROUNDS)
@pytest.mark.parametrize("mask", [BOX, 0 * BOX + np.eye(24, 40, 3, np.uint8)])
def test_another_background_is_refused_until_it_is_named(tmp_path, name, as_palette, mask):
    colours = OTHER_BACKGROUNDS[name]
    path = save(tmp_path / "a.png", paletted(mask, colours) if as_palette else np.uint8(colours)[mask])
    with pytest.raises(ValueError, match=f"--pred-background; its first pixel is {','.join(map(str, colours[0]))}"):
        read(BinaryReader(False), path)
    np.testing.assert_array_equal(read(BinaryReader(False, background=colours[0]), path), [mask])


@pytest.mark.parametrize("levels", [(0, 100, 200), (0, 128, 255), (0, 50, 170, 255), (1, 2, 2), (200, 255, 255)])
def test_a_target_of_several_levels_is_refused(tmp_path, levels):
    with pytest.raises(ValueError, match=r"0\.npy holds .* look like ids"):
        read_arrays(tmp_path, np.uint8(levels)[np.minimum(IDS + MOVED, len(levels) - 1)], is_target=True)


def test_an_anti_aliased_target_of_few_levels_is_not(tmp_path):
    edged = WHITE.copy()
    edged[8, 8:24], edged[7, 8:24] = 191, 64
    np.testing.assert_array_equal(read_arrays(tmp_path, edged, is_target=True), [BOX])


def test_with_nonzero_a_prediction_of_0_and_255_is_no_void(tmp_path):
    np.testing.assert_array_equal(read_arrays(tmp_path, WHITE, nonzero=True, ignore_index=255), [BOX])
    ids = np.where(MOVED > BOX, 255, BOX * 7)
    np.testing.assert_array_equal(read_arrays(tmp_path, ids, nonzero=True, ignore_index=255), [BOX])


def test_nonzero_with_soft_leaves_predictions_soft(tmp_path):
    np.testing.assert_array_equal(read_arrays(tmp_path, BOX * 200 + 9, nonzero=True, soft=True), [BOX])


def test_probabilities_are_not_taken_for_logits_nor_small_logits_for_probabilities(tmp_path):
    with pytest.raises(ValueError, match="Leave out --from-logits"):
        read_arrays(tmp_path, BOX * 0.9, from_logits=True)
    with pytest.raises(ValueError, match="pass --from-logits"):
        read_arrays(tmp_path, BOX * 0.6 - 0.3)


def test_each_stored_type_has_its_own_full_scale(tmp_path):
    forms = WHITE, BOX * np.uint16(65535), BOX * 0.9, BOX > 0
    np.testing.assert_array_equal(read_arrays(tmp_path, *forms), [BOX] * 4)


def test_a_threshold_makes_a_shade_of_a_predictions_one_value(tmp_path):
    assert not read_arrays(tmp_path, BOX * 100, threshold=0.4)[0].any()


def test_targets_of_0_and_1_beside_0_and_255_may_hold_void(tmp_path):
    with pytest.raises(ValueError, match=r"0\.npy.*1\.npy.*--mixed.*--ignore-index 255"):
        read_arrays(tmp_path, BOX, WHITE, is_target=True)


def test_a_wholly_transparent_picture_is_empty(tmp_path):
    path = save(tmp_path / "a.png", channels(255, 255, 255, 0 * BOX))
    assert not read(BinaryReader(False), path)[0].any()


@pytest.mark.parametrize("is_target", [False, True])
@pytest.mark.parametrize(
    ("arrays", "cure"),
    [
        ([WITH_VOID], "--ignore-index 255"),
        ([IDS], "`classes`"),
        ([IDS.astype(np.float32)], "`classes`"),
        ([np.where(MOVED, 255, IDS * 5)], "`classes`"),
        ([IDS * np.uint16(300)], "`regions`"),
        ([BOX * 8.0 - 4], "--from-logits"),
        ([np.where(BOX, np.nan, 0)], "NaN"),
    ],
)
def test_what_cannot_be_a_binary_mask(tmp_path, arrays, cure, is_target):
    with pytest.raises(ValueError, match=rf"0\.npy.*{cure}"):
        read_arrays(tmp_path, *arrays, is_target=is_target)


def test_instance_ids_past_half_scale_are_no_soft_target(tmp_path):
    ids = np.arange(200, dtype=np.uint8).reshape(10, 20)
    with pytest.raises(ValueError, match="look like ids"):
        read_arrays(tmp_path, ids, is_target=True)
    np.testing.assert_array_equal(read_arrays(tmp_path, ids, is_target=True, soft=True), [ids > 127])
    np.testing.assert_array_equal(read_arrays(tmp_path, ids, is_target=True, nonzero=True), [ids > 0])


def test_logits(tmp_path):
    logits = np.array([[-30.0, 0.0, 0.8, 0.9, 300.0]])  # log(0.7 / 0.3) is 0.847.
    assert read_arrays(tmp_path, logits, from_logits=True, threshold=0.7)[0].tolist() == [[0, 0, 0, 1, 1]]


@pytest.mark.parametrize(("object_", "void"), [(1, 255), (255, 128), (1, -1), (1, 2)])
def test_void_in_targets(tmp_path, object_, void):
    stored = np.array([0, object_, *[void] * 254])[WITH_VOID]
    np.testing.assert_array_equal(read_arrays(tmp_path, stored, is_target=True, ignore_index=void), [WITH_VOID])


@pytest.mark.parametrize("stored", [BOX, WHITE, WITH_VOID])
def test_in_a_prediction_255_is_object_unless_1_is(tmp_path, stored):
    np.testing.assert_array_equal(read_arrays(tmp_path, stored, ignore_index=255), [BOX])


def test_a_palettes_void_is_not_taken_for_object(tmp_path):
    colours = [*BLACK_RED, *[(0, 128, 0)] * 253, (224, 224, 192)]
    path = save(tmp_path / "a.png", paletted(WITH_VOID, colours))
    with pytest.raises(ValueError, match="--ignore-index 255"):
        read(BinaryReader(True), path)
    np.testing.assert_array_equal(read(BinaryReader(True, ignored=(255,)), path), [WITH_VOID])
    np.testing.assert_array_equal(read(BinaryReader(False, ignored=(255,)), path), [BOX])


def test_void_survives_being_renumbered(tmp_path):
    optimised = paletted(np.minimum(WITH_VOID, 2), [(grey,) * 3 for grey in (0, 1, 255)])
    paths = save(tmp_path / "a.gif", WITH_VOID), save(tmp_path / "a.png", optimised)
    np.testing.assert_array_equal(read(BinaryReader(True, ignored=(255,)), *paths), [WITH_VOID] * 2)


def test_every_colour_of_a_palette_is_object(tmp_path):
    path = save(tmp_path / "a.png", paletted(IDS, [*BLACK_RED, (1, 2, 3), (0, 64, 0)]))
    np.testing.assert_array_equal(read(BinaryReader(True), path), [IDS > 0])
