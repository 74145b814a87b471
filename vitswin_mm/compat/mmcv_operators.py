"""Stand-ins for functions of ``mmcv._ext``.

The signatures are those that mmcv's autograd functions call: results and gradients are written
into tensors that the caller has allocated.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision.ops
from torch import Tensor

from ..ops.deformable_attention import deformable_attention

__all__ = [
    "nms",
    "roi_align_forward",
    "roi_align_backward",
    "sigmoid_focal_loss_forward",
    "sigmoid_focal_loss_backward",
    "ms_deform_attn_forward",
    "ms_deform_attn_backward",
    "deform_conv_forward",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "modulated_deform_conv_forward",
    "modulated_deform_conv_backward",
    "get_compiler_version",
    "get_compiling_cuda_version",
]


def needs_compiled_mmcv(operator: str) -> NotImplementedError:
    return NotImplementedError(
        f"The operator {operator} needs a compiled mmcv, and mmcv-lite is installed. "
        "Build one for your torch with tools/build_mmcv.sh from the vitswin_mm repository, then "
        "run `pip uninstall mmcv-lite && pip install dist/mmcv-*.whl`."
    )


def _widen(tensor: Tensor) -> Tensor:
    """torchvision has no bf16 operators, and fp16 is too coarse for coordinates."""
    return tensor.float() if tensor.dtype.itemsize < 4 else tensor


def _write_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    grad_output: Tensor | None,
    destinations: Sequence[Tensor],
) -> None:
    """Differentiate by running `function` again: mmcv keeps only its inputs between the passes."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*leaves)
    upstream = torch.ones_like(output) if grad_output is None else grad_output.to(output.dtype)
    gradients = torch.autograd.grad(output, leaves, upstream)
    for destination, gradient in zip(destinations, gradients, strict=True):
        destination.copy_(gradient)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode == 0:
        raise needs_compiled_mmcv("RoIAlign(pool_mode='max')")
    features = _widen(features)
    geometry = spatial_scale, aligned_height, aligned_width, sampling_ratio, aligned
    output.copy_(torch.ops.torchvision.roi_align(features, rois.to(features.dtype), *geometry))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_features: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    grad_output = _widen(grad_output)
    gradient = torch.ops.torchvision._roi_align_backward(
        grad_output,
        rois.to(grad_output.dtype),
        spatial_scale,
        aligned_height,
        aligned_width,
        *grad_features.shape,
        sampling_ratio,
        aligned,
    )
    grad_features.copy_(gradient)


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    logits = _widen(logits)
    # The label one past the last class is the background, and matches no column.
    one_hot = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits, one_hot.to(logits.dtype), alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **shape: Any
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, **shape))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_logits: Tensor, **shape: Any
) -> None:
    loss = functools.partial(_focal_loss, labels=labels, weight=weight, **shape)
    _write_gradients(loss, [logits], None, [grad_logits])


def ms_deform_attn_forward(
    value: Tensor,
    level_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return deformable_attention(value, level_shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    level_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *gradients: Tensor,
    im2col_step: int,
) -> None:
    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return deformable_attention(value, level_shapes, locations, weights)

    _write_gradients(attend, [value, locations, weights], grad_output, gradients)


def _deform_conv(options: dict[str, Any], *tensors: Tensor) -> Tensor:
    """`tensors` are the features, offset and weight, then if modulated the mask and any bias."""
    features, offset, weight, *optional = map(_widen, tensors)
    # mmcv spells the geometry in one way for the plain operator and in another for the modulated.
    spelling = ("stride_h stride_w pad_h pad_w dilation_h dilation_w" if optional else
                "dH dW padH padW dilationH dilationW")  # fmt: skip
    geometry = [options[name] for name in spelling.split()]
    return torchvision.ops.deform_conv2d(
        features,
        offset,
        weight,
        stride=geometry[0:2],
        padding=geometry[2:4],
        dilation=geometry[4:6],
        **dict(zip(("mask", "bias"), optional, strict=False)),
    )


def deform_conv_forward(
    features: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    *buffers: Tensor,
    **options: Any,
) -> None:
    output.copy_(_deform_conv(options, features, offset, weight))


def deform_conv_backward_input(
    features: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_features: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    buffer: Tensor,
    **options: Any,
) -> None:
    def convolve(features: Tensor, offset: Tensor) -> Tensor:
        return _deform_conv(options, features, offset, weight)

    _write_gradients(convolve, [features, offset], grad_output, [grad_features, grad_offset])


def deform_conv_backward_parameters(
    features: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    *buffers: Tensor,
    **options: Any,
) -> None:
    # The weight is not passed, and its gradient does not depend on it: any of its shape will do.
    convolve = functools.partial(_deform_conv, options, features, offset)
    _write_gradients(convolve, [torch.zeros_like(grad_weight)], grad_output, [grad_weight])


def _modulated_deform_conv(
    options: dict[str, Any],
    size: torch.Size,
    features: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor,
    *bias: Tensor,
) -> Tensor:
    # DyHead passes offsets and masks larger than the output, and mmcv reads the start of each
    # image's memory as if it had the output's size. Trained weights rely on that.
    offset, mask = (
        field.flatten(1)[:, : field.shape[1] * size.numel()].unflatten(1, (field.shape[1], *size))
        for field in (offset, mask)
    )
    return _deform_conv(options, features, offset, weight, mask, *bias)


def modulated_deform_conv_forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    with_bias: bool,
    **options: Any,
) -> None:
    inputs = [features, offset, weight, mask, *[bias] * with_bias]
    output.copy_(_modulated_deform_conv(options, output.shape[2:], *inputs))


def modulated_deform_conv_backward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_features: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    with_bias: bool,
    **options: Any,
) -> None:
    _write_gradients(
        functools.partial(_modulated_deform_conv, options, grad_output.shape[2:]),
        [features, offset, weight, mask, *[bias] * with_bias],
        grad_output,
        [grad_features, grad_offset, grad_weight, grad_mask, *[grad_bias] * with_bias],
    )


def get_compiler_version() -> str:
    """mmcv's `collect_env` asks for this."""
    return "none (mmcv-lite)"


get_compiling_cuda_version = get_compiler_version
