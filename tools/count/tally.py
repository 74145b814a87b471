"""Counting the launches, bytes and memory of operators, in place of running them."""

import weakref
from collections import Counter
from typing import Any

import torch
from allocator import MIB, Block, Pool
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

NO_WORK = {"empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view", "set_"}
CUBLAS_WORKSPACE = 32 * MIB  # on an H100, for the forward pass's thread and for the backward's


class Tally(TorchDispatchMode):
    """Results are allocated and never written, so they take no memory here."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()
        self.allocated = self.peak = 0  # outside the pools
        self.pooled = 0
        self.capturing: Pool | None = None
        self.workspaces: dict[bool, Tensor] = {}
        self._held: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def restart(self) -> None:
        self.launches, self.bytes, self.peak = Counter(), Counter(), self.allocated

    def launch(self, name: str, tensors: list[Tensor]) -> None:
        self.launches[name] += 1
        self.bytes[name] += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)

    def hold(self, storage: torch.UntypedStorage) -> torch.UntypedStorage:
        """Count the storage for as long as it lives."""
        if storage not in self._held and storage.device.type != "meta" and storage.nbytes():
            self._held.add(storage)
            size = storage.nbytes()
            block = self.capturing.allocate(size) if self.capturing else None
            self._account(size, block)
            weakref.finalize(storage, self._account, -size, block)
        return storage

    def _account(self, change: int, block: Block | None) -> None:
        if block is None:
            self.allocated += change
            self.peak = max(self.peak, self.allocated)
        else:
            self.pooled += change
            block.is_free = change < 0

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        inputs = tensors_in([args, {k: v for k, v in kwargs.items() if k != "out"}])
        if operator.is_view or name in NO_WORK or not tensors_in([args, kwargs]):
            result = operator(*args, **kwargs)
        elif operator._schema.is_mutable:
            result = kwargs.get("out", args[0]) if operator._schema.returns else None
        else:
            shapes, options = tree_map_only(Tensor, lambda x: _blank(x, "meta"), (args, kwargs))
            options.pop("device", None)
            result = tree_map_only(Tensor, lambda x: _blank(x, "cpu"), operator(*shapes, **options))
        outputs = tensors_in(result)
        if not operator.is_view and name not in NO_WORK and inputs + outputs:
            self.launch(name, inputs if name == "copy_" else inputs + outputs)
        if not operator.is_view and not operator._schema.is_mutable:
            for output in outputs:
                self.hold(output.untyped_storage())
        is_backward = torch._C._current_graph_task_id() >= 0
        if name.endswith("mm") and is_backward not in self.workspaces:
            self.workspaces[is_backward] = torch.empty(CUBLAS_WORKSPACE, dtype=torch.uint8)
            self.hold(self.workspaces[is_backward].untyped_storage())
        return result


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _blank(like: Tensor, device: str) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)
