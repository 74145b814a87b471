import builtins
import io
import itertools
import os

import pytest
from mmengine.runner import find_latest_checkpoint

from tests.stack import TINY_SWIN, Regressor, regression_runner
from vitswin_mm import SwinBackbone
from vitswin_mm.weights.unpickle import load_torch_file


class Killed(BaseException):
    pass


def kill_at(monkeypatch, moment):
    """Die right after the given one of the operations that truncate, rename or delete a file."""
    moments = itertools.count()

    def interrupt(owner, name):
        original = getattr(owner, name)

        def operation(path, *args, **kwargs):
            result = original(path, *args, **kwargs)
            changes = name != "open" or "w" in (args[0] if args else kwargs.get("mode", ""))
            if changes and any(mark in str(path) for mark in (".pth", "last_checkpoint")):  # noqa: SIM102
                if next(moments) == moment:
                    raise Killed
            return result

        monkeypatch.setattr(owner, name, operation)

    for owner, name in [(builtins, "open"), (io, "open"), (os, "replace"), (os, "remove")]:
        interrupt(owner, name)


# Step 2 is saved again when its score turns out to be the best.
@pytest.mark.parametrize("step", [2, 4])
def test_a_kill_at_any_point_of_a_save_leaves_a_whole_checkpoint(tmp_path, monkeypatch, step):
    checkpoint = dict(type="CheckpointHook", by_epoch=False, interval=2, max_keep_ckpts=1)
    for moment in itertools.count():
        folder = tmp_path / str(moment)
        model = Regressor(SwinBackbone(**TINY_SWIN))
        runner = regression_runner(model, folder, 2, default_hooks=dict(checkpoint=checkpoint))
        runner.train()
        hook = next(hook for hook in runner.hooks if type(hook).__name__ == "CheckpointHook")
        with monkeypatch.context() as patch:
            kill_at(patch, moment)
            try:
                hook._save_checkpoint_with_step(runner, step, dict(epoch=0, iter=step))
                break
            except Killed:
                pass
        assert load_torch_file(find_latest_checkpoint(folder))["meta"]["iter"] in (2, step)

    assert moment >= 2
    assert [file.name for file in folder.glob("*.pth*")] == [f"iter_{step}.pth"]
    assert find_latest_checkpoint(folder) == str(folder / f"iter_{step}.pth")
