"""Initialising a backbone, from scratch or from weights."""

from typing import Any

from mmengine.model import BaseModule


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
