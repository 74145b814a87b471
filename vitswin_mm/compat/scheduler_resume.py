"""Resume the schedulers of a stock run on merged optimizer groups.

A scheduler saves one base value for each group, and would pair them by position with ours.
"""

from mmengine.optim import _ParamScheduler

_load_state_dict = _ParamScheduler.load_state_dict


def load_state_dict(scheduler: _ParamScheduler, state_dict: dict) -> None:
    saved = state_dict.get("base_values")
    if saved is not None and len(saved) != len(scheduler.base_values):
        per_group = ("base_values", "_last_value")
        state_dict = {key: value for key, value in state_dict.items() if key not in per_group}
    _load_state_dict(scheduler, state_dict)


def apply() -> bool:
    _ParamScheduler.load_state_dict = load_state_dict
    return True
