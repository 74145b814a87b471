"""SwinBackbone against mmdet's and mmseg's SwinTransformer, and its own arguments."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.registry import MODELS

from tests.helpers import assert_all_close, outputs_and_gradients, randomise, relative_error
from vitswin_mm import SwinBackbone

SMALL = dict(embed_dims=16, depths=(2, 2), num_heads=(1, 2), out_indices=(0, 1), drop_path_rate=0)


def stock_class(scope="mmdet"):
    return pytest.importorskip(f"{scope}.models").SwinTransformer


def make_pair(scope="mmdet", backend="torch", **options):
    options = SMALL | options
    stock = randomise(stock_class(scope)(**options))
    ours = SwinBackbone(**options, backend=backend)
    ours.load_state_dict(stock.state_dict())
    for model in (ours, stock):
        model.train()
    return ours, stock


def results(model, image):
    torch.manual_seed(3)
    return outputs_and_gradients(model, [image], [p for p in model.parameters() if p.requires_grad])


@pytest.mark.parametrize("scope", ["mmdet", "mmseg"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(window_size=12),
        dict(window_size=1),
        dict(patch_size=2, strides=(2, 2), window_size=4, in_channels=6, mlp_ratio=2),
        dict(qkv_bias=False, qk_scale=0.7, patch_norm=False),
        dict(strides=(4, 1)),
        dict(strides=(4, 3)),
        dict(out_indices=(1,)),
        dict(out_indices=(1, 0)),
        dict(frozen_stages=0),
        dict(frozen_stages=1),
        dict(drop_path_rate=0.6),
        dict(act_cfg=dict(type="ReLU"), norm_cfg=dict(type="LN", eps=0.1, requires_grad=False)),
        dict(use_abs_pos_embed=True, pretrain_img_size=(40, 60)),
        dict(depths=(1, 2, 1, 3, 1), num_heads=(1, 1, 2, 4, 8), strides=(4, 2, 2, 2, 2),
             out_indices=(0, 2, 4)),
    ],
    ids=str,
)  # fmt: skip
def test_outputs_and_gradients_equal_stock(scope, options):
    ours, stock = make_pair(scope, **options)
    image = torch.randn(3, options.get("in_channels", 3), 37, 58)
    assert_all_close(results(ours, image), results(stock, image), 2e-5)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(2, 8))
def test_any_size_equals_stock(height, width, window):
    ours, stock = (model.double() for model in make_pair(window_size=window))
    image = torch.randn(1, 3, height, width, dtype=torch.float64)
    for actual, expected in zip(results(ours, image), results(stock, image), strict=True):
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (dict(drop_path_rate=0.5), (30, 21)),
        (dict(window_size=12, qkv_bias=False, frozen_stages=0), (9, 50)),
        (dict(patch_norm=False), (1, 1)),
    ],
    ids=str,
)
def test_kernels_equal_stock(options, size, device, kernels):
    ours, stock = (model.to(device) for model in make_pair(backend="triton", **options))
    image = torch.randn(2, 3, *size, device=device)
    assert_all_close(results(ours, image), results(stock, image), 2e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("window", [7, 12])
def test_half_precision_is_about_as_exact_as_stock(window, dtype, device, kernels):
    if device.type == "cpu" and (dtype, window) != (torch.float16, 7):
        pytest.skip("slow or missing in Triton's interpreter")
    options = dict(backend="triton", window_size=window, embed_dims=32)
    ours, stock = (model.to(device) for model in make_pair(**options))
    # A bias's gradient is a few numbers, whose error differs twofold from one image to the next.
    count, size = (8, (150, 200)) if device.type == "cuda" else (1, (28, 40))
    images = torch.randn(count, 1, 3, *size, device=device)
    exact = [results(copy.deepcopy(stock).double(), image.double()) for image in images]

    def errors(model):
        run, parameters = torch.autocast(device.type, dtype)(model), list(model.parameters())
        rounded = (outputs_and_gradients(run, [image], parameters) for image in images)
        each = [list(map(relative_error, *pair)) for pair in zip(rounded, exact, strict=True)]
        return torch.tensor(each).mean(0)

    assert (errors(ours) <= 1.5 * errors(stock) + 1e-6).all()


def test_training_on_the_kernels_follows_the_plain_form(device, kernels):
    weights, images = randomise(SwinBackbone(**SMALL)).state_dict(), torch.randn(3, 1, 3, 17, 22)
    losses = {"torch": [], "triton": []}
    for backend, history in losses.items():
        model = SwinBackbone(**SMALL | dict(drop_path_rate=0), backend=backend).to(device)
        model.load_state_dict(weights)
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for image in images:
            loss = sum((each - 1).square().mean() for each in model(image.to(device)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            history.append(loss.item())
    assert losses["triton"] == pytest.approx(losses["torch"], rel=1e-4)


def test_version_2_on_the_kernels_equals_the_plain_form(device, kernels):
    plain = randomise(SwinBackbone(**SMALL, version=2, window_size=4, backend="torch"))
    fused = SwinBackbone(**SMALL, version=2, window_size=4, backend="triton")
    fused.load_state_dict(plain.state_dict())
    image = torch.randn(1, 3, 22, 13, device=device)
    expected = results(plain.to(device).double(), image.double())
    assert_all_close(results(fused.to(device), image), expected, 5e-5)


@pytest.mark.parametrize("scope", ["mmdet", "mmseg"])
def test_takes_every_stock_argument_in_order_with_the_same_default_model(scope):
    theirs = list(inspect.signature(stock_class(scope)).parameters)
    assert [name for name in inspect.signature(SwinBackbone).parameters if name in theirs] == theirs
    with torch.device("meta"):
        ours = MODELS.build(dict(type="SwinBackbone"))
    shapes = [[p.shape for p in model.parameters()] for model in (ours, stock_class(scope)())]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("arch", ["tiny", "small", "B", "large"])
def test_named_sizes_are_timms(arch):
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        ours = SwinBackbone(arch=arch, out_indices=-1)
        name = arch.replace("B", "base")
        theirs = timm.create_model(f"swin_{name}_patch4_window7_224", num_classes=0)
    shapes = [sorted(p.shape for p in model.parameters()) for model in (ours, theirs)]
    assert shapes[0] == shapes[1]


def test_with_cp_keeps_the_result_and_the_random_draws():
    model = randomise(SwinBackbone(**SMALL | dict(drop_path_rate=0.5, drop_rate=0.2)))
    twin = SwinBackbone(**SMALL | dict(drop_path_rate=0.5, drop_rate=0.2, with_cp=True))
    twin.load_state_dict(model.state_dict())
    image = torch.randn(4, 3, 20, 20)
    assert_all_close(results(twin, image), results(model, image), 1e-6)


@pytest.mark.parametrize("rate", ["drop_rate", "attn_drop_rate", "drop_path_rate"])
def test_dropout_acts_in_training_only(rate):
    model = randomise(SwinBackbone(**SMALL | {rate: 0.5}))
    image = torch.randn(8, 3, 16, 16)
    assert not torch.equal(model(image)[-1], model(image)[-1])
    assert model.eval() is model
    assert torch.equal(model(image)[-1], model(image)[-1])


def test_absolute_positions_are_resampled_to_any_size():
    ours, stock = make_pair(use_abs_pos_embed=True, pretrain_img_size=(16, 32))
    planes = stock.absolute_pos_embed.view(1, 4, 8, 16).permute(0, 3, 1, 2)
    resampled = F.interpolate(planes, (8, 4), mode="bicubic")
    stock.absolute_pos_embed = torch.nn.Parameter(resampled.flatten(2).transpose(1, 2))
    image = torch.randn(1, 3, 32, 16)
    assert_all_close(ours(image), stock(image), 1e-5)


def test_forward_changes_no_state():
    model = randomise(SwinBackbone(**SMALL))
    large = torch.randn(1, 3, 64, 64)
    before = model(large)
    model(torch.randn(1, 3, 5, 5))
    assert all(map(torch.equal, model(large), before))
    assert not list(model.buffers())


@pytest.mark.parametrize("channels_last", [False, True])
def test_declares_its_maps(channels_last):
    model = SwinBackbone(**SMALL | dict(out_indices=(-1, 0), channels_last=channels_last))
    assert (model.out_channels, model.out_strides) == ((16, 32), (4, 8))
    maps = model(torch.randn(2, 3, 33, 16))
    assert [x.shape for x in maps] == [(2, 16, 9, 4), (2, 32, 5, 2)]
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert all(x.is_contiguous(memory_format=layout) for x in maps)


def test_an_empty_batch_gives_empty_maps(device):
    maps = SwinBackbone(**SMALL).to(device)(torch.empty(0, 3, 16, 16, device=device))
    assert [x.shape for x in maps] == [(0, 16, 4, 4), (0, 32, 2, 2)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_backbone_alone_runs_in_bfloat16():
    model = randomise(SwinBackbone(**SMALL, autocast_dtype="bfloat16")).cuda()
    image = torch.randn(1, 3, 32, 32, device="cuda")
    maps = model(image)
    model.autocast_dtype = None
    assert maps[1].dtype == torch.float32
    assert 1e-4 < relative_error(maps[1], model(image)[1]) < 3e-2


@pytest.mark.parametrize(
    "bad",
    [
        dict(out_indices=(2,)),
        dict(out_indices=()),
        dict(num_heads=(3, 2)),
        dict(num_heads=(1,)),
        dict(drop_path_rate=1.0),
        dict(window_size=0),
        dict(strides=(2, 2)),
        dict(frozen_stages=3),
        dict(arch="huge"),
        dict(backend="cuda"),
        dict(autocast_dtype="int8"),
    ],
    ids=str,
)
def test_a_bad_argument_is_named_at_construction(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SwinBackbone(**SMALL | bad)


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 4, 8, 8), (1, 3, 0, 8)])
def test_a_bad_input_is_told_the_expected_shape(shape):
    with pytest.raises(ValueError, match=r"\(batch, 3, height, width\)"):
        SwinBackbone(**SMALL)(torch.zeros(shape))


def test_an_input_too_large_to_index_is_refused_at_once():
    with pytest.raises(ValueError, match="too large"):
        SwinBackbone(**SMALL)(torch.zeros(1).expand(1, 3, 200_000, 200_000))


def test_the_triton_backend_raises_where_it_cannot_run():
    model = SwinBackbone(**SMALL, backend="triton").double()
    with pytest.raises(RuntimeError, match="backend='triton'.*float64"):
        model(torch.zeros(1, 3, 8, 8, dtype=torch.float64))
