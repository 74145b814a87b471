"""One stock config of each family, shrunk, gives stock's losses and predictions once swapped."""

import copy

import mmdet
import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from tests.helpers import assert_all_close, randomise
from tests.integration.shrinking import make_batch, shrink_heads
from tests.stack import build_model, read_config
from vitswin_mm.engine.merged_groups import find_backbones
from vitswin_mm.engine.swap import swap_backbones

SWIN, VIT = [16, 32, 64, 128, 256], 48
NECK_OF_THREE = {"neck.in_channels": SWIN[1:4]}
PANOPTIC_HEAD = {"panoptic_head.in_channels": SWIN[:4], "test_cfg.instance_on": True}
UPER_HEAD = dict(in_channels=SWIN[:4], channels=32)
FAMILIES = {
    "Mask R-CNN": (
        "mmdet::swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py",
        {"neck.in_channels": SWIN[:4]},
    ),
    "RetinaNet": ("mmdet::swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py", NECK_OF_THREE),
    "DINO": ("mmdet::dino/dino-5scale_swin-l_8xb2-12e_coco.py", {"neck.in_channels": SWIN[:4]}),
    "DDQ": ("mmdet::ddq/ddq-detr-4scale_swinl_8xb2-30e_coco.py", NECK_OF_THREE),
    "DyHead": (
        "mmdet::dyhead/atss_swin-l-p4-w12_fpn_dyhead_ms-2x_coco.py",
        {"neck.0.in_channels": SWIN[1:4]},
    ),
    "RTMDet": (
        "mmdet::rtmdet/rtmdet_l_swin_b_p6_4xb16-100e_coco.py",
        {"backbone.embed_dims": 32, "neck.in_channels": [2 * width for width in SWIN[1:]]},
    ),
    "MaskFormer": (
        "mmdet::maskformer/maskformer_swin-l-p4-w12_64xb1-ms-300e_coco.py",
        PANOPTIC_HEAD,
    ),
    "Mask2Former": (
        "mmdet::mask2former/mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco-panoptic.py",
        PANOPTIC_HEAD,
    ),
    "GLIP": (
        "mmdet::glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco.py",
        NECK_OF_THREE | {"bbox_head.num_dyhead_blocks": 1},
    ),
    "Grounding DINO": (
        "mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py",
        NECK_OF_THREE | {"encoder.num_cp": 0},
    ),
    "UPerNet": (
        "mmseg::swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
        {"decode_head": UPER_HEAD, "auxiliary_head.in_channels": SWIN[2]},
    ),
    "K-Net": (
        "mmseg::knet/knet-s3_swin-t_upernet_8xb2-adamw-80k_ade20k-512x512.py",
        {"decode_head.kernel_generate_head": UPER_HEAD, "auxiliary_head.in_channels": SWIN[2]}
        | {
            f"decode_head.kernel_update_head.{stage}": dict(
                in_channels=32,
                out_channels=32,
                kernel_updator_cfg=dict(in_channels=16, feat_channels=16, out_channels=16),
            )
            for stage in range(3)
        },
    ),
    "UPerNet with ViT": (
        "mmseg::vit/vit_deit-s16_mln_upernet_8xb2-160k_ade20k-512x512.py",
        {
            "neck": dict(in_channels=[VIT] * 4, out_channels=VIT),
            "decode_head": dict(in_channels=[VIT] * 4, channels=32),
            "auxiliary_head.in_channels": VIT,
        },
    ),
    "SETR": (
        "mmseg::setr/setr_vit-l_pup_8xb2-160k_ade20k-512x512.py",
        {
            head: dict(in_channels=VIT, channels=16)
            for head in ("decode_head", "auxiliary_head.0", "auxiliary_head.1", "auxiliary_head.2")
        },
    ),
    "Segmenter": (
        "mmseg::segmenter/segmenter_vit-t_mask_8xb1-160k_ade20k-512x512.py",
        {"decode_head.in_channels": VIT},
    ),
    "DPT": (
        "mmseg::dpt/dpt_vit-b16_8xb2-160k_ade20k-512x512.py",
        {
            "decode_head": dict(
                in_channels=[VIT] * 4, embed_dims=VIT, channels=16, post_process_channels=SWIN[:4]
            )
        },
    ),
    "SAN": (
        "mmseg::san/san-vit-b16_coco-stuff164k-640x640.py",
        {
            "image_encoder.out_indices": (0, 1, 3),
            "text_encoder": dict(
                embed_dims=16, dataset_name=None, vocabulary=list("abcd"), templates=["a {}"]
            ),
            "decode_head.num_classes": 4,
            "decode_head.loss_decode.0.class_weight": [1, 1, 1, 1, 0.1],
            "decode_head.san_cfg": dict(
                clip_channels=VIT, num_queries=20, cfg_encoder=dict(num_encode_layer=4)
            ),
            "decode_head.deep_supervision_idxs": [3],
            "decode_head.maskgen_cfg": dict(embed_dims=VIT, sos_token_num=20),
        },
    ),
}


def shrunk_config(family):
    name, overrides = FAMILIES[family]
    cfg = read_config(name)
    shrink_heads(cfg)
    backbone = cfg.model.get("backbone") or cfg.model.image_encoder
    # The two backbones draw their random numbers differently.
    backbone.update(init_cfg=None, drop_path_rate=0.0, drop_rate=0.0)
    if backbone.type == "SwinTransformer":
        stages = len(backbone.depths)
        backbone.update(embed_dims=16, depths=[2] * stages, num_heads=[1, 2, 4, 8, 16][:stages])
    else:
        backbone.update(embed_dims=VIT, num_layers=4, num_heads=3)
        if "out_indices" in backbone:
            backbone.out_indices = (0, 1, 2, 3)
    cfg.merge_from_dict({f"model.{key}": value for key, value in overrides.items()})
    return cfg


def use_small_bert(cfg, folder, monkeypatch):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", *"abcd"]
    (folder / "vocab.txt").write_text("\n".join(words))
    bert = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, intermediate_size=8)
    transformers.BertModel(bert).save_pretrained(folder)
    if int(transformers.__version__.partition(".")[0]) >= 5:
        # mmdet's text branch needs transformers 4. Restore the two things it uses.
        tokenizer, forward = transformers.PreTrainedTokenizerBase, transformers.BertModel.forward

        def forward_with_3d_masks(self, attention_mask, **inputs):
            mask = attention_mask[:, None] if attention_mask.ndim == 3 else attention_mask
            return forward(self, attention_mask=mask, **inputs)

        monkeypatch.setattr(tokenizer, "batch_encode_plus", tokenizer.__call__, raising=False)
        monkeypatch.setattr(transformers.BertModel, "forward", forward_with_3d_masks)
    cfg.model.language_model.name = str(folder)
    if "lang_model_name" in cfg.model.bbox_head:
        cfg.model.bbox_head.lang_model_name = str(folder)


def results_of(model, batch):
    """Every loss, then the predictions."""
    torch.manual_seed(1)
    data = model.train().data_preprocessor(copy.deepcopy(batch), training=True)
    total, losses = model.parse_losses(model(**data, mode="loss"))
    total.backward()
    for backbone in find_backbones(model):
        assert all(p.grad.isfinite().all() for p in backbone.parameters() if p.requires_grad)
    results = list(losses.values())
    with torch.no_grad():
        predictions = model.eval().test_step(copy.deepcopy(batch))
    for sample in predictions:
        if "seg_logits" in sample:
            results.append(sample.seg_logits.data)
            continue
        found = sample.pred_instances
        found = found[found.scores.argsort(descending=True, stable=True)]
        assert len(found) > 0
        results += [found.scores, found.bboxes, found.labels]
    return results


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_and_predictions_equal_stock(family, device, tmp_path, monkeypatch):
    if family == "Grounding DINO" and mmdet.__version__ == "3.5.1":
        pytest.skip("onedl-mmdetection 3.5.1 breaks its decoder, with the stock backbone too")
    cfg = shrunk_config(family)
    if "language_model" in cfg.model:
        use_small_bert(cfg, tmp_path, monkeypatch)
    stock = build_model(copy.deepcopy(cfg))
    ((_, name),) = swap_backbones(cfg)
    ours = build_model(cfg)
    assert [type(backbone).__name__ for backbone in find_backbones(ours)] == [name]

    ours.load_state_dict(randomise(stock).state_dict())
    batch = make_batch(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        actual, expected = (
            results_of(revert_sync_batchnorm(model).to(device), batch) for model in (ours, stock)
        )
    assert_all_close(actual, expected, 1e-4)
