"""Layer-wise learning-rate decay."""

import math

from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from .merged_groups import Group, MergedOptimWrapperConstructor, find_backbones


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class LayerDecayOptimWrapperConstructor(MergedOptimWrapperConstructor):
    """Multiply the learning rate by `decay_rate` for each block between a parameter and the head.

    `paramwise_cfg` takes mmengine's rules, whose `lr_mult` multiplies with the decay, and:

    - `decay_rate` (or `layer_decay_rate`): the factor.
    - `num_layers`: how many steps to spread over the blocks; by default one for each.

    Norms, biases, position embeddings and the class token get no weight decay, unless one of those
    rules gives them a multiplier.
    """

    def _validate_cfg(self) -> None:
        super()._validate_cfg()
        options = self.paramwise_cfg
        self.decay_rate = options.get("decay_rate", options.get("layer_decay_rate"))
        if self.decay_rate is None or not 0 < self.decay_rate <= 1:
            raise ValueError(f"paramwise_cfg needs a decay_rate in (0, 1], not {self.decay_rate}")
        if not options.get("decay_type", "layer_wise").startswith("layer_wise"):
            raise ValueError(
                f"decay_type={options['decay_type']!r} is not supported: use layer_wise"
            )

    def parameter_settings(self, model: nn.Module) -> list[Group]:
        backbones = find_backbones(model)
        if not backbones:
            raise ValueError("Layer decay needs a SwinBackbone or a ViTBackbone in the model")
        steps_below_head = {}
        for backbone in backbones:
            layers = self.paramwise_cfg.get("num_layers", backbone.num_blocks)
            for name, parameter in backbone.named_parameters():
                layer = math.ceil(backbone.layer_depth(name) * layers / backbone.num_blocks)
                steps_below_head[parameter] = max(layers + 1 - layer, 0)

        names = {parameter: name for name, parameter in model.named_parameters()}
        groups = super().parameter_settings(model)
        for group in groups:
            (parameter,) = group["params"]
            scale = self.decay_rate ** steps_below_head.get(parameter, 0)
            group["lr"] = group.get("lr", self.base_lr) * scale
            exempt = parameter.ndim <= 1 or names[parameter].endswith(("pos_embed", "cls_token"))
            # A custom key sets weight_decay whether or not it gives a multiplier.
            ruled = "decay_mult" in group or group.get("weight_decay", self.base_wd) != self.base_wd
            if exempt and not ruled:
                group["weight_decay"] = 0.0
        return groups
