"""Keep the inferencers from executing the config that a checkpoint holds.

Given weights and no config, mmengine runs that text as Python. Reading it as data would not help,
since a config's `type` may name any function.
"""

from typing import Any

from mmengine.infer import BaseInferencer

_init_model = BaseInferencer._init_model


def init_model(inferencer: BaseInferencer, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    if not cfg:
        raise ValueError(
            "the inferencer needs a config as `model`, because the one inside a checkpoint could "
            "run code. Training leaves a copy of the config in its work directory."
        )
    return _init_model(inferencer, cfg, *args, **kwargs)


def apply() -> bool:
    BaseInferencer._init_model = init_model  # type: ignore[method-assign, assignment]
    return True
