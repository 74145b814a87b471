"""Supply the operators that mmcv-lite lacks, from torchvision and torch.

``mmdet.models`` and ``mmseg.models`` import ``mmcv._ext``, which only a compiled mmcv has.
"""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

NAME = "mmcv._ext"


def _operator(name: str) -> Callable[..., Any]:
    if name.startswith("__"):
        raise AttributeError(name)
    operators = importlib.import_module(f"{__package__}.mmcv_operators")
    if name in operators.__all__:
        return getattr(operators, name)

    # mmcv asserts on import that every operator exists, so a missing one fails only when called.
    def missing(*args: Any, **kwargs: Any) -> None:
        raise operators.needs_compiled_mmcv(name)

    return missing


def apply() -> bool:
    mmcv = find_spec("mmcv")
    if mmcv is None or PathFinder.find_spec(NAME, mmcv.submodule_search_locations):
        return False
    # mmengine takes a spec with a loader as the sign that it may import mmcv.ops.
    extension = module_from_spec(ModuleSpec(NAME, mmcv.loader))
    vars(extension)["__getattr__"] = _operator
    sys.modules[NAME] = extension
    return True
