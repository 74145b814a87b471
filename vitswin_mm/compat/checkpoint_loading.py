"""Read checkpoints, the Runner's own included, without letting a file run code.

mmengine calls ``torch.load``, which runs a file's code before torch 2.6 and refuses the Runner's
checkpoints from then on. For URLs it runs the code on every version.
"""

import hashlib
import io
import os
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlparse

import torch
from mmengine.fileio import get_file_backend
from mmengine.runner import checkpoint as mmengine_checkpoint

from ..weights.sources import load_file


def _read(file: str | Path | IO[bytes], map_location: Any) -> Any:
    checkpoint = load_file(file, map_location)
    # Runner.resume executes this entry, which only OpenMMLab 1.x wrote, as Python.
    if isinstance(checkpoint, dict) and isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"].pop("config", None)
    return checkpoint


# mmengine logs what follows `load_from_` in a loader's name.
def load_from_local(filename: str, map_location: Any = None) -> Any:
    return _read(os.path.expanduser(filename), map_location)


def load_from_ceph(filename: str, map_location: Any = None) -> Any:
    backend = get_file_backend(filename, backend_args={"backend": "petrel"})
    return _read(io.BytesIO(backend.get(filename)), map_location)


def load_url(
    url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True
) -> Any:
    folder = Path(model_dir or Path(torch.hub.get_dir(), "checkpoints"))
    file = folder / PurePosixPath(urlparse(url).path).name
    # Use what torch.hub has cached, but keep apart our downloads of URLs that end alike.
    if not file.is_file():
        file = folder / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{file.name}"
    if not file.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(file), progress=progress)
    return _read(file, map_location)


def apply() -> bool:
    register = mmengine_checkpoint.CheckpointLoader.register_scheme
    register("", load_from_local, force=True)
    register([r"(\S+\:)?s3://", r"(\S+\:)?petrel://"], load_from_ceph, force=True)
    # http, torchvision://, open-mmlab:// and mmcls:// all end in this call, rank 0 first.
    mmengine_checkpoint.load_url = load_url
    return True
