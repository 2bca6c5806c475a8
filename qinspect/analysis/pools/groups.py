"""Cuts a stream into groups of bounded size."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def take_group(items: Iterator[Item], most: int, room: float, size_of: Callable[[Item], float]) -> list[Item]:
    """Take up to `most` items, and stop once another like the last would not fit in `room`.

    The group has at least one item, unless the stream has ended.
    """
    group = []
    for item in islice(items, most):
        group.append(item)
        size = size_of(item)
        room -= size
        if not room >= size:
            break
    return group


def in_groups(items: Iterator[Item], most: int, room: float, size_of: Callable[[Item], float]) -> Iterator[list[Item]]:
    """Cut the whole stream into such groups as `take_group` gives."""
    while group := take_group(items, most, room, size_of):
        yield group
