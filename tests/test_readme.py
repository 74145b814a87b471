"""The README's examples run as they are written, and the manual's links lead somewhere."""

import re
import shlex

import pytest
from mmengine.config import Config

from tests.stack import ROOT, build_model
from tools.demo.shapes import write_dataset
from vitswin_mm import SwinBackbone
from vitswin_mm.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
README = PAGES[0].read_text("utf-8")
CONFIG_CHANGE, MODULE_EXAMPLE = re.findall(r"```python\n(.*?)```", README, re.DOTALL)


@pytest.fixture
def hub():
    try:
        SwinBackbone.from_pretrained("timm/swin_tiny_patch4_window7_224.ms_in1k")
    except FileNotFoundError as error:
        pytest.skip(str(error))


def test_the_config_change(tmp_path):
    stock = '_base_ = "mmdet::swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py"\n'
    (tmp_path / "mine.py").write_text(stock + CONFIG_CHANGE)
    assert isinstance(build_model(Config.fromfile(tmp_path / "mine.py")).backbone, SwinBackbone)


@pytest.mark.hub
def test_the_module_example_prints_what_its_comments_say(hub):
    printed = []
    exec(MODULE_EXAMPLE, {"print": lambda *values: printed.append(" ".join(map(str, values)))})
    assert printed == re.findall(r"^# (.*)", MODULE_EXAMPLE, re.MULTILINE)


@pytest.mark.hub
def test_the_finetune_command(hub, tmp_path, monkeypatch, capsys):
    (command,) = re.findall(r"^vitswin-mm (finetune .*)", README, re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / shlex.split(command)[1], train=6, val=2)
    main([*shlex.split(command), "--steps=2", "--size=64", "--workers=0"])
    assert "vitswin-mm predict" in capsys.readouterr().out


def test_the_make_targets_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"^make (\S+)", README, re.MULTILINE)) == {"demo", "test"} <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub("['.]", "", each).lower().replace(" ", "-") for each in headings
            ]
