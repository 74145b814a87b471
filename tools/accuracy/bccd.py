"""Train on the BCCD blood cell images, stop halfway, resume, and predict from the checkpoint.

    python tools/accuracy/bccd.py DATA [WEIGHTS] [--work-dir FOLDER] [--cfg-options KEY=VALUE ...]

DATA holds images/, and train.json and val.json in COCO format. WEIGHTS is any source of ImageNet
Swin-T weights; by default timm's on Hugging Face. Each half ends with the validation scores.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from mmengine.config import Config, DictAction


def vitswin_mm(*arguments: object) -> None:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "vitswin_mm", *map(str, arguments)], check=True)
    print(f"{arguments[0]} took {time.perf_counter() - start:.0f} s, start-up included", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("weights", nargs="?")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/bccd"))
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()
    validation = args.data / "val.json"
    first_images = json.loads(validation.read_text())["images"][:4]

    cfg = Config.fromfile(Path(__file__).with_name("bccd_config.py"), import_custom_modules=False)
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset.data_root = str(args.data)
    cfg.val_evaluator.ann_file = cfg.test_evaluator.ann_file = str(validation)
    if args.weights:
        cfg.model.backbone.init_cfg.checkpoint = args.weights
    cfg.work_dir = str(args.work_dir)
    cfg.merge_from_dict(args.cfg_options)
    args.work_dir.mkdir(parents=True, exist_ok=True)
    config = args.work_dir / "recipe.py"
    cfg.dump(config)

    epochs = cfg.train_cfg.max_epochs
    # From a copy: the Runner saves the config it was given, overrides included, under its name.
    first_half = args.work_dir / "first_half.py"
    cfg.train_cfg.max_epochs = epochs // 2
    cfg.dump(first_half)
    vitswin_mm("train", first_half)
    vitswin_mm("train", config, "--resume")
    images = [args.data / "images" / image["file_name"] for image in first_images]
    checkpoint = args.work_dir / f"epoch_{epochs}.pth"
    vitswin_mm("predict", config, checkpoint, *images, "--out-dir", args.work_dir / "predictions")


if __name__ == "__main__":
    main()
