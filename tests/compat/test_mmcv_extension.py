import sys

import pytest
import torch

from vitswin_mm.compat import REPAIRS, mmcv_extension


@pytest.mark.skipif(not REPAIRS[mmcv_extension], reason="mmcv is compiled")
def test_other_operators_say_how_to_get_them():
    from mmcv.ops import roi_align, roi_pool

    features, rois = torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]])
    with pytest.raises(NotImplementedError, match="roi_pool_forward.*tools/build_mmcv.sh"):
        roi_pool(features, rois, 2)
    with pytest.raises(NotImplementedError, match="max.*tools/build_mmcv.sh"):
        roi_align(features, rois, 2, 1.0, 0, "max")


@pytest.mark.parametrize(
    ("files", "needed"), [(["__init__.py"], True), (["__init__.py", "_ext.py"], False), ([], False)]
)
def test_applies_only_where_mmcv_lacks_its_extension(tmp_path, monkeypatch, files, needed):
    for name in files:
        (tmp_path / "mmcv").mkdir(exist_ok=True)
        (tmp_path / "mmcv" / name).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    for name in ("mmcv", "mmcv._ext"):
        monkeypatch.setitem(sys.modules, name, None)  # So that the real entry comes back.
        del sys.modules[name]
    assert mmcv_extension.apply() == needed
    assert ("mmcv._ext" in sys.modules) == needed
