"""Batches of label maps for property tests. Hypothesis picks the structure, and a seed paints it."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st


@dataclass
class Case:
    preds: list
    targets: list
    options: dict

    def tensors(self, device="cpu"):
        """(preds, target), each one tensor, or a list where sizes differ."""
        return as_batch(self.preds, device), as_batch(self.targets, device)


def as_batch(arrays, device="cpu"):
    tensors = [torch.tensor(np.ascontiguousarray(array), device=device) for array in arrays]
    return torch.stack(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors


def random_box(rng, shape):
    starts = rng.integers(0, shape)
    return tuple(map(slice, starts, rng.integers(starts, shape) + 1))


def boxes(rng, shape, labels, count=5):
    """Long runs, with straight edges that make many distances and block errors tie."""
    image = np.full(shape, labels[0])
    for _ in range(count):
        image[random_box(rng, shape)] = rng.choice(labels[1:] if rng.random() < 0.8 else labels)
    return image


def discs(rng, shape, labels, count=4):
    image = np.full(shape, labels[0])
    for _ in range(count):
        offsets = np.moveaxis(np.indices(shape), 0, -1) - rng.integers(0, shape)
        image[np.linalg.norm(offsets, axis=-1) < rng.uniform(1, 1 + max(shape) / 3)] = rng.choice(labels[1:])
    return image


def noise(rng, shape, labels):
    return rng.choice(labels, shape)


def checkerboard(rng, shape, labels):
    return rng.choice(labels, 2, replace=False)[(np.indices(shape) // rng.integers(1, 5)).sum(0) % 2]


def corner(rng, shape, labels):
    """One small object, far from that of another such image."""
    image = np.full(shape, labels[0])
    image[tuple(np.s_[:3] if rng.random() < 0.5 else np.s_[-3:] for _ in shape)] = labels[-1]
    return image


def constant(rng, shape, labels):
    return np.full(shape, rng.choice(labels))


def paint(rng, shape, labels):
    painter = rng.choice([boxes, boxes, boxes, discs, discs, discs, noise, checkerboard, corner, constant])
    return painter(rng, shape, labels)


def predict(rng, target, labels):
    """An unrelated image, or the target after the kinds of mistake that models make."""
    if rng.random() < 0.35:
        return paint(rng, target.shape, labels)
    pred = np.roll(target, rng.integers(-3, 4, target.ndim) * (rng.random() < 0.7), range(target.ndim))
    if rng.random() < 0.5:
        pred[random_box(rng, target.shape)] = rng.choice(labels)
    speckles = rng.random(target.shape) < rng.choice([0, 0, 0.02, 0.2])
    return np.where(speckles, noise(rng, target.shape, labels), pred)


def void_pixels(rng, shape):
    """Any of: a hole, specks, a line across the image, padding; now and then, everything."""
    void = rng.random(shape) < rng.choice([0, 0.1, 0.4, 1], p=[0.6, 0.25, 0.1, 0.05])
    if rng.random() < 0.4:
        void[random_box(rng, shape)] = True
    for axis, size in enumerate(shape):
        if size > 1 and rng.random() < 0.3:
            np.moveaxis(void, axis, 0)[rng.integers(size)] = True
        if size > 1 and rng.random() < 0.3:
            np.moveaxis(void, axis, 0)[rng.integers(size // 2, size) :] = True
    return void


SMALL = st.tuples(st.integers(1, 40), st.integers(1, 50))
TINY = st.tuples(st.integers(1, 5), st.integers(1, 7))
# Past the sizes at which kernels change route: 32-pixel runs, 64-bit words, long searches.
WIDE = st.tuples(st.sampled_from([1, 2, 13, 27]), st.sampled_from([63, 64, 65, 97, 128, 201, 259]))
TALL = st.tuples(st.sampled_from([65, 130, 203]), st.sampled_from([1, 3, 19]))
PLANES = st.one_of(SMALL, WIDE, TINY, TALL)
VOLUMES = st.one_of(
    st.tuples(st.integers(1, 9), st.integers(1, 11), st.integers(1, 13)),
    st.permutations([3, 5, 70]).map(tuple),
)
# Sums of their squares are exact in binary, so a distance that equals a tolerance does so on every device.
SPACINGS = [0.25, 0.5, 1.0, 1.5, 2.0, 3.25]
IDS = [0, 1, 2, -1, -7, 254, 256, 65535, 2**31, 2**40, 2**40 + 1, -(2**40), 2**63 - 1, -(2**63)]


@st.composite
def cases(draw, *, planes=PLANES, volumes=False, any_ids=False, multilabel=False, spacing=False, references=True):
    """A batch and its input options. Each flag allows a feature; it does not force it."""
    plane, volume = draw(planes), draw(VOLUMES)
    # Hypothesis often varies one draw and keeps the rest; this way any change paints a new batch.
    rng = np.random.default_rng([draw(st.integers(0, 2**32 - 1)), *plane, *volume])
    dims = 3 if volumes and rng.random() < 0.35 else 2
    options = {"spatial_dims": 3} if dims == 3 else {}
    shapes = [volume if dims == 3 else plane] * rng.integers(1, 4)
    if rng.random() < 0.2:
        shapes.append(draw(VOLUMES if dims == 3 else planes))

    kind = rng.choice(["binary", "classes", "classes"] + ["ids"] * 2 * any_ids + ["multilabel"] * multilabel)
    labels, channels = np.array([0, 1]), ()
    if kind == "ids":
        labels = rng.choice(IDS, 5, replace=False)
    elif kind == "classes":
        options["num_classes"] = count = int(rng.choice([2, 3, 5, 19, 300], p=[0.2, 0.3, 0.2, 0.15, 0.15]))
        labels = np.arange(count) if count < 300 else np.array([0, 1, 253, 254, 255, 256, 299])
    elif kind == "multilabel":
        channels = (int(rng.integers(2, 4)),)
        options |= {"multilabel": True, "num_classes": channels[0]}
    if "num_classes" in options and rng.random() < 0.3:
        options["include_background"] = False
    if rng.random() < 0.6:
        options["ignore_index"] = int(rng.choice([255, 255, -1, -100] + [0, 1] * (kind == "classes")))
    if references and rng.random() < 0.25:
        options["multi_reference"] = True
    if spacing and rng.random() < 0.6:
        options["spacing"] = rng.choice(SPACINGS, dims if rng.random() < 0.5 else (len(shapes), dims)).tolist()

    def painted_pair(shape):
        targets = [paint(rng, shape, labels) for _ in range(channels[0] if channels else 1)]
        preds = [predict(rng, target, labels) for target in targets]
        return (np.stack(preds), np.stack(targets)) if channels else (preds[0], targets[0])

    preds, targets = [], []
    for shape in shapes:
        pred, target = painted_pair(shape)
        several = [target] + [painted_pair(shape)[0] for _ in range(rng.integers(3))]
        if "ignore_index" in options:
            several = [np.where(void_pixels(rng, shape), options["ignore_index"], one) for one in several]
            if rng.random() < 0.3:
                pred[(..., *random_box(rng, shape))] = options["ignore_index"]
        preds.append(pred)
        targets.append(np.stack(several) if "multi_reference" in options else several[0])
    return Case(preds, targets, options)


def some_options(**choices):
    """Any subset of the options, each with one of its listed values."""
    return st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in choices.items()})
