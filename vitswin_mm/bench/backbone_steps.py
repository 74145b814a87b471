"""Steps of a backbone alone."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .cases import BACKBONES, DTYPES, Case
from .peers import PEERS, Peer, ours

COMPILED = "+compile"
NO_GRAPHS = "ours-no-graphs"  # what a size costs that has not been recorded
# In fp32. cuDNN's patch embedding may use TF32.
CHECK_TOLERANCE = 5e-3


class BackboneSteps:
    def __init__(self, model: str, contestant: str, device: torch.device) -> None:
        self.family, self.size = BACKBONES[model]
        self.name, self.device = contestant.removesuffix(COMPILED), device
        with device:
            if self.name in ("ours", NO_GRAPHS):
                peer = ours(self.family, self.size, cuda_graphs=self.name != NO_GRAPHS)
            else:
                peer = PEERS[self.family][self.name](self.size)
        self.peer = peer.to(device)
        with torch.no_grad():
            for parameter in peer.model.parameters():
                if parameter.ndim > 1:
                    parameter.normal_(0, 0.02)
        self.call: Any = torch.compile(peer) if contestant.endswith(COMPILED) else peer

    def check(self) -> None:
        """Raise unless the outputs equal those of our plain backbone with the same weights."""
        with self.device:
            # timm's version is SAM's encoder, which stores its positions for another size.
            family = "sam" if (self.family, self.name) == ("vitdet", "timm") else self.family
            reference = ours(family, self.size, backend="torch")
        reference.model.load_state_dict(self.peer.model.state_dict(), strict=False)
        # A size at which every library defines the same function.
        side = {"swin": 64 * self.size.get("window_size", 0), "vit": 224, "dinov2": 518}
        image = torch.randn(1, 3, *[side.get(self.family, 1024)] * 2, device=self.device)
        self.peer.train(False)
        with torch.no_grad():
            pairs = zip(self.peer(image), reference.eval()(image), strict=True)
            error = max(((theirs - own).norm() / own.norm()).item() for theirs, own in pairs)
        if not error < CHECK_TOLERANCE:
            raise ValueError(f"its outputs differ from the reference by {error:.1e}")

    def steps(self, case: Case) -> list[Callable[[], None]]:
        """One step for each size of the case."""
        self.peer.train(case.mode == "train")
        images = (torch.randn(case.batch, 3, *size, device=self.device) for size in case.sizes)
        return [_make_step(self.call, self.peer, image, case) for image in images]

    def release(self) -> None:
        self.peer.to(self.device)  # drops any CUDA graph, which would count against the next case


def _make_step(call: Any, peer: Peer, image: Tensor, case: Case) -> Callable[[], None]:
    trains, dtype = case.mode == "train", getattr(torch, DTYPES[case.precision])
    parameters = list(peer.parameters())

    def step() -> None:
        is_full = dtype == torch.float32
        precision: Any = (
            contextlib.nullcontext() if is_full else torch.autocast(image.device.type, dtype)
        )
        with precision, torch.set_grad_enabled(trains):
            maps = call(image)
        if trains:
            # The maps serve as their own gradients, so that no loss is timed.
            torch.autograd.backward(maps, [each.detach() for each in maps])
            for parameter in parameters:
                parameter.grad = None

    return step
