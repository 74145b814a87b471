"""GPU memory that the CUDA graphs of many input sizes take turns in."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor


class GraphPool:
    """Its graphs own no tensors, so that each new one may use all the memory of the others.

    They fit in that memory if none has more than the first one's `pixels`.
    """

    def __init__(self, image: Tensor, first_bytes: int) -> None:
        torch.cuda.empty_cache()  # a capture cannot take memory back from the cache
        self.pixels, self._device = image[:, 0].numel(), image.device
        # The allocator never joins two segments, so tensors pack tighter in one that is large.
        # With max_split_size_mb set, it would leave that one unused.
        can_split = torch.cuda.memory_stats()["max_split_size"] < 0
        self._first_bytes = max(first_bytes, 0) if can_split else 0
        self.holder: object = None  # the call whose activations the pool holds
        self._handle, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    @contextlib.contextmanager
    def capture(self) -> Iterator[torch.cuda.CUDAGraph]:
        """As `torch.cuda.graph`, which would wait for the GPU and empty the cache every time."""
        graph, caller = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._stream.wait_stream(caller)  # a capture resets the seed that running graphs read
        # cuBLAS keeps a workspace for each stream. A graph's has to lie in the graph's own pool.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            with torch.cuda.stream(self._stream):
                # Other threads, such as a data loader's, may go on using CUDA meanwhile.
                graph.capture_begin(self._handle, capture_error_mode="thread_local")
                try:
                    _allocate(self._first_bytes, self._device)
                    self._first_bytes = 0
                    yield graph
                finally:
                    graph.capture_end()
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            caller.wait_stream(self._stream)


def _allocate(size: int, device: torch.device) -> torch.UntypedStorage:
    """In deterministic mode, a replay would refill a `torch.empty`."""
    return torch.UntypedStorage(size, device=device)


def blank_like(tensor: Tensor) -> Tensor:
    """Room for a graph's input."""
    storage = _allocate(tensor.nbytes, tensor.device)
    strides = torch.empty_like(tensor, device="meta").stride()
    return tensor.new_empty(0).set_(storage, 0, tensor.shape, strides)


def borrow(tensor: Tensor) -> Tensor:
    """A view of a graph's tensor that does not keep its memory from the next capture."""
    owned = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owned.data_ptr(), tensor.device, owned.nbytes()
    )
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
