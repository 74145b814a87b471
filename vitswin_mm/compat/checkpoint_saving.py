"""Save checkpoints so that a run killed at any moment can be resumed.

mmengine writes the checkpoint and the ``last_checkpoint`` pointer in place, and with
``max_keep_ckpts`` deletes the old checkpoint before the new one exists.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.runner import checkpoint as mmengine_checkpoint
from mmengine.runner import runner as mmengine_runner


def _write_atomically(path: str, write: Callable[[str], Any]) -> None:
    partial = f"{path}.partial"
    write(partial)
    with open(partial, "rb+") as stream:
        os.fsync(stream.fileno())
    os.replace(partial, path)


def save_checkpoint(
    checkpoint: dict, filename: str, file_client_args: Any = None, backend_args: Any = None
) -> None:
    def write(path: str) -> None:
        mmengine_checkpoint.save_checkpoint(checkpoint, path, file_client_args, backend_args)

    if "://" in filename or file_client_args or backend_args:
        write(filename)  # Object stores have no rename, and show an object only once it is whole.
    else:
        _write_atomically(filename, write)


def save_then_point_then_prune(hook: CheckpointHook, runner: Any, step: int, meta: dict) -> None:
    """Replaces ``CheckpointHook._save_checkpoint_with_step``."""
    storage = hook.file_backend

    def path_at(step: int) -> str:
        return storage.join_path(hook.out_dir, hook.filename_tmpl.format(step))

    expired = None
    # A step is saved a second time when it turns out to be the best.
    if hook.max_keep_ckpts > 0 and step not in hook.keep_ckpt_ids:
        if len(hook.keep_ckpt_ids) == hook.max_keep_ckpts:
            expired = path_at(hook.keep_ckpt_ids[0])
        hook.keep_ckpt_ids.append(step)  # A bounded deque: this drops the oldest.
        runner.message_hub.update_info("keep_ckpt_ids", list(hook.keep_ckpt_ids))
    latest = hook.last_ckpt = path_at(step)
    runner.message_hub.update_info("last_ckpt", latest)

    runner.save_checkpoint(
        hook.out_dir,
        hook.filename_tmpl.format(step),
        hook.file_client_args,
        save_optimizer=hook.save_optimizer,
        save_param_scheduler=hook.save_param_scheduler,
        meta=meta,
        by_epoch=hook.by_epoch,
        backend_args=hook.backend_args,
        **hook.args,
    )
    if not is_main_process():
        return
    pointer = os.path.join(runner.work_dir, "last_checkpoint")
    _write_atomically(pointer, lambda path: Path(path).write_text(latest))
    if expired and storage.isfile(expired):
        storage.remove(expired)
    elif expired and storage.isdir(expired):  # DeepSpeed's checkpoints are folders.
        storage.rmtree(expired)


def apply() -> bool:
    mmengine_runner.save_checkpoint = save_checkpoint
    CheckpointHook._save_checkpoint_with_step = save_then_point_then_prune
    return True
