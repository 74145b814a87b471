"""The tool that counts a step without a GPU."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "count"
MIB = 2**20


def test_the_pool_reuses_neighbours_but_never_joins_segments():
    pool = runpy.run_path(str(TOOL / "allocator.py"))["Pool"]()
    for block in [pool.allocate(30 * MIB), pool.allocate(30 * MIB)]:
        block.is_free = True
    large = pool.allocate(59 * MIB)
    assert pool.reserved == 120 * MIB
    large.is_free = True
    for block in [pool.allocate(size * MIB) for size in (30, 30, 25, 25)]:
        block.is_free = True
    pool.allocate(60 * MIB)
    assert pool.reserved == 120 * MIB
    pool.allocate(1)
    assert pool.reserved == 122 * MIB


def test_the_command_counts_each_contestant():
    pytest.importorskip("triton")
    command = [sys.executable, TOOL / "run.py", "swin-t:256x256:1", "--operators"]
    lines = subprocess.check_output(command, text=True).splitlines()
    rows = [line.split(" | ") for line in lines if line.startswith("| swin-t")]
    launches = {row[1]: int(row[2]) for row in rows}
    assert launches["- attend"] == 12  # one for each block
    # A replay adds the copies into and out of its graphs.
    assert launches["ours-no-graphs"] + 8 == launches["ours"] < launches["mmdet"]
