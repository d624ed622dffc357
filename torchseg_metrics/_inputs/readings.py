"""A batch without its pixels, which holds only what `reading` functions gave. Many such batches make one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from torchseg_metrics._inputs.batch import Batch
from torchseg_metrics._inputs.config import Config

Request: TypeAlias = tuple[Callable[..., Tensor], tuple[Any, ...]]
"""A `reading` function, and its arguments after the batch."""


class NeedsPixelsError(Exception):
    """A measure asked `Readings` for something that only a whole batch has."""


class Readings(Batch):
    """Serves a measure's `count` as a batch would, if that asks for readings alone."""

    def __init__(self, config: Config, device: torch.device, pairs: int, answers: Mapping[Request, Tensor]) -> None:
        self.config, self.device, self.pairs, self.labels = config, device, pairs, config.labels
        self.memo, self._large, self._answers = {}, [], answers

    def __getattr__(self, name: str) -> Any:
        raise NeedsPixelsError(name)

    def answer(self, compute: Callable[..., Tensor], args: tuple[Any, ...]) -> Tensor:
        return self._answers[compute, args]


class Rehearsal(Readings):
    """Answers from a whole batch, and notes the requests. Seeing no pixels, measures ask the same of every batch."""

    def __init__(self, source: Batch) -> None:
        super().__init__(source.config, source.device, source.pairs, {})
        self._source = source
        self.rounds: list[list[Request]] = [[]]
        """The requests, with a new round after each `forget_large`."""

    def answer(self, compute: Callable[..., Tensor], args: tuple[Any, ...]) -> Tensor:
        if not any((compute, args) in requests for requests in self.rounds):
            self.rounds[-1].append((compute, args))
        return self._source.answer(compute, args)

    def forget_large(self) -> None:
        self._source.forget_large()
        self.rounds.append([])


def answers_of(batch: Batch, rounds: Sequence[Sequence[Request]]) -> list[Tensor]:
    """The answers to a rehearsal's requests, in their order."""
    answers: list[Tensor] = []
    for requests in filter(None, rounds):
        if answers:
            batch.forget_large()
        answers += [batch.answer(*request) for request in requests]
    return answers
