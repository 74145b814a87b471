"""Initialising a backbone, from scratch or from weights."""

import re
from typing import Any

from mmengine.model import BaseModule

_STOCK_NAMES = {
    r"\.w_msa\.": ".",
    r"ffn\.layers\.0\.0": "mlp.fc1",
    r"ffn\.layers\.1": "mlp.fc2",
    r"^layers\.": "blocks.",
    r"attn\.in_proj_": "qkv.",
    r"attn\.out_proj": "proj",
    r"^ln1": "norm",
    r"^ln_pre": "pre_norm",
    r"\.ln(\d)": r".norm\1",
}


class PretrainedModule(BaseModule):
    def __init__(self, pretrained: str | None, init_cfg: Any) -> None:
        if pretrained and init_cfg:
            raise ValueError("give either pretrained or init_cfg, not both")
        if pretrained:
            init_cfg = dict(type="Pretrained", checkpoint=pretrained)
        super().__init__(init_cfg)

    def reset_parameters(self) -> None:
        """Initialise for training from scratch, in place."""
        raise NotImplementedError

    def init_weights(self) -> None:
        if not self._is_init:
            self.reset_parameters()
        super().init_weights()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for key in [key for key in state_dict if key.startswith(prefix)]:
            name, tensor = key.removeprefix(prefix), state_dict.pop(key)
            for pattern, replacement in _STOCK_NAMES.items():
                name = re.sub(pattern, replacement, name)
            if not name.endswith("relative_position_index"):
                state_dict[prefix + name] = tensor
        super()._load_from_state_dict(state_dict, prefix, *args)
