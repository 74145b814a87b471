"""Generate images, train a small detector and a small segmentor, and draw their predictions.

python tools/demo/run.py [FOLDER]
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from shapes import write_dataset

# Of the Runner's log, show the progress and the tables of scores.
PROGRESS = re.compile(r"\((train)\).*loss")
SCORES = re.compile(r"^(\+-[-+]+\+|\| .* \|)$|bbox_mAP: .*?bbox_mAP_50: \S+|aAcc: .*?mIoU: \S+")


def vitswin_mm(folder: Path, *arguments: str | Path) -> list[str]:
    """Run a command in `folder`, and return the scores that it logged."""
    words = [str(argument) for argument in arguments]
    print("\n$ vitswin-mm", *words, flush=True)
    log = []
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "vitswin_mm", *words],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            log.append(line)
            if PROGRESS.search(line):
                print(line.rpartition(" - ")[2], end="", flush=True)
    if process.returncode:
        sys.exit("".join(log))
    return [match[0] for match in map(SCORES.search, log) if match]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("work_dirs/demo"))
    folder = parser.parse_args().folder
    write_dataset(folder / "shapes", train=800, val=48)

    report = []
    for task in ("detector", "segmentor"):
        config = Path(__file__).resolve().with_name(f"{task}.py")
        scores = vitswin_mm(folder, "train", config, "--work-dir", task)
        checkpoint = (folder / task / "last_checkpoint").read_text()
        vitswin_mm(folder, "predict", config, checkpoint, "shapes/images/val", "--out-dir", task)
        report += [f"\nThe {task}, on images that it has not seen:", *scores]
        report.append(f"Pictures of its predictions: {folder / task / 'vis'}")
    print(*report, sep="\n")


if __name__ == "__main__":
    main()
