"""How each library names the weights of Swin and ViT: one table entry for each layout."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Renames = Mapping[str, str | Callable[[re.Match[str]], str]]


@dataclass(frozen=True)
class Layout:
    """A file has this layout if it holds `stem` and `marker` under one prefix.

    Attributes:
        stem: pattern of the patch embedding's convolution.
        marker: pattern that starts some key, and tells this layout from those below it.
        renames: pattern to replacement, applied to each key in order. They give our names, or
            those that `translate` joins: `attn.q`, `attn.k`, `attn.v`, `mlp.gate` and `mlp.up`.
        openmmlab_order: patch merging orders its channels as nn.Unfold does, and as ours does.
        usual: for a ViT family, the arguments in which this library departs from its preset.
    """

    name: str
    stem: str
    marker: str
    renames: Renames = field(default_factory=dict)
    openmmlab_order: bool = False
    usual: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


_OPENMMLAB_MLP: Renames = {
    r"\.ffn\.layers\.0\.0\.": ".mlp.fc1.",
    r"\.ffn\.layers\.0\.1\.": ".mlp.act.",
    r"\.ffn\.layers\.(\d+)\.0\.": lambda key: f".mlp.act.{3 * int(key[1]) - 1}.",  # num_fcs > 2
    r"\.ffn\.layers\.\d+\.": ".mlp.fc2.",
}
_MICROSOFT: Renames = {r"^layers[._]": "stages.", r"\.rpe_mlp\.": ".cpb_mlp."}
_OPENMMLAB_SWIN: Renames = {r"\.w_msa\.": ".", **_OPENMMLAB_MLP}
# For libraries whose stage starts with the patch merging that ends the one before it in ours.
_MERGING_FIRST: Renames = {
    r"^stages\.(\d+)\.downsample": lambda key: f"stages.{int(key[1]) - 1}.downsample"
}
_OPENMMLAB_VIT: Renames = {
    r"^layers\.": "blocks.",
    r"^ln1\.": "norm.",
    r"\.ln([12])\.": r".norm\1.",
    **_OPENMMLAB_MLP,
}
_TORCHVISION_MLP: Renames = {
    r"\.mlp\.(0|linear_1)\.": ".mlp.fc1.",
    r"\.mlp\.(3|linear_2)\.": ".mlp.fc2.",
}
_MULTIHEAD_ATTENTION: Renames = {r"\.in_proj_": ".qkv.", r"\.out_proj\.": ".proj."}
# Version 4 of transformers has the long names. Version 5 saves those, and holds the short ones.
_TRANSFORMERS_BLOCK: Renames = {
    r"\.(attention\.output\.dense|attention\.o_proj|self_attn\.out_proj)\.": ".attn.proj.",
    r"\.(attention(\.self|\.attention)?|self_attn)\.": ".attn.",
    r"\.attn\.([qkv])(uery|ey|alue|_proj)\.": r".attn.\1.",
    r"\.(layernorm_before|layer_norm1)\.": ".norm1.",
    r"\.(layernorm_after|layer_norm2)\.": ".norm2.",
    r"\.(intermediate\.dense|mlp\.weights_in|mlp\.lin1)\.": ".mlp.fc1.",
    r"\.(output\.dense|mlp\.weights_out|mlp\.down_proj|mlp\.lin2)\.": ".mlp.fc2.",
    r"\.mlp\.(gate|up)_proj\.": r".mlp.\1.",
}
# timm's ViT descends from, and shares most names with, DeiT, MAE, DINO, SAM and ViTDet.
_TIMM_VIT: Renames = {
    r"^blocks\.\d+\.(\d+)\.": r"blocks.\1.",  # DINOv2 trains with its blocks in chunks.
    r"^(register_tokens|storage_tokens|dist_token)$": "reg_token",
    r"^norm_pre\.": "pre_norm.",
    r"\.gamma_([12])$": r".ls\1.gamma",
    r"\.mlp\.(w12|lin1)\.": ".mlp.fc1.",
    r"\.mlp\.(w3|lin2)\.": ".mlp.fc2.",
    r"\.mlp\.(w1|fc1_g)\.": ".mlp.gate.",
    r"\.mlp\.(w2|fc1_x)\.": ".mlp.up.",
    r"\.attn\.([qv])_bias$": r".attn.\1.bias",
}

OURS = Layout(
    "vitswin_mm",
    stem=r"patch_embed\.projection",
    marker=r"(stages\.\d+\.)?blocks\.\d+\.mlp\.",
    openmmlab_order=True,
)
OPENMMLAB_SWIN = Layout(
    "OpenMMLab Swin",
    stem=r"patch_embed\.projection",
    marker=r"stages\.\d+\.blocks\.\d+\.attn\.w_msa\.",
    renames=_OPENMMLAB_SWIN,
    openmmlab_order=True,
)
MMSEG_VIT = Layout(
    "mmseg ViT",
    stem=r"patch_embed\.projection",
    marker=r"layers\.\d+\.attn\.attn\.",
    renames={
        r"\.attn\.attn\.": ".attn.",
        r"^ln_pre\.": "pre_norm.",
        **_MULTIHEAD_ATTENTION,
        **_OPENMMLAB_VIT,
    },
)

LAYOUTS = (
    OURS,
    Layout(
        "mmpretrain SwinV2",
        stem=r"patch_embed\.projection",
        marker=r"stages\.\d+\.blocks\.\d+\.attn\.w_msa\.logit_scale",
        renames={**_OPENMMLAB_SWIN, **_MERGING_FIRST},
        openmmlab_order=True,
    ),
    OPENMMLAB_SWIN,
    Layout(
        "Microsoft Swin",  # timm before 0.9 too
        stem=r"patch_embed\.proj",
        marker=r"layers\.0\.downsample\.",
        renames=_MICROSOFT,
    ),
    Layout(
        "timm Swin",
        stem=r"patch_embed\.proj",
        marker=r"layers[._]\d+\.blocks\.",
        renames={**_MICROSOFT, **_MERGING_FIRST},
    ),
    Layout(
        "torchvision Swin",  # After the stem, odd entries are blocks and even ones patch merging.
        stem=r"features\.0\.0",
        marker=r"features\.1\.\d+\.attn\.",
        renames={
            r"^features\.0\.2\.": "patch_embed.norm.",
            r"^features\.(\d*[13579])\.": lambda key: f"stages.{int(key[1]) // 2}.blocks.",
            r"^features\.(\d+)\.": lambda key: f"stages.{int(key[1]) // 2 - 1}.downsample.",
            **_TORCHVISION_MLP,
        },
    ),
    Layout(
        "transformers Swin",  # The output norms lie outside `swin.`, and MaskFormer's `model.`.
        stem=r"(swin\.|model\.)?embeddings\.patch_embeddings\.projection",
        marker=r"(swin\.|model\.)?encoder\.layers\.\d+\.blocks\.",
        renames={
            r"^(swin|model)\.": "",
            r"^embeddings\.norm\.": "patch_embed.norm.",
            r"^embeddings\.position_embeddings$": "absolute_pos_embed",
            r"^encoder\.layers\.": "stages.",
            r"^layernorm\.": "norm.",
            r"^hidden_states_norms\.stage(\d+)": lambda key: f"norm{int(key[1]) - 1}",
            r"^hidden_states_norms\.(\d+)": r"norm\1",
            r"\.relative_position_bias\.": ".",
            r"\.continuous_position_bias_mlp\.": ".cpb_mlp.",
            **_TRANSFORMERS_BLOCK,
        },
    ),
    MMSEG_VIT,
    Layout(
        "mmpretrain ViT",
        stem=r"patch_embed\.projection",
        marker=r"layers\.\d+\.ln1\.",
        renames={
            r"\.(attn|ffn)\.gamma([12])\.weight$": r".ls\2.gamma",
            r"\.ffn\.w12\.": ".mlp.fc1.",
            r"\.ffn\.w3\.": ".mlp.fc2.",
            r"^dist_token$": "reg_token",
            **_OPENMMLAB_VIT,
        },
    ),
    Layout(
        "timm or original ViT",
        stem=r"patch_embed\.proj",
        marker=r"blocks\.\d+\.",
        renames=_TIMM_VIT,
        usual={"clip": dict(act_cfg=dict(type="GELU"))},
    ),
    Layout(
        "OpenAI CLIP",
        stem=r"conv1",
        marker=r"transformer\.resblocks\.",
        renames={
            r"^class_embedding$": "cls_token",
            r"^positional_embedding$": "pos_embed",
            r"^ln_pre\.": "pre_norm.",
            r"^ln_post\.": "norm.",
            r"^transformer\.resblocks\.": "blocks.",
            r"\.ln_([12])\.": r".norm\1.",
            r"\.c_fc\.": ".fc1.",
            r"\.c_proj\.": ".fc2.",
            **_MULTIHEAD_ATTENTION,
        },
    ),
    Layout(
        "torchvision ViT",
        stem=r"conv_proj",
        marker=r"encoder\.layers\.encoder_layer_",
        renames={
            r"^class_token$": "cls_token",
            r"^encoder\.pos_embedding$": "pos_embed",
            r"^encoder\.ln\.": "norm.",
            r"^encoder\.layers\.encoder_layer_": "blocks.",
            r"\.ln_([12])\.": r".norm\1.",
            r"\.self_attention\.": ".attn.",
            **_MULTIHEAD_ATTENTION,
            **_TORCHVISION_MLP,
        },
    ),
    Layout(
        "transformers ViT",
        stem=r"embeddings\.(patch_embeddings?(\.projection)?|projection)|patch_embed\.projection",
        marker=r"(encoder\.|model\.)?layers?\.\d+\.",
        renames={
            r"^(encoder\.|model\.)?layers?\.": "blocks.",
            r"^embeddings\.(cls_token|class_embedding)$": "cls_token",
            r"^embeddings\.(register_tokens|distillation_token)$": "reg_token",
            r"^embeddings\.position_embedding(s|\.weight)$": "pos_embed",
            r"^pre_layrnorm\.": "pre_norm.",
            r"^(post_)?layernorm\.": "norm.",
            r"\.layer_scale([12])\.lambda1$": r".ls\1.gamma",
            **_TRANSFORMERS_BLOCK,
        },
        usual={"vit": dict(norm_cfg=dict(type="LN", eps=1e-12))},
    ),
)

# What a backbone computes for itself, and some libraries save.
DERIVED = re.compile(
    r"\b(relative_position_index|relative_coords_table|attn_mask|bias_mask|position_ids|periods)$"
)
# What served the pretraining task, and has no place in a backbone.
TASK_PARTS = re.compile(
    r"(embeddings\.)?mask_token|(heads?|head_dist|classifier|pooler|attn_pool|fc_norm|ln2|proj"
    r"|neck|channel_reduction|local_cls_norm)\b|decoder"
)
