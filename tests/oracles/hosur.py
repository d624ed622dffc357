"""HOG, upright SURF and HOSUR for one image, pixel by pixel and box by box."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

from tests.oracles.geometry import boundary_map

OCTAVES = {2: (9, 15, 21, 27), 4: (15, 27, 39, 51), 8: (27, 51, 75, 99)}


def hog(image):
    """(blocks_y, blocks_x, 36)."""
    edged = np.pad(image.astype(float), 1, mode="edge")
    gx, gy = edged[1:-1, 2:] - edged[1:-1, :-2], edged[2:, 1:-1] - edged[:-2, 1:-1]
    rows, columns = (max(2, math.ceil(size / 8)) for size in image.shape)
    cells = np.zeros((rows, columns, 9))
    for y, x in np.argwhere((gx != 0) | (gy != 0)):
        angle = math.atan(gy[y, x] / gx[y, x]) if gx[y, x] else -math.pi / 2
        cells[y // 8, x // 8, int((angle / math.pi + 0.5) * 9) % 9] += math.hypot(gx[y, x], gy[y, x])
    features = np.zeros((rows - 1, columns - 1, 36))
    for y, x in np.ndindex(rows - 1, columns - 1):
        block = cells[y : y + 2, x : x + 2].ravel()
        features[y, x] = (block + 1e-6) / (block.sum() + 1e-6)
    return features


def box_sums(image):
    """A function that sums boxes of the image, which is zero outside. Corners may be arrays."""
    table = np.pad(image.cumsum(0).cumsum(1), ((1, 0), (1, 0)))

    def box(top, left, height, width):
        y0, y1 = np.clip(top, 0, image.shape[0]), np.clip(top + height, 0, image.shape[0])
        x0, x1 = np.clip(left, 0, image.shape[1]), np.clip(left + width, 0, image.shape[1])
        return table[y1, x1] - table[y0, x1] - table[y1, x0] + table[y0, x0]

    return box


def hessian_responses(box, y, x, size):
    """100 * size^4 times the response, which is a whole number for a binary image."""
    lobe = size // 3

    def centred(height, width):
        return box(y - height // 2, x - width // 2, height, width)

    dxx = centred(2 * lobe - 1, size) - 3 * centred(2 * lobe - 1, lobe)
    dyy = centred(size, 2 * lobe - 1) - 3 * centred(lobe, 2 * lobe - 1)
    dxy = box(y - lobe, x - lobe, lobe, lobe) + box(y + 1, x + 1, lobe, lobe)
    dxy = dxy - box(y - lobe, x + 1, lobe, lobe) - box(y + 1, x - lobe, lobe, lobe)
    return 100 * dxx * dyy - 81 * dxy**2


def surf_keypoints(image, max_keypoints=128, threshold=1e-4):
    """[(size, y, x)], strongest first."""
    box, found = box_sums(image), []
    for step, sizes in OCTAVES.items():
        y, x = np.mgrid[0 : image.shape[0] : step, 0 : image.shape[1] : step]
        scaled = [hessian_responses(box, y, x, size) for size in sizes]
        layers = np.stack([layer / (100 * size**4) for layer, size in zip(scaled, sizes, strict=True)])
        for k in (1, 2):
            for i, j in np.argwhere(layers[k] > threshold):
                around = layers[k - 1 : k + 2, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2]
                if layers[k, i, j] >= around.max():
                    strength = Fraction(scaled[k][i, j].item()) / sizes[k] ** 4
                    found.append((-strength, sizes[k], int(i * step), int(j * step)))
    return [keypoint[1:] for keypoint in sorted(found)[:max_keypoints]]


def surf_descriptors(image, keypoints):
    """(K, 64)."""
    box, descriptors = box_sums(image), np.zeros((len(keypoints), 64))
    i, j = np.mgrid[:20, :20]
    weight = np.exp(-((i - 9.5) ** 2 + (j - 9.5) ** 2) / (2 * 3.3**2))
    for descriptor, (size, centre_y, centre_x) in zip(descriptors, keypoints, strict=True):
        y, x = centre_y + (2 * i - 19) * size // 15 + 1, centre_x + (2 * j - 19) * size // 15 + 1
        r = (4 * size + 15) // 30
        dx = weight * (box(y - r, x, 2 * r, r) - box(y - r, x - r, 2 * r, r))
        dy = weight * (box(y, x - r, r, 2 * r) - box(y - r, x - r, r, 2 * r))
        descriptor[:] = [
            values[top : top + 5, left : left + 5].sum()
            for top, left in product(range(0, 20, 5), repeat=2)
            for values in (dx, dy, abs(dx), abs(dy))
        ]
        descriptor /= np.linalg.norm(descriptor) or 1
    return descriptors


def hosur_parts(pred, target, valid, *, max_keypoints=128):
    pred, target = boundary_map(pred, valid), boundary_map(target, valid)
    keypoints = surf_keypoints(target, max_keypoints)
    differences = surf_descriptors(pred, keypoints) - surf_descriptors(target, keypoints)
    return np.array([np.mean((hog(pred) - hog(target)) ** 2), np.mean(differences**2) if keypoints else 0])


def hosur(pred, target, valid, **options):
    return hosur_parts(pred, target, valid, **options).mean()
