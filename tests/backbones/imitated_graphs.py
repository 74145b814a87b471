"""CUDA graphs on a CPU: a replay reruns the captured operators on the same tensors."""

import contextlib
import types

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vitswin_mm.backbones import base


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            again = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def imitate_cuda_graphs(monkeypatch):
    fork_rng = torch.random.fork_rng

    @contextlib.contextmanager
    def capture(graph, **options):
        with fork_rng([]), graph:  # a capture draws no random numbers
            yield

    stand_ins = dict(
        CUDAGraph=Graph,
        graph=capture,
        graph_pool_handle=lambda: None,
        Stream=lambda device: None,
        current_stream=lambda: types.SimpleNamespace(cuda_stream=0),
        current_device=lambda: -1,
        is_current_stream_capturing=lambda: False,
        get_rng_state=lambda device: torch.get_rng_state(),
        set_rng_state=lambda state, device: torch.set_rng_state(state),
    )
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.random, "fork_rng", lambda *args, **kwargs: fork_rng([]))
    monkeypatch.setattr(base, "_runs_kernels", lambda *_: True)
