"""What is timed."""

from dataclasses import dataclass
from typing import Any

from ..backbones.swin import SWIN_SIZES

DROP_PATH_RATE = 0.2


def _swin(arch: str, window: int) -> dict[str, Any]:
    width, depths, heads = SWIN_SIZES[arch]
    return dict(embed_dims=width, depths=depths, num_heads=heads, window_size=window)


def _vit(width: int, depth: int, heads: int) -> dict[str, Any]:
    return dict(embed_dims=width, num_layers=depth, num_heads=heads)


# Each model's family, and its size in stock's arguments.
BACKBONES = {
    "swin-t": ("swin", _swin("tiny", 7)),
    "swin-b": ("swin", _swin("base", 7)),
    "swin-l": ("swin", _swin("large", 12)),
    "vit-b": ("vit", _vit(768, 12, 12)),
    "dinov2-l": ("dinov2", _vit(1024, 24, 16)),
    "vitdet-b": ("vitdet", _vit(768, 12, 12)),
}
# Our config of each whole model, and the stock one.
WHOLE_MODELS = {
    "mask-rcnn": (
        "configs/mmdet/mask-rcnn_swin-t_fpn_1x_coco.py",
        "mmdet::swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py",
    ),
    "upernet": (
        "configs/mmseg/upernet_swin-t_160k_ade20k-512x512.py",
        "mmseg::swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
    ),
}
# Padded batches, as multi-scale detection training gives them.
CHANGING_SIZES = (
    (800, 1216), (608, 928), (736, 1120), (512, 768), (1088, 800), (672, 1024),
    (768, 1344), (544, 832), (960, 704), (640, 864), (1216, 1088), (704, 1056),
)  # fmt: skip
DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


@dataclass(frozen=True)
class Case:
    model: str
    size: str = "800x1333"
    batch: int = 2
    mode: str = "train"
    precision: str = "bf16"

    @classmethod
    def parse(cls, text: str) -> "Case":
        """From MODEL[:SIZE[:BATCH[:MODE[:PRECISION]]]]."""
        fields: list[Any] = text.split(":")
        try:
            fields[2:3] = map(int, fields[2:3])
            case = cls(*fields)
            is_valid = (
                case.model in BACKBONES | WHOLE_MODELS
                and all(len(size) == 2 and min(size) > 0 for size in case.sizes)
                and case.batch > 0
                and case.mode in ("train", "infer")[: 1 + (case.model in BACKBONES)]
                and case.precision in DTYPES
            )
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise ValueError(
                f"{text!r} is not MODEL:HEIGHTxWIDTH|changing:BATCH:train|infer:bf16|fp16|fp32 "
                f"with one of {', '.join(BACKBONES)}, or of {', '.join(WHOLE_MODELS)} in training"
            )
        return case

    @property
    def sizes(self) -> tuple[tuple[int, ...], ...]:
        if self.size == "changing":
            return CHANGING_SIZES
        return (tuple(map(int, self.size.split("x"))),)

    def __str__(self) -> str:
        return ":".join(map(str, vars(self).values()))


def default_cases(on_gpu: bool) -> list[str]:
    if not on_gpu:
        return [f"swin-t:512x512:2:{mode}:fp32" for mode in ("train", "infer")]
    sizes = ("512x512:1", "512x512:2", "512x512:8", "800x1333:2", "1024x1024:1", "changing:2")
    variants = ("infer:bf16", "train:fp16", "train:fp32")
    return [
        *(f"{model}:{size}" for model in BACKBONES for size in sizes),
        *(f"{model}:800x1333:2:{variant}" for model in BACKBONES for variant in variants),
        "mask-rcnn:800x1333",
        "upernet:512x512",
    ]
