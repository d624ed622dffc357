import gzip
import io
import pickle

import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from tests.files.writers import BOX, IDS, png, save
from torchseg_metrics.files.decoding import decode

VOLUME = np.arange(5 * 6 * 7, dtype=np.uint8).reshape(5, 6, 7)


def only(path):
    (raster,) = decode(path)
    return raster


@pytest.mark.parametrize("name", ["a.tif", "a.TIFF", "a.npy", "a.NPY", "a.nii", "a.nii.gz", "a.NII.GZ"])
@pytest.mark.parametrize("depth", [2, 3, 4, 5])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_volumes_keep_their_axes(tmp_path, name, depth):
    np.testing.assert_array_equal(only(save(tmp_path / name, VOLUME[:depth])).values, VOLUME[:depth])


@pytest.mark.parametrize("options", [{"compression": "lzw"}, {"imagej": True}, {"byteorder": ">"}, {"ome": True}])
def test_tiff_stacks(tmp_path, options):
    values = only(save(tmp_path / "a.tif", VOLUME.astype(np.uint16), **options)).values
    np.testing.assert_array_equal(values, VOLUME)


def test_tiff_slices_appended_one_at_a_time_are_one_volume(tmp_path):
    for plane in VOLUME:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    first, *rest = map(Image.fromarray, VOLUME)
    first.save(tmp_path / "b.tif", save_all=True, append_images=rest)
    for name in ("a.tif", "b.tif"):
        np.testing.assert_array_equal(only(tmp_path / name).values, VOLUME)


@pytest.mark.parametrize(
    "values", [IDS[None], IDS[..., None], IDS[None, None], np.asfortranarray(IDS), IDS.astype(">i4")]
)
def test_arrays_become_plain(tmp_path, values):
    read = only(save(tmp_path / "a.npy", values)).values
    np.testing.assert_array_equal(read, IDS)
    assert read.flags.c_contiguous and read.flags.writeable and read.dtype.isnative


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_spacing_keeps_its_unit_and_follows_the_axes_kept(tmp_path, kind):
    image = kind(IDS[:, None, :, None], np.diag([500.0, 7000.0, 250.0, 1.0]))
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "a.nii.gz")
    raster = only(tmp_path / "a.nii.gz")
    assert (raster.shape, raster.spacing, raster.unit) == (IDS.shape, (500, 250), "µm")


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    np.testing.assert_array_equal(only(save(tmp_path / "a.png", IDS, exif=exif)).values, np.rot90(IDS, -1))


def test_a_jpeg_is_known_by_its_content(tmp_path):
    assert only(save(tmp_path / "a.png", BOX * 255, format="JPEG")).lossy
    assert only(save(tmp_path / "a.tif", BOX * 255, compression="jpeg")).lossy
    assert not only(save(tmp_path / "a.jpg", BOX * 255, format="PNG")).lossy


def test_matlab_files(tmp_path):
    people = np.empty((1, 2), object)
    people[0] = [{"Segmentation": IDS, "Boundaries": BOX}, {"Segmentation": IDS + 1, "Boundaries": BOX}]
    scipy.io.savemat(tmp_path / "a.mat", {"groundTruth": people})
    np.testing.assert_array_equal([raster.values for raster in decode(tmp_path / "a.mat")], [IDS, IDS + 1])
    np.testing.assert_array_equal(decode(tmp_path / "a.mat", level=2)[0].values, IDS + 1)
    with pytest.raises(ValueError, match="numbered 1 to 2"):
        decode(tmp_path / "a.mat", level=0)
    scipy.io.savemat(tmp_path / "b.mat", {"mask": IDS})
    np.testing.assert_array_equal(only(tmp_path / "b.mat").values, IDS)
    scipy.io.savemat(tmp_path / "c.mat", {"mask": IDS, "image": BOX})
    with pytest.raises(ValueError, match=r"c\.mat.*one variable"):
        decode(tmp_path / "c.mat")


@pytest.mark.parametrize("extension", [".png", ".jpg", ".bmp", ".gif", ".tif", ".npy", ".nii", ".nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_file_cut_short_is_named(tmp_path, extension, kept):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8)
    path = save(tmp_path / f"short{extension}", noise)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"Cannot read .*short{extension}"):
        decode(path)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None}, {"compression": "zlib"}, {"ome": True}])
@pytest.mark.parametrize("kept", [0.3, 0.5, 0.8])
def test_a_stack_cut_short_is_not_read_as_a_thinner_one(tmp_path, options, kept):
    noise = np.random.default_rng(0).integers(0, 256, (6, 64, 64), dtype=np.uint8)
    path = save(tmp_path / "short.tif", noise, **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"short\.tif"):
        decode(path)


@pytest.mark.parametrize(("name", "checksum_at"), [("a.png", -14), ("a.nii.gz", -6)])
def test_checksums_are_checked(tmp_path, name, checksum_at):
    path = save(tmp_path / name, np.tile(IDS, (20, 20)))
    content = bytearray(path.read_bytes())
    content[checksum_at] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="Cannot read"):
        decode(path)


def test_pickles_are_refused(tmp_path):
    save(tmp_path / "a.npy", np.array({"masks": IDS}), allow_pickle=True)
    (tmp_path / "b.npy").write_bytes(pickle.dumps(IDS))
    for name in ("a.npy", "b.npy"):
        with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
            decode(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("a.npy", np.zeros(5), "2D or 3D"),
        ("a.npy", np.zeros((2, 2, 2, 2)), "2D or 3D"),
        ("a.npy", np.zeros((0, 4)), "not empty"),
        ("a.npy", np.array([["a"]]), "not real numbers"),
        ("a.nii", np.zeros((4, 4, 1, 2), np.uint8), "time points or channels"),
    ],
)
def test_what_is_not_a_mask(tmp_path, name, values, cause):
    with pytest.raises(ValueError, match=cause):
        decode(save(tmp_path / name, values))


def test_an_animation_is_not_cut_down_to_its_first_frame(tmp_path):
    path = save(tmp_path / "a.gif", BOX * 255, save_all=True, append_images=[Image.fromarray(IDS * 80)])
    with pytest.raises(ValueError, match="animation"):
        decode(path)


def test_the_size_limit_is_applied_to_the_header(tmp_path):
    png(tmp_path / "a.png", BOX, 8, size=(40_000, 40_000))
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    content = io.BytesIO()
    header.write_to(content)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content.getvalue()))
    with tifffile.TiffFile(save(tmp_path / "a.tif", BOX, metadata=None), mode="r+b") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(40_000)
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**5,) * 2})
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="above the limit of 1,073,741,824"):
            decode(path)


def test_pillows_own_limit_neither_applies_nor_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert only(save(tmp_path / "a.png", BOX)).shape == BOX.shape
    assert Image.MAX_IMAGE_PIXELS == 10
