"""Count what a step of each backbone would do on a GPU. It needs none, and computes nothing.

    python tools/count_traffic.py [CASE ...]      # cases as for `vitswin-mm bench`

A launch is an operator that is not a view or an allocation, or one of our kernels. Its bytes are
those of its inputs and outputs, each once. Memory is the peak of live tensors, weights included.
"""

import sys
import weakref
from collections import Counter
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vitswin_mm.bench.backbone_steps import BackboneSteps
from vitswin_mm.bench.cases import Case
from vitswin_mm.kernels import layer_norm, weight_gradient, window_attention
from vitswin_mm.kernels.launch import Kernel
from vitswin_mm.ops import backend

H100_MULTIPROCESSORS = 132
FREE = {
    "empty",
    "new_empty",
    "empty_like",
    "empty_strided",
    "_unsafe_view",
    "device",
    "promote_types",
}
DEFAULT_CASES = [
    f"{model}:800x1333:2:{variant}"
    for model in ("swin-t", "swin-b", "swin-l")
    for variant in ("train:bf16", "infer:bf16", "train:fp32")
]


class CudaAutocast(TorchFunctionMode):
    """What autocast does on CUDA and not on the CPU: norms and softmax run in fp32."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None):
        if function in (F.layer_norm, F.softmax):
            args = (args[0].float(), *args[1:])
        return function(*args, **kwargs or {})


class Tally(TorchDispatchMode):
    def __init__(self, weight_bytes: int) -> None:
        super().__init__()
        self.launches: Counter[str] = Counter()
        self.bytes: Counter[str] = Counter()
        self.live = self.peak = weight_bytes

    def launch(self, name: str, tensors: list[torch.Tensor]) -> None:
        self.launches[name] += 1
        self.bytes[name] += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None):
        result = operator(*args, **kwargs or {})
        inputs, outputs = tensors_in(args), tensors_in(result)
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in FREE:
            self.launch(name, inputs + outputs)
        known = {id(x.untyped_storage()) for x in tensors_in([args, kwargs])}
        for storage in (x.untyped_storage() for x in outputs):
            if id(storage) not in known:
                self.hold(storage.nbytes())
                weakref.finalize(storage, self.hold, -storage.nbytes())
        return result

    def hold(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def count(case: Case, contestant: str) -> Tally:
    subject = BackboneSteps(case.model, contestant, torch.device("cpu"))
    with FakeTensorMode(allow_non_fake_inputs=True) as fakes:
        for module in subject.peer.modules():
            for name, parameter in module.named_parameters(recurse=False):
                module._parameters[name] = fakes.from_tensor(parameter)
        step = subject.steps(case)[0]
        tally = Tally(sum(parameter.nbytes for parameter in subject.peer.parameters()))

        def launch(kernel: Kernel, grid: Any, pointers: Any, *args: Any, **kwargs: Any) -> None:
            tally.launch(kernel.jit.__name__, [x.contiguous() for x in tensors_in(pointers)])

        with mock.patch.object(Kernel, "__call__", launch), CudaAutocast(), tally:
            step()
    return tally


def main() -> None:
    backend._obstacle = lambda *_: None
    for module in (layer_norm, weight_gradient, window_attention):
        module.multiprocessors = lambda _: H100_MULTIPROCESSORS
    print("| Case | Launches, ours and mmdet's | GB moved | Peak memory, GB |")
    print("| --- | ---: | ---: | ---: |")
    for case in map(Case.parse, sys.argv[1:] or DEFAULT_CASES):
        ours, stock = count(case, "ours"), count(case, "mmdet")
        cells = [
            f"{ours.launches.total()} / {stock.launches.total()}",
            f"{ours.bytes.total() / 1e9:.1f} / {stock.bytes.total() / 1e9:.1f}",
            f"{ours.peak / 1e9:.2f} / {stock.peak / 1e9:.2f}",
        ]
        print(f"| {case} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
