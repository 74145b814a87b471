"""Two real ranks, over gloo on loopback, train as a single process does."""

import json
import os

from tests.backbones.ranks import BACKBONES, SCENARIOS
from tests.stack import ROOT, python


def test_two_ranks_equal_one_process(tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | dict(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
    script = ["-m", "tests.backbones.ranks", tmp_path]
    done = python(*launch, *loopback, *script, cwd=ROOT, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr
    for rank in range(2):
        errors = json.loads((tmp_path / f"{rank}.json").read_text())
        assert len(errors) == len(BACKBONES) * len(SCENARIOS)
        wrong = {name: e for name, e in errors.items() if isinstance(e, str) or not e < 1e-8}
        assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
