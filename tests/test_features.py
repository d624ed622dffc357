import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import hog as skimage_hog
from skimage.segmentation import find_boundaries

from tests import oracles
from tests.measures.checks import BACKENDS, assert_close
from tests.measures.rectangles import UNALIGNED
from tests.real_masks import davis_pair, read
from tests.strategies import PLANES, cases, paint, some_options
from torchseg_metrics import features


@st.composite
def images(draw):
    """Two binary or grey images. Greys are multiples of 1/8, so that equal sums are equal in any order."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    shape, dtype = draw(PLANES | st.just((90, 111))), draw(st.sampled_from([bool, np.float32, np.float64]))
    levels = np.array([0, 1]) if dtype is bool else np.arange(9) / 8
    return np.stack([paint(rng, shape, levels) for _ in range(2)]).astype(dtype)


def texture(seed, size=192):
    """Smooth random greys from 0 to 1."""
    image = ndimage.gaussian_filter(np.random.default_rng(seed).random((size, size)), 4)
    return (image - image.min()) / np.ptp(image)


@given(cases(any_ids=True, references=False))
def test_boundary_map_matches_the_oracle(device, case):
    labels, void = case.targets[0], case.options.get("ignore_index")
    expected = oracles.geometry.boundary_map(labels, labels != void)
    for backend in BACKENDS.values():
        with backend():
            actual = features.boundary_map(torch.tensor(labels, device=device)[None], ignore_index=void)
        assert torch.equal(actual.cpu(), torch.tensor(expected)[None])


def test_boundary_map_agrees_with_scikit_image():
    labels = read("ade20k", "gt", "ADE_val_00000003.png")
    assert np.array_equal(features.boundary_map(torch.tensor(labels)[None])[0], find_boundaries(labels))


@given(images())
def test_hog_matches_the_oracle(device, batch):
    for backend in BACKENDS.values():
        with backend():
            actual = features.hog(torch.tensor(batch, device=device))
        assert_close(actual, [oracles.hosur.hog(image) for image in batch], rtol=1e-5)


@pytest.mark.parametrize("kind", ["texture", "real boundary"])
def test_hog_agrees_with_scikit_image(kind):
    image = texture(0) if kind == "texture" else find_boundaries(davis_pair("camel_00029.png")[1][:, :848])
    image = np.pad(image, 8)  # The two treat the image's edge differently.
    ours = features.hog(torch.tensor(image)[None])[0].numpy()
    # Its bins start a quarter turn after ours, so it reads the image turned by as much.
    theirs = skimage_hog(np.rot90(image, -1) * 255.0, cells_per_block=(2, 2), block_norm="L1", feature_vector=False)
    theirs = np.rot90(np.rot90(theirs), axes=(2, 3)).reshape(ours.shape)
    empty = theirs.sum(-1) == 0
    assert_close(ours[~empty], theirs[~empty], atol=2e-5)
    assert (ours[empty] == 1).all()


def test_keypoints_of_a_rectangle():
    (keypoints,) = features.surf_keypoints(features.boundary_map(torch.tensor(UNALIGNED)[None]))
    assert keypoints.shape == (128, 3)
    assert keypoints[0].tolist() == [21, 28, 44]
    assert keypoints.any(1).tolist() == [True] * 38 + [False] * 90


@settings(max_examples=30)
@given(images(), some_options(max_keypoints=[1, 9, 300], threshold=[1e-5, 0.003]))
def test_surf_matches_the_oracle(device, batch, options):
    count = options.get("max_keypoints", 128)
    keypoints, descriptors = np.zeros((2, count, 3), int), np.zeros((2, count, 64))
    for index, image in enumerate(batch.astype(float)):
        if found := oracles.hosur.surf_keypoints(image, **options):
            keypoints[index, : len(found)] = found
            descriptors[index, : len(found)] = oracles.hosur.surf_descriptors(image, found)
    batch = torch.tensor(batch, device=device)
    for backend in BACKENDS.values():
        with backend():
            actual = features.surf_keypoints(batch, **options)
            assert actual.tolist() == keypoints.tolist()
            assert_close(features.surf_descriptors(batch, actual), descriptors, atol=1e-6)


def test_keypoints_of_blobs_agree_with_mahotas():
    from mahotas.features import surf as mahotas_surf

    y, x = np.mgrid[:256, :256]
    blobs = [(80, 72, 3.5), (88, 176, 4.5), (176, 96, 6)]
    image = sum(np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / (2 * sigma**2)) for cy, cx, sigma in blobs)
    theirs = mahotas_surf.interest_points(image * 255, threshold=100)[:, :2]
    (ours,) = features.surf_keypoints(torch.tensor(image)[None], threshold=1e-3)
    assert {(y, x) for size, y, x in ours.tolist() if size} == set(map(tuple, theirs.round().tolist()))
    assert len(theirs) == len(blobs)


def test_orientations_and_descriptors_resemble_those_of_mahotas():
    from mahotas.features import surf as mahotas_surf

    # Its sample positions and weights differ a little from ours, so only likeness can be asked.
    image = torch.tensor(texture(3, size=256))
    keypoints = torch.tensor([[(15, y, x) for y in range(64, 200, 24) for x in range(64, 200, 24)]])
    points = np.array([(y, x, 2.0, 1, 1) for _, y, x in keypoints[0].tolist()])
    theirs = torch.tensor(mahotas_surf.descriptors(image.numpy() * 255, points))
    angles, descriptors = theirs[None, :, 5], theirs[:, 6:]

    # Its angles run the other way, from straight up.
    assert torch.cos(features.surf_orientations(image, keypoints) + angles + np.pi / 2).median() > 0.99
    # It lists the groups backwards, and dy before dx.
    ours = features.surf_descriptors(image, keypoints, angles=np.pi - angles).view(-1, 16, 2, 2).flip(1, 3)
    likeness = ours.flatten(1).double() @ descriptors.T
    assert likeness.diagonal().min() > 0.9
    assert (likeness.argmax(1) == torch.arange(len(points))).float().mean() > 0.9


def test_orientations_and_descriptors_follow_a_quarter_turn():
    image = torch.tensor(texture(1))[None]
    keypoints = features.surf_keypoints(image, max_keypoints=40)
    size, y, x = keypoints.unbind(-1)
    turned, turned_keypoints = image.rot90(-1, (1, 2)), torch.stack([size, x, 191 - y], -1)
    angles = features.surf_orientations(image, keypoints)
    turned_angles = features.surf_orientations(turned, turned_keypoints)
    assert torch.sin(turned_angles - angles).median() > 0.99

    def likeness(before, after):
        before = features.surf_descriptors(image, keypoints, angles=before)
        return (before * features.surf_descriptors(turned, turned_keypoints, angles=after)).sum(-1).median()

    assert likeness(angles, turned_angles) > 0.95
    assert likeness(None, None) < 0.7


def test_a_window_at_angle_zero_is_upright():
    image = torch.tensor(texture(2))[None]
    keypoints = features.surf_keypoints(image)
    at_zero = features.surf_descriptors(image, keypoints, angles=torch.zeros(keypoints.shape[:2]))
    assert_close(at_zero, features.surf_descriptors(image, keypoints), atol=1e-6)
