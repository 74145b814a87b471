"""CUDA graphs on a CPU: a replay reruns the captured operators on the same tensors."""

import contextlib
from unittest import mock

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
        if not operator.is_view and not any(name in str(operator) for name in ("empty", "set_")):
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    def capture_begin(self, pool, capture_error_mode):
        self.pool, self.random_state = pool, torch.get_rng_state()
        self.is_backward = bool(pool) and torch.is_grad_enabled() and not pool[-1].is_backward
        self.forward = pool[-1] if self.is_backward else self
        pool.append(self)
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self.random_state)  # a capture draws no random numbers

    @torch.no_grad()
    def replay(self):
        # The graphs of other sizes share this one's memory, and lose what they had there.
        for graph in (graph for graph in self.pool if graph.forward is not self.forward):
            for result in tree_leaves([call[-1] for call in graph.calls]):
                if isinstance(result, torch.Tensor) and result.is_floating_point():
                    result.data.fill_(torch.nan)
        for operator, args, kwargs, result in self.calls:
            again = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def imitate_cuda_graphs(monkeypatch):
    fork_rng = torch.random.fork_rng
    stand_ins = dict(
        CUDAGraph=Graph,
        graph_pool_handle=list,
        Stream=mock.Mock,
        stream=contextlib.nullcontext,
        current_stream=lambda: mock.Mock(cuda_stream=0),
        get_device_properties=lambda device: mock.Mock(total_memory=2**33),
        get_allocator_backend=lambda: "native",
        memory_allocated=lambda: 0,
        memory_stats=lambda: dict(max_split_size=-1),
        synchronize=lambda: None,
        current_device=lambda: -1,
        is_current_stream_capturing=lambda: False,
        get_rng_state=lambda device: torch.get_rng_state(),
        set_rng_state=lambda state, device: torch.set_rng_state(state),
    )
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.random, "fork_rng", lambda *args, **kwargs: fork_rng([]))
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
    monkeypatch.setattr(base, "_runs_kernels", lambda *_: True)
