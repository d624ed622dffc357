"""The options that say what stored ids mean: ignored values, maps and groups."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from torchseg_metrics._inputs.checks import as_python, whole_number

IgnoreIndex: TypeAlias = int | Iterable[int] | None
IdMap: TypeAlias = Mapping[int, int | None]
Groups: TypeAlias = Mapping[str, Iterable[int]]

MAX_KINDS = 2**11
"""The side of the largest table of joint counts."""


class FixedDict(dict[Any, Any]):
    """A dict that can be part of a key, and whose order counts."""

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and (not isinstance(other, FixedDict) or list(self) == list(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedDict, (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This option is fixed, as a metric's state depends on it. Make a new metric.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    value = as_python(value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]


def checked_ignored(given: Any) -> int | tuple[int, ...] | None:
    """`ignore_index`: one value by itself, and several in order."""
    values = () if given is None else tuple(sorted({whole_number("ignore_index", each) for each in listed(given)}))
    return values if len(values) > 1 else next(iter(values), None)


def checked_map(name: str, given: Any) -> FixedDict:
    """A map in order of stored id. Its keys may be text, as in JSON."""
    if not isinstance(given, Mapping) or not given:
        raise ValueError(f"{name} must be a dict from stored id to class, such as {{7: 0, 3: None}}; got {given!r}.")
    table: dict[int, int | None] = {}
    for key, label in given.items():
        is_text = isinstance(key, str) and key.removeprefix("-").isdecimal()
        stored = whole_number(f"Each key of {name}", int(key) if is_text else key)
        label = None if label is None else whole_number(f"Each class of {name}, unless it is None,", label, least=0)
        if table.setdefault(stored, label) != label:
            raise ValueError(f"{name} gives the id {stored} two classes.")
    return FixedDict(sorted(table.items()))


def checked_groups(given: Any) -> FixedDict:
    """Each group's classes, in order."""
    if not isinstance(given, Mapping) or not given or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f'groups must be a dict of classes by name, such as {{"whole": [1, 2, 3]}}; got {given!r}.')
    groups = FixedDict(
        (name, tuple(sorted({whole_number(f"Each class of the group {name!r}", n, least=0) for n in listed(members)})))
        for name, members in given.items()
    )
    if empty := [name for name, members in groups.items() if not members]:
        raise ValueError(f"The group {empty[0]!r} has no class.")
    return groups


def kinds_of(groups: Groups, classes: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Classes that are in the same groups are of one kind.

    Gives the kind of each class and of "no class", and a flat (kinds, groups) table with 1 for a member.
    """
    places: list[list[int]] = [[] for _ in range(classes + 1)]
    for place, members in enumerate(groups.values()):
        for label in members:
            places[label].append(place)
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(map(tuple, places)))}
    if max(len(numbers), len(groups)) > MAX_KINDS:
        raise ValueError(f"There are at most {MAX_KINDS} groups, and they tell at most as many classes apart.")
    members = (int(place in kind) for kind in map(set, numbers) for place in range(len(groups)))
    return tuple(numbers[tuple(own)] for own in places), tuple(members)
