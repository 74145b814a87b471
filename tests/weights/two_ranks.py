"""Run by torchrun: load a URL, then take the state dict out of DDP and FSDP and put it back."""

import copy
import sys

import torch
import torch.distributed as dist
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

from tests.helpers import end_rank
from tests.weights.common import assert_same_state, initialised, swin
from vitswin_mm.layers.block import Block


def shard(model):
    policy = ModuleWrapPolicy({Block})
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))


def shard_each_parameter(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (2,)))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    source = torch.nn.Sequential(initialised(swin, sys.argv[1]))
    whole = StateDictOptions(full_state_dict=True)
    for wrap in DistributedDataParallel, shard, shard_each_parameter:
        model, plain = wrap(torch.nn.Sequential(swin())), torch.nn.Sequential(swin())
        set_model_state_dict(model, get_model_state_dict(wrap(copy.deepcopy(source))))
        plain.load_state_dict(get_model_state_dict(model, options=whole))
        assert_same_state(plain, source.state_dict())
    end_rank()
