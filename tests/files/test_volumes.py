"""Voxel sizes, units and orientations, in files written by the tools that people use."""

import gzip
import tracemalloc

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from PIL import Image, ImageOps

from tests.files.writers import BOX, IDS, MOVED, save
from tests.real_masks import data_path
from torchseg_metrics.files import compare, evaluate
from torchseg_metrics.files.decoding import decode

STACK = np.zeros((8, 10, 12), np.uint8)  # z, y, x
STACK[1:3, 2:7, 3:5] = STACK[1, 2, 3:9] = 1
DEEPER = np.roll(STACK, 2, axis=0)
CUBE = np.ascontiguousarray(STACK[:, :8, :8])


def summary(pred, target, key="hausdorff_distance", **options):
    return evaluate(pred, target, metrics=[key], **options).summary[key]


def by_itk(path, stack, spacing=(0.5, 0.5, 3), like=None):
    image = SimpleITK.GetImageFromArray(stack)
    image.SetSpacing(spacing) if like is None else image.CopyInformation(SimpleITK.ReadImage(like))
    path.parent.mkdir(exist_ok=True)
    SimpleITK.WriteImage(image, path)
    return path


def hdf5(path, stack):
    with h5py.File(path, "w") as file:
        file.create_dataset("masks/cells", data=stack, compression="gzip").attrs["element_size_um"] = [3, 0.5, 0.5]
    return path


def ome(path, stack, **sizes):
    sizes = sizes or {"PhysicalSizeZ": 3000, "PhysicalSizeZUnit": "nm"}
    return save(path, stack, ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, **sizes})


WRITERS = {
    "a.tif": lambda path, stack: save(
        path, stack, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "spacing": 3, "unit": "micron"}
    ),
    "a.ome.tif": ome,
    "a.h5": hdf5,
    **dict.fromkeys(["a.nii.gz", "a.nrrd", "a.seg.nrrd", "a.nhdr", "a.mha", "a.mhd"], by_itk),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_shift_of_two_slices_is_six_units(tmp_path, name):
    for side, stack in (("pred", DEEPER), ("gt", STACK)):
        (tmp_path / side).mkdir()
        WRITERS[name](tmp_path / side / name, stack)
    report = evaluate(tmp_path / "pred", tmp_path / "gt", metrics=["hausdorff_distance", "surface_dice"])
    is_scan = WRITERS[name] is by_itk
    assert (report.summary["hausdorff_distance"], report.notes) == (6, [])
    took_effect = [report.settings[key] for key in ("unit", "voxel_size", "tolerance")]
    assert took_effect == (["mm", [0.5, 0.5, 3], 2] if is_scan else ["µm", [3, 0.5, 0.5], 2])


def in_microns(path, stack):
    image = nibabel.Nifti1Image(stack.T, np.diag([-500, -500, 3000, 1]))
    image.header["xyzt_units"] = 3 + 128  # with a unit of time that is not one
    path.parent.mkdir(exist_ok=True)
    image.to_filename(path)
    return path


def test_a_run_has_one_unit_and_a_pair_the_targets(tmp_path):
    pred, target = by_itk(tmp_path / "pred/a.nrrd", DEEPER), in_microns(tmp_path / "gt/a.nii", STACK)
    with pytest.raises(ValueError, match=r"0\.5 x 0\.5 x 3 and 500 x 500 x 3000 µm"):
        summary(pred, target)  # This NRRD names no unit.
    pred.unlink()
    assert summary(by_itk(tmp_path / "pred/a.nii", DEEPER), target) == 6000
    by_itk(tmp_path / "pred/b.mha", DEEPER), by_itk(tmp_path / "gt/b.nrrd", STACK)
    with pytest.raises(ValueError, match=r"b\.mha is in mm, but .*a\.nii in µm.*--unit"):
        summary(pred.parent, target.parent)
    reports = [evaluate(pred.parent, target.parent, metrics=["hd95"], unit=unit) for unit in ("mm", "um")]
    assert [len(report.images) for report in reports] == [2, 2]
    assert reports[1].summary["hd95"] == pytest.approx(1000 * reports[0].summary["hd95"])
    with pytest.raises(ValueError, match="unit is mm in A and µm in B"):
        compare(*reports)


def test_the_affine_wins_over_pixdim_and_any_letter_case_is_read(tmp_path):
    for name, stack in (("p", DEEPER), ("t", STACK)):
        image = nibabel.Nifti1Image(stack, np.diag([3, 1, 1, 1]))
        image.update_header()
        content = bytearray(image.to_bytes())
        content[80:84] = np.float32(1).tobytes()  # pixdim[1]
        (tmp_path / f"{name}.Nii.gz").write_bytes(gzip.compress(content))
    assert summary(tmp_path / "p.Nii.gz", tmp_path / "t.Nii.gz") == 6


OBLIQUE = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2, 0.1, -0.3) * [3, 0.5, 0.7], [10, -20, 5])


@pytest.mark.parametrize("codes", ["LPS", "SAR", "ILA", "PRI"])
def test_a_prediction_in_another_orientation_is_scored(tmp_path, codes):
    image = nibabel.Nifti1Image(DEEPER, OBLIQUE)
    image.as_reoriented(ornt_transform(io_orientation(OBLIQUE), axcodes2ornt(codes))).to_filename(tmp_path / "p.nii")
    target = save(tmp_path / "t.nii", STACK, affine=OBLIQUE)
    SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "p.nii"), tmp_path / "p.nrrd")
    assert [summary(tmp_path / name, target) for name in ("p.nii", "p.nrrd")] == pytest.approx([6, 6])


def test_a_header_that_itk_copied_from_a_target_with_two_transforms(tmp_path):
    image = nibabel.Nifti1Image(STACK.T, None)
    image.set_qform(np.diag([1, 1, 3, 1]), code=1)
    image.set_sform(nibabel.affines.from_matvec(np.diag([1, 1, 3]), [40, 0, 0]), code=2)
    image.to_filename(target := tmp_path / "t.nii.gz")
    pred = by_itk(tmp_path / "p.nii.gz", DEEPER, like=target)
    assert not np.allclose(nibabel.load(pred).affine, nibabel.load(target).affine)
    assert summary(pred, target) == 6


def test_a_lost_header_is_refused_until_it_is_ignored(tmp_path):
    pair = save(tmp_path / "p.nii", DEEPER), save(tmp_path / "t.nii", STACK, affine=OBLIQUE)
    with pytest.raises(ValueError, match="--ignore-geometry"):
        summary(*pair)
    assert summary(*pair, ignore_geometry=True) == pytest.approx(6)


@pytest.mark.parametrize("stack", [CUBE, STACK])
@pytest.mark.parametrize("name", ["p.tif", "p.npy"])
def test_axes_of_unknown_order_are_refused_until_it_is_given(tmp_path, stack, name):
    pair = save(tmp_path / name, stack), by_itk(tmp_path / "t.nii.gz", stack)
    with pytest.raises(ValueError, match=r"ass --reverse-axes"):
        summary(*pair)
    assert summary(*pair, "iou", reverse_axes=True) == 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiffs_orientation_is_applied_as_a_pngs_is(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    shown = np.array(ImageOps.exif_transpose(Image.open(save(tmp_path / "a.png", IDS, exif=exif))))
    path = save(tmp_path / "a.tif", IDS, extratags=[(274, "H", 1, orientation, True)])
    np.testing.assert_array_equal(decode(path)[0].values, shown)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("a.npy", np.eye(3, dtype=np.uint8)[IDS % 3], {}),
        ("a.npy", np.eye(9, dtype=np.float32)[IDS].transpose(2, 0, 1), {}),
        ("a.npy", np.stack([BOX * 255] * 3, axis=-1), {}),
        ("a.tif", np.stack([BOX, MOVED]), {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("a.tif", np.stack([BOX, MOVED] * 3), {"imagej": True, "metadata": {"axes": "TYX"}}),
        ("a.ome.tif", np.stack([BOX, MOVED]), {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_channels_are_not_depth_unless_three_sizes_say_so(tmp_path, name, values, options):
    path = save(tmp_path / name, values, **options)
    with pytest.raises(ValueError, match=r"seems to hold .*--spacing"):
        summary(path, path)
    assert summary(path, path, spacing=[1, 1, 1]) == 0


def test_real_nrrd_metaimage_hdf5_and_imagej_files():
    def classes(name, count):
        path = data_path("formats", name)
        return evaluate(path, path, mode="classes", num_classes=count, metrics=["iou"])

    segments = classes("Segmentation.seg.nrrd", 8)
    assert segments.per_class["iou"] == [1] * 8 and segments.images[0]["name"] == "Segmentation"
    assert segments.settings["voxel_size"] == pytest.approx([3.046876, 3.046876, 10])
    assert classes("0_10_UInt8.mha", 10).per_class["iou"] == [1] * 10
    assert decode(data_path("formats", "bat-cochlea_sub25.tif"))[0].shape == (29, 39, 30)
    for name, cause in (
        ("SegmentationOverlapping.seg.nrrd", "several layers"),
        ("sample_patch.h5", "one array.*'raw'"),
    ):
        with pytest.raises(ValueError, match=cause):
            classes(name, 8)


@pytest.mark.parametrize("options", [{"mode": "classes", "labels": [1, 2, 5]}, {"mode": "regions"}])
def test_a_real_geotiffs_nodata_is_void(tmp_path, options):
    target = data_path("formats", "slope_classes.tif")
    values = tifffile.imread(target)
    assert (values < 0).any()
    pred = save(tmp_path / "p.png", np.where(values < 0, 5, values).astype(np.uint8))
    assert summary(pred, target, "variation_of_information", **options) == 0


@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_nodata_in_a_binary_mask(tmp_path, nodata):
    values = np.where(MOVED > BOX, nodata, BOX.astype(np.float32))
    target = save(tmp_path / "t.tif", values, extratags=[(42113, "s", 0, str(nodata), True)])
    assert summary(save(tmp_path / "p.png", MOVED), target, "iou") == 0.75


def test_ids_survive_archives_webp_and_a_pgms_own_white(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", mask=np.asfortranarray(IDS))
    (tmp_path / "a.pgm").write_bytes(b"P5 40 24 3\n" + IDS.tobytes())
    save(tmp_path / "a.webp", IDS, lossless=True)
    target = save(tmp_path / "t.png", IDS)
    for name in ("a.npz", "a.pgm", "a.webp"):
        assert summary(tmp_path / name, target, "pixel_accuracy", mode="classes", num_classes=4) == 1
    np.savez(tmp_path / "b.npz", mask=IDS, image=BOX)
    for path, cause in ((tmp_path / "b.npz", "one array"), (save(tmp_path / "b.webp", IDS), "lossy")):
        with pytest.raises(ValueError, match=cause):
            summary(path, target, mode="classes", num_classes=4)


@pytest.mark.parametrize("name", ["a.tif", "a.nrrd", "a.mha", "a.h5", "a.webp", "a.pgm"])
def test_more_formats_cut_short(tmp_path, name):
    noise, path = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8), tmp_path / name
    if name in ("a.tif", "a.webp", "a.pgm"):
        save(path, noise, **{"compression": "jpeg"} if name == "a.tif" else {})
    else:
        WRITERS[name](path, noise[None])
    path.write_bytes(path.read_bytes()[: int(0.8 * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        decode(path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.npy", "a.nrrd"])
def test_a_header_that_claims_too_much_takes_no_memory(tmp_path, name):
    header, path = nibabel.Nifti1Header(), tmp_path / name
    header.set_data_shape((512, 512, 512))
    content = header.binaryblock + bytes(104)
    if name == "a.nrrd":
        content = b"NRRD0004\ntype: float\ndimension: 3\nsizes: 512 512 512\nendian: little\nencoding: raw\n\n"
    path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    if name == "a.npy":
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (512,) * 3})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="cut short: its header claims"):
            decode(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
