import os
import shutil
import zipfile

from tests.stack import ROOT, python

# Stands for a plain install: the extras cannot be imported.
USE_WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["mmcv", "mmdet", "mmseg", "torchvision", "timm", "transformers"]))
import torch, vitswin_mm
from vitswin_mm.cli import main
from vitswin_mm.cli._config import find_config
backbone = vitswin_mm.SwinBackbone(embed_dims=8, depths=[2], num_heads=[1])
print(tuple(backbone(torch.ones(1, 3, 8, 8))[0].shape))
print(find_config("configs/mmdet/mask-rcnn_swin-t_fpn_1x_coco.py"))
main(["train", "configs/mmdet/mask-rcnn_swin-t_fpn_1x_coco.py"])
"""


def test_wheel_holds_the_configs_and_works_without_the_extras(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("vitswin_mm", "configs"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("setup.cfg", "pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / name, source)
    built = python(
        "-c", "from setuptools import build_meta; build_meta.build_wheel('..')", cwd=source
    )
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    def configs(folder):
        return {file.relative_to(folder) for file in (folder / "configs").rglob("*.py")}

    assert configs(site / "vitswin_mm") == configs(ROOT)
    used = python(
        "-c", USE_WITHOUT_EXTRAS, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert "(1, 8, 2, 2)" in used.stdout, used.stderr
    assert str(site / "vitswin_mm" / "configs") in used.stdout
    assert "mmcv is not installed" in used.stderr
