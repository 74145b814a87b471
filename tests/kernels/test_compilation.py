"""Every kernel compiles for each supported GPU within its shared memory, with no GPU present."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(
    not hasattr(triton, "knobs"), reason="compiling without a GPU needs Triton 3.4"
)


@pytest.mark.parametrize("capability", [80, 86, 90])
def test_compiles_within_shared_memory_and_with_wide_loads(capability):
    # In a process of its own, because the interpreter replaces the compiler at import.
    result = subprocess.run(
        [sys.executable, "-m", "tests.kernels.offline", str(capability)],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "attend_backward" in result.stdout


def test_a_new_image_size_compiles_nothing():
    from tests.kernels.offline import recorded_variants, train_swin

    with recorded_variants() as variants:
        train_swin((2, 3, 64, 80))
        count = len(variants)
        for size in [(1, 3, 1, 1), (3, 3, 112, 112), (1, 3, 333, 17)]:
            train_swin(size)
    assert len(variants) == count > 20
