"""Each stand-in, called through mmcv.ops, against a formula and against any compiled mmcv."""

import importlib

import pytest
import torch
import torch.nn.functional as F
import torchvision

from tests.helpers import assert_all_close, outputs_and_gradients
from vitswin_mm.compat import REPAIRS, mmcv_extension, mmcv_operators

COMPILED = not REPAIRS[mmcv_extension]
# For bf16, the rounding of the result: the inputs are rounded for the oracle too.
precisions = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3)]
)


def mmcv_module(name):
    return importlib.import_module(f"mmcv.ops.{name}")


@pytest.fixture
def check(monkeypatch, device):
    def check(module, operator, formula, inputs, dtype, tolerance, compiled_on_cpu=True):
        inputs = [tensor.to(device, dtype) for tensor in inputs]
        with monkeypatch.context() as patch:
            patch.setattr(module, "ext_module", mmcv_operators)
            ours = outputs_and_gradients(operator, inputs)
        assert all(tensor.dtype == dtype for tensor in ours)
        expected = outputs_and_gradients(formula, [tensor.double() for tensor in inputs])
        assert_all_close(ours, expected, tolerance)
        if COMPILED and dtype == torch.float32 and (compiled_on_cpu or device.type == "cuda"):
            assert_all_close(ours, outputs_and_gradients(operator, inputs), tolerance)

    return check


def sample(image, y, x, padding="zeros"):
    """Bilinear samples of (N, C, H, W) at pixel positions of shape (N, rows, columns)."""
    height, width = image.shape[2:]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    return F.grid_sample(image, grid, padding_mode=padding, align_corners=False)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("count", [0, 80])
def test_nms(monkeypatch, device, offset, count):
    module = mmcv_module("nms")
    corners = torch.rand(count, 2) * 12
    boxes, scores = (
        torch.cat([corners, corners + 1 + torch.rand(count, 2) * 6], 1),
        torch.rand(count),
    )

    def overlap(a, b):
        shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2]) + offset).relu().prod()
        return shared / ((a[2:] - a[:2] + offset).prod() + (b[2:] - b[:2] + offset).prod() - shared)

    kept = []
    for index in scores.argsort(descending=True).tolist():
        if all(overlap(boxes[index], boxes[other]) <= 0.4 for other in kept):
            kept.append(index)

    for extension in (module.ext_module, mmcv_operators):
        monkeypatch.setattr(module, "ext_module", extension)
        assert module.nms(boxes.to(device), scores.to(device), 0.4, offset)[1].tolist() == kept


@precisions
@pytest.mark.parametrize(("aligned", "ratio"), [(True, 0), (False, 2)])
def test_roi_align(check, device, dtype, tolerance, aligned, ratio):
    module = mmcv_module("roi_align")
    corners = torch.rand(5, 2) * 8
    rois = torch.cat([torch.randint(2, (5, 1)), corners, corners + 3 + torch.rand(5, 2) * 9], 1)
    rois = rois.to(device, dtype)

    def formula(features):
        crops = []
        for image, *box in rois.tolist():
            left, top, right, bottom = (value / 2 - aligned / 2 for value in box)
            axes, counts = [], []
            for start, end, bins in [(top, bottom, 2), (left, right, 3)]:
                counts.append(ratio or int(-((start - end) // bins)))
                steps = torch.arange(bins * counts[-1]).to(features) + 0.5
                axes.append(start + steps * (end - start) / len(steps))
            y, x = torch.meshgrid(*axes, indexing="ij")
            points = sample(features[int(image)][None], y[None], x[None], "border")
            crops.append(F.avg_pool2d(points, counts))
        return torch.cat(crops)

    def operator(features):
        return module.roi_align(features, rois, (2, 3), 0.5, ratio, "avg", aligned)

    check(module, operator, formula, [torch.randn(2, 3, 11, 12)], dtype, tolerance)


@precisions
@pytest.mark.parametrize("weighted", [False, True])
def test_sigmoid_focal_loss(check, device, dtype, tolerance, weighted):
    module = mmcv_module("focal_loss")
    # Label 5 is the background, which has no weight.
    labels = torch.arange(30, device=device) % (5 if weighted else 6)
    weight = torch.rand(5).to(device, dtype) if weighted else None

    def formula(logits):
        p, positive = logits.sigmoid(), F.one_hot(labels, 6)[:, :5].bool()
        loss = -torch.where(positive, 0.3 * (1 - p) ** 1.5 * p.log(), 0.7 * p**1.5 * (1 - p).log())
        return loss * weight[labels, None] if weighted else loss

    def operator(logits):
        return module.sigmoid_focal_loss(logits, labels, 1.5, 0.3, weight, "none")

    check(module, operator, formula, [torch.randn(30, 5) * 2], dtype, tolerance, False)


@precisions
def test_deformable_attention(check, device, dtype, tolerance):
    module = mmcv_module("multi_scale_deform_attn")
    shapes = torch.tensor([[5, 7], [3, 2]], device=device)
    starts = torch.tensor([0, 35], device=device)

    def formula(value, locations, weights):
        return module.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)

    def operator(value, locations, weights):
        attend = module.MultiScaleDeformableAttnFunction.apply
        return attend(value, shapes, starts, locations, weights, 64)

    # Some fall outside the maps. None is on a pixel's centre, where the gradient jumps.
    locations = (torch.randint(-8, 40, (2, 6, 3, 2, 4, 2)) + 0.5) / 32
    inputs = [torch.randn(2, 41, 3, 16), locations, torch.rand(2, 6, 3, 2, 4)]
    check(module, operator, formula, inputs, dtype, tolerance, False)


@precisions
@pytest.mark.parametrize("extras", [0, 1, 2], ids=["plain", "mask", "mask and bias"])
def test_deformable_convolution(check, dtype, tolerance, extras):
    module = mmcv_module("modulated_deform_conv" if extras else "deform_conv")
    stride, padding, dilation, groups, offset_groups = (2, 1), (1, 2), (1, 2), 2, 2
    rows, columns = 4, 10

    def formula(features, offset, weight, mask=None, bias=None):
        offset = offset.unflatten(1, (offset_groups, 6, 2)).flatten(0, 1)
        grouped = features.unflatten(1, (offset_groups, -1)).flatten(0, 1)
        y = torch.arange(rows).to(offset)[:, None] * stride[0] - padding[0]
        x = torch.arange(columns).to(offset) * stride[1] - padding[1]
        taps = [
            sample(
                grouped,
                y + tap // 2 * dilation[0] + offset[:, tap, 0],
                x + tap % 2 * dilation[1] + offset[:, tap, 1],
            )
            for tap in range(6)
        ]
        taps = torch.stack(taps, dim=2)
        if mask is not None:
            taps = taps * mask.reshape(-1, 1, 6, rows, columns)
        flat = taps.reshape(2, -1, rows, columns)
        return F.conv2d(flat, weight.flatten(1)[..., None, None], bias, groups=groups)

    def operator(features, offset, weight, mask=None, bias=None):
        geometry = stride, padding, dilation, groups, offset_groups
        if mask is None:
            return module.deform_conv2d(features, offset, weight, *geometry)
        return module.modulated_deform_conv2d(features, offset, mask, weight, bias, *geometry)

    # Never a whole number of pixels, where the gradient jumps.
    offset = (torch.randint(-16, 16, (2, 24, rows, columns)) + 0.5) / 8
    inputs = [torch.randn(2, 4, 7, 8), offset, torch.randn(6, 2, 3, 2)]
    inputs += [torch.rand(2, 12, rows, columns), torch.randn(6)][:extras]
    check(module, operator, formula, inputs, dtype, tolerance)


def test_deformable_convolution_with_offsets_too_large_as_in_dyhead(check):
    module = mmcv_module("modulated_deform_conv")

    def formula(features, offset, mask, weight):
        offset, mask = (
            field.as_strided((2, field.shape[1], 3, 4), (field[0].numel(), 12, 4, 1))
            for field in (offset, mask)
        )
        return torchvision.ops.deform_conv2d(features, offset, weight, padding=1, mask=mask)

    def operator(features, offset, mask, weight):
        return module.modulated_deform_conv2d(features, offset, mask, weight, None, 1, 1)

    shapes = [(2, 4, 3, 4), (2, 18, 6, 8), (2, 9, 6, 8), (5, 4, 3, 3)]
    check(module, operator, formula, [torch.randn(shape) for shape in shapes], torch.float32, 1e-5)
