"""Windows and decomposed relative positions, against transformers' ViTDet and SAM."""

import re

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import SamVisionConfig, SamVisionModel, VitDetConfig, VitDetModel

from tests.helpers import randomise, relative_error
from vitswin_mm import ViTBackbone

OURS = dict(img_size=48, patch_size=8, embed_dims=32, num_layers=3, num_heads=2, global_indices=[1])
THEIRS = dict(
    image_size=48, patch_size=8, hidden_size=32, num_hidden_layers=3, num_attention_heads=2
)


def block_parameters(layers):
    """transformers' parameters under our names."""
    renames = {"attention": "attn", "layer_norm": "norm", "lin": "fc"}
    return {
        "blocks." + re.sub("|".join(renames), lambda match: renames[match[0]], name): parameter
        for name, parameter in layers.named_parameters()
    }


def assert_same(ours, output, expected, sources):
    weights = torch.randn_like(expected)
    (output * weights).sum().backward()
    (expected * weights).sum().backward()
    assert relative_error(output, expected) < 1e-5
    for name, source in sources.items():
        assert relative_error(ours.get_parameter(name).grad, source.grad) < 2e-5, name


@pytest.mark.parametrize("use_rel_pos", [True, False])
@pytest.mark.parametrize("size", [(48, 48), (64, 32), (16, 16), (24, 104), (72, 16)])
def test_equals_vitdet(size, use_rel_pos, device):
    config = VitDetConfig(
        **THEIRS,
        pretrain_image_size=24,
        window_size=4,
        window_block_indices=[0, 2],
        use_relative_position_embeddings=use_rel_pos,
    )
    theirs = randomise(VitDetModel(config)).to(device)
    sources = block_parameters(theirs.encoder.layer)
    sources |= dict(theirs.embeddings.projection.named_parameters("patch_embed.projection"))
    ours = ViTBackbone(
        **OURS, family="vitdet", pretrain_img_size=24, window_size=4, use_rel_pos=use_rel_pos
    ).to(device)
    ours.load_state_dict(sources | {"pos_embed": theirs.embeddings.position_embeddings[:, 1:]})
    image = torch.randn(2, 3, *size, device=device)
    assert_same(ours, ours(image)[0], theirs(image).last_hidden_state, sources)


def test_equals_sam(device):
    config = SamVisionConfig(**THEIRS, mlp_dim=128, window_size=4, global_attn_indexes=[1])
    theirs = randomise(SamVisionModel(config)).to(device).vision_encoder
    theirs.neck = torch.nn.Identity()
    sources = block_parameters(theirs.layers)
    sources |= dict(theirs.patch_embed.named_parameters("patch_embed"))
    ours = ViTBackbone(**OURS, family="sam", window_size=4).to(device)
    ours.load_state_dict(sources | {"pos_embed": theirs.pos_embed.flatten(1, 2)})
    image = torch.randn(2, 3, 48, 48, device=device)
    expected = theirs(image).last_hidden_state.permute(0, 3, 1, 2)
    assert_same(ours, ours(image)[0], expected, sources)


def test_global_blocks_default_to_the_last_of_each_quarter():
    with torch.device("meta"):
        model = ViTBackbone(family="sam", arch="large")
    windows = [block.attn.window_size for block in model.blocks]
    assert [index for index, window in enumerate(windows) if not window] == [5, 11, 17, 23]


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = [each.numel() for each in tree_leaves(result) if torch.is_tensor(each)]
        self.elements = max([self.elements, *sizes])
        return result


@pytest.mark.parametrize("window", [0, 24])
@pytest.mark.parametrize("use_rel_pos", [True, False])
def test_training_makes_no_score_matrix(window, use_rel_pos, device):
    options = OURS | dict(patch_size=1, num_layers=1, global_indices=[])
    model = ViTBackbone(**options, family="sam", window_size=window, use_rel_pos=use_rel_pos)
    with LargestTensor() as largest:
        model.to(device)(torch.randn(1, 3, 48, 48, device=device))[0].sum().backward()
    assert largest.elements < 48 * 48 * (window or 48) ** 2
