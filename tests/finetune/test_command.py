"""`vitswin-mm finetune` from the folder to the printed command."""

import shlex

import pytest
import torch
from mmengine.config import Config, DictAction
from PIL import Image

from tests.finetune.folders import coco_folder, mask_folder, save, stripes, write_coco, write_image
from tests.helpers import relative_error
from tests.stack import build_model
from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.cli import main

NAMES = ["l'été $^$", 'a "{{fileDirname}}" \\n']
ODD_IMAGES = {"grey é.JPG": "L", "alpha.PNG": "RGBA", " palette.png": "P"}


def make_data(root, task):
    if task == "detection":
        coco_folder(root, dict(zip((3, 17), NAMES, strict=True)))
        boxes = dict.fromkeys(ODD_IMAGES, [(3, [2, 2, 30, 20]), (17, [9, 9, 20, 20])])
        write_coco(
            root / "train.json", boxes | {"a.jpg": []}, dict(zip((3, 17), NAMES, strict=True))
        )
    else:
        mask_folder(root, stripes(2) * 255)
        (root / "classes.txt").write_text("\n".join(NAMES), "utf-8")
    for name, mode in ODD_IMAGES.items():
        write_image(image := root / "images" / "train" / name, mode)
        if task == "segmentation":
            save(root / "masks" / "train" / f"{image.stem}.png", stripes(2) * 255)
    return root


def finetune(data, work_dir, backbone, *options):
    words = ["finetune", data, "--work-dir", work_dir, "--backbone", backbone, *options]
    main([str(word) for word in words])


@pytest.mark.parametrize("backbone", ["swin", "dinov2"])
@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_trains_reports_and_predicts(tmp_path, monkeypatch, capsys, weights, task, backbone):
    monkeypatch.chdir(tmp_path)
    data, out = make_data(tmp_path / "données d'août", task), tmp_path / "my $run"
    before = {file: file.stat().st_mtime_ns for file in data.rglob("*")}
    options = ["--steps", 2, "--size", 64, "--batch-size", 2, "--workers", 0]
    # So short a run is unsure of everything.
    options += ["--cfg-options", "model.test_cfg.score_thr=0", "model.test_cfg.nms_pre=5"]
    finetune(data, out, weights[backbone], *options)

    printed = capsys.readouterr().out
    scores = (out / "scores.txt").read_text("utf-8")
    assert scores in printed and all(name in scores for name in NAMES)
    assert Config.fromfile(out / "config.py").classes == tuple(NAMES)
    assert len((out / "config.py").read_text("utf-8").splitlines()) < 50
    assert Image.open(out / "curves.png").width > 500
    (picture,) = (out / "predictions").iterdir()
    assert Image.open(picture).size == (2 * 40, 30)
    assert {file: file.stat().st_mtime_ns for file in data.rglob("*")} == before

    _, *command = shlex.split(printed.splitlines()[-1])
    command[command.index("IMAGES")] = str(data / "images" / "train" / "alpha.PNG")
    main(command)
    assert len(list((tmp_path / "work_dirs/predictions/vis").iterdir())) == 1


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_the_stock_swin_starts_from_the_same_weights(tmp_path, weights, task):
    data = make_data(tmp_path / "data", task)
    finetune(data, tmp_path / "run", weights["swin"], "--stock-backbone", "--no-train")
    cfg = Config.fromfile(tmp_path / "run" / "config.py")
    stock = build_model(cfg).backbone
    stock.init_weights()
    stock.eval()
    assert type(stock).__name__ == "SwinTransformer"
    ours = SwinBackbone.from_pretrained(weights["swin"], out_indices=stock.out_indices)
    image = torch.randn(1, 3, 40, 50)
    for actual, expected in zip(stock(image), ours(image), strict=True):
        assert relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("has_gpu", [False, True])
def test_settings_suit_the_device(tmp_path, monkeypatch, weights, has_gpu):
    for split in ("train", "val"):
        write_image(tmp_path / "data/images" / split / "a.jpg", size=(1000, 500))
        save(
            tmp_path / "data/masks" / split / "a.png",
            Image.fromarray(stripes(2)).resize((1000, 500), 0),
        )
    monkeypatch.setattr("vitswin_mm.finetune.config.torch.cuda.is_available", lambda: has_gpu)
    finetune(tmp_path / "data", tmp_path / "run", weights["swin"], "--no-train", "--seed", 5)
    cfg = Config.fromfile(tmp_path / "run" / "config.py")
    chosen = cfg.model.data_preprocessor.size, cfg.train_dataloader.batch_size, cfg.steps
    assert chosen == (((256, 512), 8, 1000) if has_gpu else ((128, 256), 2, 600))
    assert cfg.randomness.seed == 5


def test_the_detector_starts_from_a_low_score_for_each_class(tmp_path, weights):
    """Unless the config says use_sigmoid, the head silently adds a class for the background."""
    finetune(coco_folder(tmp_path / "data"), tmp_path / "run", weights["swin"], "--no-train")
    head = build_model(Config.fromfile(tmp_path / "run" / "config.py")).bbox_head
    head.init_weights()
    assert head.atss_cls.bias.sigmoid().tolist() == pytest.approx([0.01, 0.01])


def test_weights_are_named_by_their_link(tmp_path, monkeypatch, weights):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.pth").symlink_to(weights["swin"])
    finetune(coco_folder(tmp_path / "data"), "run", "link.pth", "--no-train")
    backbone = Config.fromfile("run/config.py").model.backbone
    assert backbone.init_cfg.checkpoint == str(tmp_path / "link.pth")


def test_mistakes_stop_it_before_anything_is_written(tmp_path, weights):
    data, out = coco_folder(tmp_path / "data"), tmp_path / "run"
    for backbone, options, message in [
        ("swin-x.pth", [], "swin-t, swin-s"),
        (weights["dinov2"], ["--stock-backbone"], "needs Swin V1"),
        (weights["swin"], ["--steps", 0], "--steps must be at least 1"),
        (weights["swin"], ["--task", "segmentation"], "no segmentation annotations"),
        (weights["swin"], ["--classes", "a", "b"], "--classes is for masks"),
        (weights["swin"], ["--cfg-options", "param_scheduler.7.end=1"], "no such place"),
        (weights["swin"], ["--cfg-options", "import os;x=1"], "no such place"),
    ]:
        with pytest.raises(SystemExit, match=message):
            finetune(data, out, backbone, *options)
        assert not out.exists()
    with pytest.raises(SystemExit, match="is not empty"):
        finetune(data, data, weights["swin"])


def test_options_are_written_into_the_config(tmp_path, weights):
    typed = {
        "train_dataloader.dataset.pipeline.4.prob": "0.0",
        "model.decode_head.loss_decode.1.loss_weight": "3",
        "model.backbone.lora.r": "2",
        "model.backbone.lora.target_modules": "[qkv,proj]",
        "optim_wrapper.clip_grad.max_norm": "inf",
        "optim_wrapper.paramwise_cfg.custom_keys.a-b.lr_mult": "2",
        "experiment_name": "{{fileDirname}}",
    }
    data, out = mask_folder(tmp_path / "data", stripes(2)), tmp_path / "data" / "run"
    finetune(data, out, weights["swin"], "--no-train")
    expected = Config.fromfile(out / "config.py")
    expected.merge_from_dict({key: DictAction._parse_iterable(text) for key, text in typed.items()})
    out.rename(data / "earlier run")  # Its masks must not be taken for data.
    options = [f"{key}={text}" for key, text in typed.items()]
    finetune(data, out, weights["swin"], "--no-train", "--cfg-options", *options)
    actual = Config.fromfile(out / "config.py")
    for name in {key.partition(".")[0] for key in typed}:
        assert actual[name] == expected[name]


def test_a_run_that_cannot_start_leaves_room_for_the_next(tmp_path, weights):
    data, out = coco_folder(tmp_path / "data"), tmp_path / "run"
    with pytest.raises(TypeError, match="colour"):
        finetune(data, out, weights["swin"], "--cfg-options", "model.neck.colour=red")
    assert not any(out.iterdir())


@pytest.mark.parametrize(
    ("name", "kind", "saved"), [("swin", SwinBackbone, (1, 2, 3)), ("dinov2", ViTBackbone, -1)]
)
def test_the_outputs_do_not_depend_on_those_that_the_weights_had(
    tmp_path, weights, name, kind, saved
):
    file = tmp_path / "backbone.pth"
    torch.save(kind.from_pretrained(weights[name], out_indices=saved).state_dict(), file)
    finetune(mask_folder(tmp_path / "data", stripes(2)), tmp_path / "run", file, "--no-train")
    model = build_model(Config.fromfile(tmp_path / "run" / "config.py"))
    assert model.backbone.out_indices == (0, 1, 2, 3)
