import numpy as np
import pytest
from PIL import Image

from tests.files.writers import BOX, IDS, channels, paletted, png, read, save
from torchseg_metrics.files.ids import ClassReader, RegionReader

COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 128)], np.uint8)
TABLE = {tuple(colour): id_ for id_, colour in enumerate(COLOURS.tolist())}

FORMS = {
    "grey": lambda d: save(d / "a.png", IDS),
    "2-bit": lambda d: png(d / "a.png", IDS, 2),
    "4-bit": lambda d: png(d / "a.png", IDS, 4),
    "16-bit": lambda d: png(d / "a.png", IDS, 16),
    "16-bit RGB": lambda d: png(d / "a.png", channels(IDS, IDS, IDS), 16),
    "grey as RGB": lambda d: save(d / "a.png", channels(IDS, IDS, IDS)),
    "grey and alpha": lambda d: save(d / "a.png", channels(IDS, 255)),
    "palette": lambda d: save(d / "a.png", paletted(IDS, COLOURS)),
    "grey palette for show": lambda d: save(d / "a.png", paletted(IDS, [(80 * i,) * 3 for i in range(4)])),
    "grey ids made a palette": lambda d: save(d / "a.png", paletted(np.minimum(IDS, 2), [(i,) * 3 for i in (0, 1, 3)])),
    "placeholder palette": lambda d: save(d / "a.png", paletted(IDS, [(0, 0, 0)] * 4)),
    "GIF": lambda d: save(d / "a.gif", IDS),
    "BMP": lambda d: save(d / "a.bmp", IDS),
    "float NIfTI": lambda d: save(d / "a.nii.gz", IDS * np.float32(1.0000001)),
    "uint64 array": lambda d: save(d / "a.npy", IDS.astype(np.uint64)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_class_map(tmp_path, form):
    (labels,) = read(ClassReader(range(4)), FORMS[form](tmp_path))
    np.testing.assert_array_equal(labels, IDS)
    assert labels.dtype == np.uint8


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_partition(tmp_path, form):
    (labels,) = read(RegionReader(), FORMS[form](tmp_path))
    np.testing.assert_array_equal(np.unique(labels, return_inverse=True)[1].reshape(IDS.shape), np.minimum(IDS, 2))
    assert labels[0, 0] == 0


@pytest.mark.parametrize("image", [BOX > 0, paletted(BOX, [(0,) * 3, (255,) * 3])])
def test_black_and_white_are_classes_0_and_1(tmp_path, image):
    np.testing.assert_array_equal(read(ClassReader(range(2), (255,)), save(tmp_path / "a.png", image)), [BOX])


def test_colours(tmp_path):
    rgb = Image.fromarray(COLOURS[IDS])
    paths = [
        save(tmp_path / "rgb.png", rgb),
        save(tmp_path / "rgba.png", rgb.convert("RGBA")),
        save(tmp_path / "renumbered.png", paletted(3 - IDS, COLOURS[::-1])),
        save(tmp_path / "rgb.gif", rgb),
        save(tmp_path / "ids.png", IDS),
        save(tmp_path / "ids.gif", IDS),
    ]
    np.testing.assert_array_equal(read(ClassReader(range(4), colours=TABLE), *paths), [IDS] * len(paths))


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_picture_with_only_grey_classes_still_goes_through_the_colours(tmp_path, name):
    path = save(tmp_path / name, COLOURS[BOX * 3])
    np.testing.assert_array_equal(read(ClassReader(range(4), colours=TABLE), path), [BOX * 3])


def test_colours_do_not_hide_what_a_palette_leaves_out(tmp_path):
    void = np.where(BOX, 255, IDS)
    paths = (
        save(tmp_path / "short.png", paletted(void, [*COLOURS, *[(1, 2, 3)] * 17])),
        save(tmp_path / "placeholder.png", paletted(void, [(0, 0, 0)] * 256)),
    )
    np.testing.assert_array_equal(read(ClassReader(range(4), (255,), TABLE), *paths), [void] * 2)


def test_palettes_numbered_afresh_in_each_file_are_refused(tmp_path):
    paths = save(tmp_path / "a.png", paletted(IDS, COLOURS)), save(tmp_path / "b.png", paletted(3 - IDS, COLOURS[::-1]))
    with pytest.raises(ValueError, match=r"b\.png.*a\.png.*--colors"):
        read(ClassReader(range(4)), *paths)


def test_sparse_ids_and_void(tmp_path):
    path = save(tmp_path / "a.npy", np.array([[0, 70_000, 26, -1]]))
    reader = ClassReader([0, 70_000, 26], (-1,))
    assert read(reader, path)[0].tolist() == [[0, 1, 2, reader.void]]
    assert reader.void not in range(3)


def test_more_classes_than_a_byte_holds(tmp_path):
    ids = np.array([[0, 255, 846, 65535]], np.uint16)
    reader = ClassReader(range(847), (65535,))
    assert read(reader, save(tmp_path / "a.png", ids))[0].tolist() == [[0, 255, 846, reader.void]]


@pytest.mark.parametrize(
    ("name", "values", "reader", "message"),
    [
        ("a.jpg", IDS, ClassReader(range(4)), "JPEG"),
        ("a.jpg", IDS, RegionReader(), "JPEG"),
        ("a.png", IDS, ClassReader(range(3)), "id 3, but the 3 classes"),
        ("a.png", BOX * 255, ClassReader(range(2)), "id 255.*--ignore-index"),
        ("a.png", IDS, ClassReader([1, 3]), "id 0.*--labels"),
        ("a.png", COLOURS[IDS], ClassReader(range(4)), r"\(128, 0, 0\).*--colors"),
        ("a.png", COLOURS[IDS] + BOX[..., None], ClassReader(range(4), colours=TABLE), r"\(129, 1, 1\)"),
        ("a.png", channels(0, BOX * 255), ClassReader(range(4)), "id 255"),
        ("a.npy", IDS / 4, ClassReader(range(4)), "0.25, which is not an id"),
        ("a.npy", np.where(BOX, np.nan, 0), RegionReader(), "nan, which is not an id"),
        ("a.npy", np.where(BOX, np.inf, 0), RegionReader(), "inf, which is not an id"),
    ],
)
def test_refusals_name_the_file_and_the_value(tmp_path, name, values, reader, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(reader, save(tmp_path / name, values))


def test_every_colour_is_a_region_and_greys_keep_their_value(tmp_path):
    colours = np.array([[(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 1, 0)]], np.uint8)
    ids = read(RegionReader(), save(tmp_path / "a.png", colours))[0][0].tolist()
    assert ids[:2] == [0, 255] and len(set(ids)) == 6
