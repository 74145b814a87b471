"""Run by torchrun on two ranks. Each scenario's result is compared with a single process's."""

import copy
import json
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from mmengine.model import BaseModel, ExponentialMovingAverage, MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from tests.helpers import end_rank, randomise, relative_error
from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.layers.block import Block

BACKBONES = {
    "swin": lambda **options: SwinBackbone(
        embed_dims=8, depths=(2, 1), num_heads=(1, 2), window_size=3, drop_path_rate=0, **options
    ),
    "vit": lambda **options: ViTBackbone(
        embed_dims=8, num_layers=2, num_heads=2, family="dinov2", img_size=28, **options
    ),
}
SCENARIOS = {
    "frozen": dict(backbone=dict(frozen_stages=1)),
    "last-stage-unused": dict(backbone=dict(out_indices=(0,))),
    "with_cp-two-forwards": dict(backbone=dict(with_cp=True), forwards=2),
    "with_cp-find-unused": dict(backbone=dict(with_cp=True), find_unused=True),
    "accumulation": dict(accumulate=2),
    "fsdp": dict(fsdp=True),
    "fsdp-frozen-with_cp": dict(
        backbone=dict(with_cp=True, frozen_stages=1), fsdp=True, forwards=2
    ),
}
STEPS = 4


class Model(BaseModel):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, inputs, mode="loss"):
        losses = [x.sin().mean() for image in inputs for x in self.backbone(image)]
        return {"loss": sum(losses) / len(inputs)}


def images(step, rank, count):
    """Every rank and step has sizes of its own."""
    generator = torch.Generator().manual_seed(10 * step + rank)
    sizes = [(17 + 20 * rank + index, 45 - 9 * step) for index in range(count)]
    return [torch.randn(2, 3, *size, generator=generator) for size in sizes]


def wrap(model, fsdp, find_unused):
    if not fsdp:
        return MMDistributedDataParallel(module=model, find_unused_parameters=find_unused)
    from mmengine.model import MMFullyShardedDataParallel

    policy = ModuleWrapPolicy([Block])
    return MMFullyShardedDataParallel(
        model,
        auto_wrap_policy=lambda **where: policy(**where),
        device_id=torch.device("cpu"),
        use_orig_params=True,
    )


def train(model, ranks, forwards, accumulate, average):
    """Plain SGD, so that the change of each weight is the sum of its gradients."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = OptimWrapper(torch.optim.SGD(trained, 0.1), accumulative_counts=accumulate)
    for step in range(STEPS):
        batch = [image for rank in ranks for image in images(step, rank, forwards)]
        model.train_step(dict(inputs=batch), optimizer)
        if average is not None:
            average.update_parameters(getattr(model, "module", model))


def largest_error(kind, backbone=None, forwards=1, accumulate=1, fsdp=False, find_unused=False):
    torch.manual_seed(0)
    start = Model(randomise(BACKBONES[kind](**backbone or {})))
    alone, shared = copy.deepcopy(start), copy.deepcopy(start)
    averages = [None if fsdp else ExponentialMovingAverage(each, 0.3) for each in (alone, shared)]
    wrapped = wrap(shared, fsdp, find_unused)
    train(alone, range(2), forwards, accumulate, averages[0])
    train(wrapped, [dist.get_rank()], forwards, accumulate, averages[1])

    pairs = [(wrapped.state_dict() if fsdp else shared.state_dict(), alone.state_dict())]
    if fsdp:
        wrapped.load_state_dict(pairs[0][0])
    else:
        pairs.append((averages[1].module.state_dict(), averages[0].module.state_dict()))
    assert any(
        not torch.equal(a, b) for a, b in zip(alone.parameters(), start.parameters(), strict=True)
    )
    return max(
        relative_error(actual[name] - before, expected[name] - before)
        for actual, expected in pairs
        for name, before in start.named_parameters()
        if before.requires_grad or not torch.allclose(actual[name], before)
    )


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.set_default_dtype(torch.float64)
    results = {}
    for kind in BACKBONES:
        for name, scenario in SCENARIOS.items():
            try:
                results[f"{kind}/{name}"] = largest_error(kind, **scenario)
            except Exception:
                results[f"{kind}/{name}"] = traceback.format_exc()
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
    end_rank()
