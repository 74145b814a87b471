"""Channels-last maps give the same results as contiguous ones, on mmcv-lite or a compiled mmcv."""

import sys
import types

import numpy as np
import pytest
import torch

from tests.helpers import assert_all_close, outputs_and_gradients, randomise
from vitswin_mm.compat import mmcv_layout


@pytest.mark.parametrize("name", ["RoIAlign", "DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_an_operator_ignores_the_memory_format(name, device):
    import mmcv.ops

    if name == "RoIAlign":
        layer, others = mmcv.ops.RoIAlign(3), [torch.tensor([[1.0, 1, 0, 6, 4]], device=device)]
    else:
        layer, others = randomise(getattr(mmcv.ops, name)(4, 6, 3, padding=1)).to(device), []
    maps = torch.randn(2, 4, 5, 7, device=device)
    actual, expected = (
        outputs_and_gradients(lambda x: layer(x, *others), [x], list(layer.parameters()))
        for x in (maps.contiguous(memory_format=torch.channels_last), maps)
    )
    assert_all_close(actual, expected, 1e-5)


def test_dyhead_ignores_the_memory_format(device):
    dyhead = pytest.importorskip("mmdet.models.necks.dyhead")
    block = randomise(dyhead.DyHeadBlock(16, 16)).to(device)
    maps = torch.randn(2, 16, 5, 7, device=device)
    actual, expected = (
        outputs_and_gradients(lambda x: block([x]), [x])
        for x in (maps.contiguous(memory_format=torch.channels_last), maps)
    )
    assert_all_close(actual, expected, 1e-4)


def test_an_expanded_input_is_only_read():
    maps = torch.randn(1, 3, 1, 1).expand(2, 3, 4, 5)
    assert torch.equal(mmcv_layout.with_contiguous_maps(torch.clone)(maps), maps)


def test_an_operator_that_ignores_strides_reads_and_writes_in_order():
    def in_memory_order(source, target):
        np.copyto(target.as_strided((24,), (1,)).numpy(), source.as_strided((24,), (1,)).numpy())

    maps = torch.randn(1, 2, 3, 4)
    last = maps.contiguous(memory_format=torch.channels_last)
    for source, target in [(last, torch.zeros_like(maps)), (maps, torch.zeros_like(last))]:
        mmcv_layout.with_contiguous_maps(in_memory_order)(source, target)
        assert torch.equal(target, maps)


@pytest.mark.parametrize(
    ("extension", "needed"),
    [(types.SimpleNamespace(nms=len), True), (types.SimpleNamespace(), False), (None, False)],
    ids=["compiled", "supplied", "missing"],
)
def test_applies_only_to_compiled_operators(extension, needed, monkeypatch):
    monkeypatch.setitem(sys.modules, "mmcv._ext", extension)
    assert mmcv_layout.apply() == needed
