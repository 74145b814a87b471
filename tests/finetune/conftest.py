import pytest
import torch

from tests.helpers import randomise
from vitswin_mm import SwinBackbone, ViTBackbone


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Files of small backbones, by kind."""
    folder = tmp_path_factory.mktemp("weights")
    vit = dict(img_size=56, embed_dims=16, num_layers=4, num_heads=2)
    backbones = dict(
        swin=SwinBackbone(embed_dims=8, depths=(2, 1, 1, 1), num_heads=(1, 1, 2, 2), window_size=4),
        dinov2=ViTBackbone(family="dinov2", **vit),
        sam=ViTBackbone(family="sam", window_size=2, global_indices=[3], **vit),
    )
    for name, backbone in backbones.items():
        torch.save(randomise(backbone).state_dict(), folder / f"{name}.pth")
    return {name: str(folder / f"{name}.pth") for name in backbones}
