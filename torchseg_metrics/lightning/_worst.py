"""The few worst images of an epoch, chosen on the device."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from torchseg_metrics.core import ids as image_ids
from torchseg_metrics.core.ids import Id, Ids
from torchseg_metrics.core.state import appended
from torchseg_metrics.lightning._ranks import from_all_ranks
from torchseg_metrics.plots._scenes import Scenes, joined


class _Held(NamedTuple):
    """Worst first."""

    badness: Tensor
    numbers: Tensor
    """How many images came before each one."""
    scenes: Scenes


class WorstImages:
    """Holds at most `count` images. The host never learns which until `collect`, so `add` never waits."""

    def __init__(self, count: int, higher_is_better: bool) -> None:
        self.count, self._sign = count, -1 if higher_is_better else 1
        self.held: _Held | None = None
        self._seen = 0
        self._ids: list[Tensor] = []

    def _worst_of(self, badness: Tensor, numbers: Tensor, scenes: Scenes) -> _Held:
        places = badness.argsort(descending=True, stable=True)[: self.count]
        return _Held(badness[places], numbers[places], scenes.take(places))

    def add(self, scores: Tensor, ids: Ids | None, read: Callable[[], Iterable[Scenes]]) -> None:
        """Offer a batch, with its (N,) scores. `read` gives its scenes, if they are needed."""
        first, self._seen = self._seen, self._seen + len(scores)
        self._ids = appended(self._ids, image_ids.pack(ids, len(scores)))
        badness = (scores * self._sign).nan_to_num(-math.inf)
        is_full = self.held is not None and len(self.held.badness) == self.count
        # On the CPU, looking costs nothing.
        if self.held and is_full and scores.is_cpu and not (badness > self.held.badness[-1]).any():
            return
        for scenes in read():
            images = len(scenes.layout)
            new = self._worst_of(badness[:images], torch.arange(first, first + images, device=scores.device), scenes)
            badness, first = badness[images:], first + images
            if self.held:
                both = zip(self.held[:2], new[:2], strict=True)
                new = self._worst_of(*map(torch.cat, both), joined([self.held.scenes, new.scenes]))  # type: ignore[call-arg, arg-type]
            self.held = new

    def collect(self, rank: int) -> list[tuple[str, float, Scenes]]:
        """The name, score and scene of the worst images on any rank, and let go of them."""
        held, self.held = self.held, None
        own = zip(held.badness.tolist(), held.numbers.tolist(), strict=True) if held else ()
        ids = image_ids.unpack(self._ids)
        offers = from_all_ranks([(badness, number, ids[number]) for badness, number in own])
        ranked = sorted(
            (-badness, number, owner, place, name)
            for owner, entries in enumerate(offers)
            for place, (badness, number, name) in enumerate(entries)
            if badness > -math.inf
        )
        # A sampler's padding shows as another rank's image with the same id and score.
        owners: dict[tuple[Id | None, float], int] = {}
        chosen = [
            each for each in ranked if each[4] is None or owners.setdefault((each[4], each[0]), each[2]) == each[2]
        ]
        chosen = chosen[: self.count]
        # Pixels travel only for the chosen. Indexing with a tensor copies them, where a view would send them all.
        mine = {
            place: held.scenes.take(torch.tensor([place])).cpu()
            for _, _, owner, place, _ in chosen
            if held and owner == rank
        }
        scenes, worst = from_all_ranks(mine), []
        for goodness, number, owner, place, name in chosen:
            label = name if isinstance(name, str) else f"image {number if name is None else name}"
            where = f" of rank {owner}" if name is None and len(offers) > 1 else ""
            worst.append((label + where, -goodness * self._sign + 0.0, scenes[owner][place]))
        return worst
