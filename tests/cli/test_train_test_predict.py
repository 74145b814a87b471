import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from tests.stack import ROOT, python, read_config
from vitswin_mm.cli import main
from vitswin_mm.cli._config import package_folder
from vitswin_mm.weights.unpickle import load_torch_file

pytestmark = pytest.mark.usefixtures("shapes_folder")
DETECTOR, SEGMENTOR = (str(ROOT / f"tools/demo/{task}.py") for task in ("detector", "segmentor"))
EACH_STEP = ["default_hooks.checkpoint.interval=1", "train_dataloader.batch_size=2"]


def test_detector_trains_resumes_tests_and_predicts(capsys):
    options = ["--work-dir", "run", "--cfg-options", "model.test_cfg.score_thr=0"]
    main(["train", DETECTOR, *options, "train_cfg.max_epochs=1"])
    main(["train", DETECTOR, "--resume", *options, "train_cfg.max_epochs=2"])
    assert "resumed epoch: 1, iter: 1" in capsys.readouterr().out

    main(["test", DETECTOR, "run/epoch_2.pth", "--out", "all.pkl", "--show-dir", "shown", *options])
    assert "coco/bbox_mAP_50" in capsys.readouterr().out
    assert len(list(Path("shown").glob("*.png"))) == 2

    Path("shapes/images/val/0000.png").rename("shapes/images/val/é 0.PNG")
    main(
        [
            "predict",
            DETECTOR,
            "run/epoch_2.pth",
            "shapes/images/val",
            "--out-dir",
            "out",
            *options[2:],
        ]
    )
    assert Image.open("out/vis/é 0.PNG").size == (128, 128)
    tested = pickle.loads(Path("all.pkl").read_bytes())[0]["pred_instances"]["scores"]
    predicted = json.loads(Path("out/preds/é 0.json").read_text())["scores"]
    np.testing.assert_allclose(predicted, tested, rtol=1e-4)


def test_resuming_with_no_checkpoint_starts_from_the_configs_weights():
    steps = [*EACH_STEP, "train_cfg.max_iters=1"]
    main(["train", SEGMENTOR, "--work-dir", "first", "--cfg-options", *steps])
    steps += ["load_from=first/iter_1.pth", "optim_wrapper.optimizer.lr=0.0"]
    main(["train", SEGMENTOR, "--work-dir", "second", "--resume", "--cfg-options", *steps])
    first, second = (
        load_torch_file(f"{run}/iter_1.pth")["state_dict"]["backbone.patch_embed.projection.weight"]
        for run in ("first", "second")
    )
    assert first.equal(second)

    Image.new("L", (40, 30)).save("grey.pgm")
    Path("empty.png").touch()
    with pytest.raises(SystemExit, match="empty.png is not a readable image"):
        main(
            ["predict", SEGMENTOR, "first/iter_1.pth", "grey.pgm", "empty.png", "--out-dir", "out"]
        )
    assert Image.open("out/vis/grey.png").size == (40, 30)


def test_stock_config_runs_on_our_backbone_unless_told_not_to(capsys):
    cfg = read_config(SEGMENTOR)
    cfg.model.backbone.update(type="SwinTransformer", out_indices=(0, 1, 2))
    del cfg.model.backbone["arch"], cfg.optim_wrapper["constructor"]
    cfg.pop("custom_imports")
    cfg.optim_wrapper.type = "OptimWrapper"
    cfg.default_hooks.checkpoint.max_keep_ckpts = 2
    cfg.dump("stock.py")

    def keys(step):
        return "".join(load_torch_file(f"work_dirs/stock/iter_{step}.pth")["state_dict"])

    main(["train", "stock.py", "--stock-backbone", "--cfg-options", "train_cfg.max_iters=2"])
    assert "attn.w_msa.qkv" in keys(2)
    main(["train", "stock.py", "--resume", "--cfg-options", "train_cfg.max_iters=3"])
    assert "attn.qkv" in keys(3)
    assert "Using SwinBackbone in place of mmseg.SwinTransformer" in capsys.readouterr().out
    assert Config.fromfile("work_dirs/stock/stock.py").custom_imports.imports == ["vitswin_mm"]

    # The stock checkpoint, scored by stock and predicted by ours.
    checkpoint = "work_dirs/stock/iter_2.pth"
    options = ["--stock-backbone", "--out", "maps", "--show-dir", "shown"]
    # A process keeps its first visualizer, and that one's folder.
    python("-m", "vitswin_mm", "test", "stock.py", checkpoint, *options, check=True)
    main(["predict", "stock.py", checkpoint, "shapes/images/val/0001.png", "--out-dir", "out"])
    stock, ours = (np.array(Image.open(f"{x}/0001.png")) for x in ("maps", "out/preds"))
    assert (stock == ours).mean() > 0.999
    assert len(list(Path("shown").rglob("*.png"))) == 2
    assert Image.open("out/vis/0001.png").size == (128, 128)

    capsys.readouterr()
    main(["test", "stock.py", checkpoint, "--tta"])
    assert "mIoU" in capsys.readouterr().out


def test_run_killed_in_the_middle_of_a_save_resumes(capsys):
    Path("kill.py").write_text(
        "import os, signal, sys\n"
        "from mmengine.fileio import LocalBackend\n"
        "from vitswin_mm.cli import main\n"
        "put = LocalBackend.put\n"
        "def put_half_of_the_second(self, data, path):\n"
        "    if 'iter_2' in str(path):\n"
        "        put(self, data[: len(data) // 2], path)\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    put(self, data, path)\n"
        "LocalBackend.put = put_half_of_the_second\n"
        "main(sys.argv[1:])\n"
    )
    command = ["train", SEGMENTOR, "--resume", "--cfg-options", *EACH_STEP, "train_cfg.max_iters=3"]
    killed = python("kill.py", *command)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    main(command)
    assert "resumed epoch: 0, iter: 1" in capsys.readouterr().out
    assert [file.name for file in Path("work_dirs/segmentor").glob("*.pth*")] == ["iter_3.pth"]


@pytest.mark.parametrize(
    ("package", "config", "length", "checkpoint", "score"),
    [
        ("mmdet", DETECTOR, "train_cfg.max_epochs=1", "epoch_1.pth", "bbox_mAP"),
        ("mmseg", SEGMENTOR, "train_cfg.max_iters=1", "iter_1.pth", "mIoU"),
    ],
    ids=["mmdet", "mmseg"],
)
def test_the_stock_tools_run_our_configs(package, config, length, checkpoint, score):
    tools = package_folder(package) / ".mim" / "tools"
    options = ["--work-dir", "run", "--cfg-options", length, "model.test_cfg.score_thr=0"]
    trained = python(tools / "train.py", config, *options)
    assert trained.returncode == 0, trained.stderr
    # mmdet's test.py imports mmcv.ops before it reads the config.
    prefix = ["-m", "vitswin_mm", "run"] if package == "mmdet" else []
    tested = python(*prefix, tools / "test.py", config, f"run/{checkpoint}", *options)
    assert score in tested.stdout, tested.stderr


def test_dist_train_runs_two_ranks():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    options = [*EACH_STEP, "train_cfg.max_epochs=1"]
    result = subprocess.run(
        [ROOT / "tools/dist_train.sh", DETECTOR, "2", "--cfg-options", *options],
        env=os.environ | dict(PYTHON=sys.executable, PORT=port, CUDA_VISIBLE_DEVICES=""),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    # Eight images, over two ranks with two each.
    assert load_torch_file("work_dirs/detector/epoch_1.pth")["meta"]["iter"] == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "nowhere.py"], "no config file at nowhere.py"),
        (["train", "mmdet::swin/nowhere.py"], "no config file at .*swin/nowhere.py"),
        (["train", "mmdet::_base_/default_runtime.py"], "defines no model"),
        (["train", SEGMENTOR, "--auto-scale-lr"], "auto_scale_lr.base_batch_size"),
        (["test", DETECTOR, "nowhere.pth"], "nowhere.pth"),
        (["test", DETECTOR, "a.pth", "--tta"], "tta_model"),
        (["test", DETECTOR, "a.pth", "--out", "a.json"], r"\.pkl"),
        (["predict", DETECTOR, "a.pth", "shapes"], "shapes is neither an image nor"),
        (["predict", DETECTOR, "a.pth", "shapes/images/val", "shapes/masks/val"], "named 0000"),
    ],
)
def test_mistakes_are_named(command, message):
    with pytest.raises(SystemExit, match=message):
        main(command)
