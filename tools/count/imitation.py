"""Makes CPU tensors take the path that they would on an H100, into a `Tally`."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from allocator import Pool
from tally import Tally, tensors_in
from torch.overrides import TorchFunctionMode

from vitswin_mm.backbones import base, graph_pool
from vitswin_mm.kernels import launch, layer_norm, weight_gradient, window_attention
from vitswin_mm.ops import backend

H100 = SimpleNamespace(multi_processor_count=132, total_memory=79 * 2**30)


class _CudaAutocast(TorchFunctionMode):
    """What autocast does on CUDA and not on a CPU: norms and softmax run in fp32."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (F.layer_norm, F.softmax):
            args = (args[0].float(), *args[1:])
        return function(*args, **kwargs or {})


class _Graph:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    def capture_begin(self, pool: Pool, capture_error_mode: str) -> None:
        self.pool = self.tally.capturing = pool
        self.tally.restart()

    def capture_end(self) -> None:
        self.tally.capturing = None
        self.launches, self.bytes = Counter(self.tally.launches), Counter(self.tally.bytes)

    def replay(self) -> None:
        self.tally.launches += self.launches
        self.tally.bytes += self.bytes


@contextlib.contextmanager
def imitated_gpu(tally: Tally, pools: weakref.WeakSet[Pool]) -> Iterator[None]:
    def run_kernel(kernel: launch.Kernel, grid: Any, pointers: Any, *_: Any, **__: Any) -> None:
        tally.launch(kernel.jit.fn.__name__, [x.contiguous() for x in tensors_in(pointers)])

    def new_pool() -> Pool:
        pools.add(pool := Pool())
        return pool

    fork_rng, allocate = torch.random.fork_rng, graph_pool._allocate
    has_out_dtype = weight_gradient._has_out_dtype(torch.device("cuda"))
    cuda = dict(
        CUDAGraph=lambda: _Graph(tally),
        graph_pool_handle=new_pool,
        Stream=mock.Mock,
        stream=contextlib.nullcontext,
        current_stream=lambda: mock.Mock(cuda_stream=0),
        get_device_properties=lambda _: H100,
        get_allocator_backend=lambda: "native",
        synchronize=lambda: None,
        current_device=lambda: -1,
        is_current_stream_capturing=lambda: False,
        get_rng_state=lambda _: None,
        memory_allocated=lambda: tally.allocated + tally.pooled,
        memory_stats=lambda: dict(max_split_size=-1),
    )
    patches = [
        (launch.Kernel, "__call__", run_kernel),
        *(
            (module, "multiprocessors", lambda _: H100.multi_processor_count)
            for module in (layer_norm, weight_gradient, window_attention)
        ),
        (weight_gradient, "_has_out_dtype", lambda _: has_out_dtype),
        (backend, "_obstacle", lambda *_: None),
        (base, "_runs_kernels", lambda *_: True),
        (graph_pool, "_allocate", lambda *args: tally.hold(allocate(*args))),
        (torch.random, "fork_rng", lambda *_: fork_rng([])),
        (torch._C, "_len_torch_dispatch_stack", lambda: 0),
        (torch._C, "_cuda_clearCublasWorkspaces", tally.workspaces.clear),
        *((torch.cuda, name, stand_in) for name, stand_in in cuda.items()),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch, create=patch[0] is torch._C))
        with _CudaAutocast(), tally:
            yield
