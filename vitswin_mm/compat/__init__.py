"""Repairs that let the OpenMMLab stack run on current PyTorch, applied on importing the package.

Each module is one repair. The first line of its docstring is what ``vitswin-mm doctor`` shows, and
``apply()`` makes the repair where it is needed and says whether it was.
"""

from types import ModuleType

from . import (
    checkpoint_loading,
    checkpoint_saving,
    inferencer_config,
    layer_decay,
    mmcv_extension,
    mmcv_layout,
    scheduler_resume,
    weight_sources,
)

REPAIRS: dict[ModuleType, bool] = {
    repair: repair.apply()
    for repair in (
        mmcv_extension,
        mmcv_layout,
        checkpoint_loading,
        inferencer_config,
        weight_sources,
        checkpoint_saving,
        scheduler_resume,
        layer_decay,
    )
}
