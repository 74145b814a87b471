"""Take safetensors, model folders, hub names and bare backbones wherever a checkpoint is taken.

mmengine reads only torch files, and given a backbone's file as `load_from` it loads nothing.
"""

import logging
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmengine.runner import checkpoint as mmengine_checkpoint
from mmengine.runner import runner as mmengine_runner
from torch import nn

from ..backbones.pretrained import PretrainedModule
from ..weights import sources
from ..weights.translate import recognise
from . import checkpoint_loading

_load_whole_model = mmengine_checkpoint.load_state_dict


def load_from_local(filename: str, map_location: Any = None) -> Any:
    if (path := Path(filename).expanduser()).is_dir():
        return sources.load_folder(path)
    if path.name in sources.FOLDER_FILES:  # The config beside it belongs to it.
        return sources.load_folder(path.parent, [path])
    if sources.is_hub_name(filename):
        return sources.load_from_hub(filename)
    return checkpoint_loading.load_from_local(filename, map_location)


def load_state_dict(
    module: nn.Module, state_dict: dict[str, Any], strict: bool = False, logger: Any = None
) -> None:
    """Where a model's only backbone would get nothing from a file that holds one, it gets that."""
    backbones = {
        n: part for n, part in module.named_modules() if isinstance(part, PretrainedModule)
    }
    if len(backbones) == 1 and not strict:
        [(name, backbone)] = backbones.items()
        # Wrappers such as DDP add `module.` to names, and mmengine looks through them.
        prefix = "".join(f"{part}." for part in name.split(".") if part not in ("", "module"))
        has_own_part = any(key.startswith(prefix) for key in state_dict)
        if not has_own_part and recognise(sources.tensors_of(state_dict)):
            message = (
                f"The checkpoint has no keys under '{prefix}', so only its backbone is loaded."
            )
            print_log(message, "current", logging.WARNING)
            module = backbone
    _load_whole_model(module, state_dict, strict, logger)


def load_for_runner(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Hooks, such as EMA's, look for `state_dict`, which a backbone's own file does not have."""
    checkpoint = mmengine_checkpoint._load_checkpoint(*args, **kwargs)
    return checkpoint if "state_dict" in checkpoint else dict(state_dict=checkpoint)


def apply() -> bool:
    register = mmengine_checkpoint.CheckpointLoader.register_scheme
    register("", load_from_local, force=True)
    register(sources.HUB_SCHEME, sources.load_from_hub, force=True)
    mmengine_checkpoint.load_state_dict = load_state_dict
    mmengine_runner._load_checkpoint = load_for_runner
    return True
