"""Let compiled mmcv operators take channels-last maps.

RoIAlign and others ignore strides, and would silently read the maps of `channels_last=True`
scrambled.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .mmcv_extension import NAME


def _is_channels_last(value: Any) -> bool:
    """Also of a slice of the channels, which DyHead passes."""
    is_map = isinstance(value, Tensor) and value.ndim == 4
    return is_map and value.stride(1) == 1 and not value.is_contiguous()


def with_contiguous_maps(operator: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(operator)
    def call(*arguments: Any, **options: Any) -> Any:
        copies = [each.contiguous() if _is_channels_last(each) else each for each in arguments]
        result = operator(*copies, **options)
        # Nothing says which arguments an operator writes. `data` keeps autograd from objecting.
        for given, copy in zip(arguments, copies, strict=True):
            if copy is not given and 0 not in given.stride():  # an expanded one is no output
                given.data.copy_(copy)
        return result

    return call


def apply() -> bool:
    try:
        extension = importlib.import_module(NAME)
    except ImportError:  # no mmcv, or one built for another torch, which `doctor` has to survive
        return False
    operators = {name: each for name, each in vars(extension).items() if inspect.isbuiltin(each)}
    for name, operator in operators.items():
        setattr(extension, name, with_contiguous_maps(operator))
    return bool(operators)
