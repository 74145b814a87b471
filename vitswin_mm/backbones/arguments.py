"""Checks on constructor arguments, which fail early and name the argument."""

from collections.abc import Iterable, Sequence
from typing import Any


def require_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}")


def require_rates(**rates: float) -> None:
    for name, rate in rates.items():
        if not 0 <= rate < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {rate}")


def require_heads(channels: int, num_heads: int) -> None:
    if num_heads < 1 or channels % num_heads:
        raise ValueError(f"num_heads={num_heads} does not divide the width of {channels} channels")


def resolve_indices(name: str, indices: int | Sequence[int], count: int) -> tuple[int, ...]:
    """Indices into `count` layers, with negative ones counted from the end."""
    indices = (indices,) if isinstance(indices, int) else tuple(indices)
    if not indices or not all(-count <= index < count for index in indices):
        raise ValueError(f"{name}={indices} must name some of the layers 0 to {count - 1}")
    return tuple(index % count for index in indices)


def to_pair(name: str, size: int | Sequence[int]) -> tuple[int, int]:
    sides = (size,) if isinstance(size, int) else tuple(size)
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"{name} must be one or two positive sizes, not {size}")
    return sides[0], sides[-1]
