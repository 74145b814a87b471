"""One graph of a backbone for every batch size, height and width."""

import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .backbones.base import Backbone

# Sizes with other remainders than the traced one's, down to a single pixel.
CHECK_SIZES = ((1, 224, 224), (3, 97, 130), (1, 1, 1))
CHECK_TOLERANCE = 1e-3


def export_program(backbone: Backbone) -> torch.export.ExportedProgram:
    """`torch.export` of the backbone in its current mode, for maps of at least 2x2 tokens."""
    if torch.__version__ < "2.8":
        raise RuntimeError(f"exporting needs torch 2.8 or later, and this is {torch.__version__}")
    from torch.fx.experimental import _config

    image = _random_image(backbone, 2, 455, 523)
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    # Otherwise the graph would refuse any image whose last map fits one window.
    with _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        return torch.export.export(backbone, (image,), dynamic_shapes=(free,))


def export_onnx(backbone: Backbone, path: str | os.PathLike[str]) -> float:
    """Write an ONNX model, and return its largest relative error in onnxruntime.

    Its input is `image`, and its outputs are `output0`, `output1` and so on. Nothing is written
    unless it agrees with the backbone.
    """
    import onnxruntime

    program = export_program(backbone)
    names = [f"output{index}" for index in range(len(program.graph_signature.user_outputs))]
    axes = ({0: "batch", 2: "height", 3: "width"},)
    model = torch.onnx.export(program, output_names=names, dynamic_shapes=axes, verbose=False)
    assert model is not None
    path = Path(path)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        model.save(Path(folder, path.name))
        session = onnxruntime.InferenceSession(
            Path(folder, path.name), providers=["CPUExecutionProvider"]
        )
        error = max(_difference(backbone, session, size) for size in CHECK_SIZES)
        if not error <= CHECK_TOLERANCE:
            raise RuntimeError(f"the ONNX model differs from the backbone by {error:.1e}")
        for file in Path(folder).iterdir():  # weights past 2 GB are a second file
            file.replace(path.with_name(file.name))
    return error


def _random_image(backbone: Backbone, batch: int, height: int, width: int) -> Tensor:
    return torch.randn(batch, backbone.in_channels, height, width).to(next(backbone.parameters()))


@torch.no_grad()
def _difference(backbone: Backbone, session: Any, size: tuple[int, int, int]) -> float:
    image = _random_image(backbone, *size)
    exported = map(torch.from_numpy, session.run(None, {"image": image.cpu().numpy()}))
    pairs = zip(exported, tree_leaves(backbone(image)), strict=True)
    errors = torch.stack([(theirs - own.cpu()).norm() / own.cpu().norm() for theirs, own in pairs])
    return errors.nan_to_num(torch.inf).max().item()
