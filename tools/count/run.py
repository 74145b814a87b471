"""Count what a step of Swin would launch, move and hold on an H100. It needs no GPU.

A launch is one of our kernels, or an operator that is neither a view nor an allocation. Its bytes
are those of its inputs and outputs, each once. Cases are Swin's of `vitswin-mm bench`.
"""

import argparse
import weakref

import torch
from allocator import MIB, Pool
from imitation import imitated_gpu
from tally import Tally

from vitswin_mm.bench.backbone_steps import NO_GRAPHS, BackboneSteps
from vitswin_mm.bench.cases import Case
from vitswin_mm.bench.worker import WARM_UP_PASSES

CASES = [
    "swin-t:800x1333:2",
    "swin-t:800x1333:2:infer",
    "swin-t:800x1333:2:train:fp32",
    "swin-t:512x512:2",
    "swin-t:changing:2",
    "swin-t:320x480:1",
    "swin-t:713x1187:3",
    "swin-t:1024x1024:8",
    "swin-b:800x1333:2",
    "swin-l:800x1333:2",
]


def count(case: Case, contestant: str) -> tuple[Tally, int]:
    """One step for each size, and the memory as the benchmark reports it."""
    subject = BackboneSteps(case.model, contestant, torch.device("cpu"))
    tally, pools = Tally(), weakref.WeakSet[Pool]()
    for parameter in subject.peer.parameters():
        tally.hold(parameter.untyped_storage())
    with imitated_gpu(tally, pools):
        steps = subject.steps(case)
        for _ in range(WARM_UP_PASSES if contestant == "ours" else 1):
            for step in steps:
                step()
        tally.restart()
        for step in steps:
            step()
    return tally, tally.peak + sum(pool.reserved for pool in pools)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Case.parse, default=list(map(Case.parse, CASES)))
    parser.add_argument("--contestants", nargs="+", default=["ours", NO_GRAPHS, "mmdet"])
    parser.add_argument("--operators", action="store_true", help="give each operator's share")
    args = parser.parse_args()
    if others := [case for case in args.cases if not case.model.startswith("swin")]:
        parser.error(f"{others[0]} is not a Swin backbone")
    print("| Case | Backbone | Launches | GB moved | Memory, MiB |")
    print("| --- | --- | ---: | ---: | ---: |")
    for case in args.cases:
        for contestant in args.contestants:
            tally, memory = count(case, contestant)
            rows = [(contestant, tally.launches.total(), tally.bytes.total(), memory // MIB)]
            if args.operators:
                shares = tally.bytes.most_common()
                rows += [(f"- {name}", tally.launches[name], moved, "") for name, moved in shares]
            for name, launches, moved, held in rows:
                launches, moved = launches // len(case.sizes), moved / len(case.sizes)
                print(f"| {case} | {name} | {launches} | {moved / 1e9:.2f} | {held} |")


if __name__ == "__main__":
    main()
