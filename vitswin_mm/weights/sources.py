"""Reading checkpoints from files, model folders and the Hugging Face hub."""

import json
import os
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from .unpickle import _DATA_PICKLE, load_torch_file

HUB_SCHEME = "hf://"
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<file>.+))?")
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".pkl", ".tar", ".npz")
# A whole model or its shards, in order of preference.
_FOLDER_WEIGHTS = (
    ("model.safetensors", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model-*-of-*.bin"),
)
FOLDER_FILES = tuple(whole for whole, _ in _FOLDER_WEIGHTS)
# Where training scripts keep the weights, beside optimizer state and averaged copies.
_CONTAINERS = ("state_dict", "model", "model_state_dict", "module", "teacher")


def load_file(file: str | Path | IO[bytes], map_location: Any = None) -> Any:
    """The content of a torch, safetensors or detectron2 file. None of them gets to run code."""
    if not isinstance(file, str | Path) or Path(file).suffix not in (".safetensors", ".pkl"):
        return load_torch_file(file, map_location)
    with open(file, "rb") as stream:
        try:
            if Path(file).suffix == ".pkl":
                return _DATA_PICKLE.load(stream, encoding="latin1")
            return {"state_dict": safetensors.torch.load_file(file), "meta": {}}
        except Exception as error:  # A damaged pickle can fail in any way.
            cause = f"the file is empty, truncated or damaged ({error})"
            raise ValueError(f"Cannot read the checkpoint {file}: {cause}") from error


def load_folder(folder: Path, files: list[Path] | None = None) -> dict[str, Any]:
    """A model as transformers and timm save it. Its config travels in the state dict's metadata."""
    for patterns in _FOLDER_WEIGHTS:
        files = files or _find(folder, patterns)
    if not files:
        raise FileNotFoundError(f"{folder} holds no model.safetensors or pytorch_model.bin")
    tensors: OrderedDict[str, Tensor] = OrderedDict()
    for file in files:
        checkpoint = load_file(file, "cpu")
        tensors.update(tensors_of(checkpoint))
    if (config := folder / "config.json").is_file():
        vars(tensors)["_metadata"] = {"": {"config": json.loads(config.read_bytes())}}
    return {"state_dict": tensors, "meta": plain_meta(checkpoint)}


def load_from_hub(name: str, map_location: Any = None) -> dict[str, Any]:
    """`[hf://]owner/model[@revision][/file]`. The hub's cache has locks, so ranks download once."""
    import huggingface_hub

    parts = _HUB_NAME.fullmatch(name.removeprefix(HUB_SCHEME))
    if not parts:
        raise ValueError(f"{name} is not of the form hf://owner/model[@revision][/file]")
    for patterns in [(parts["file"],)] if parts["file"] else _FOLDER_WEIGHTS:
        try:
            folder = huggingface_hub.snapshot_download(
                parts["repo"],
                revision=parts["revision"],
                allow_patterns=["config.json", *patterns],
                # Some versions would ask the hub for a commit's list of files all the same.
                local_files_only=huggingface_hub.constants.HF_HUB_OFFLINE,
            )
        except OSError as error:
            message = f"{name} is no local file, and the Hugging Face hub did not supply it"
            raise FileNotFoundError(f"{message}: {error}") from error
        if files := _find(Path(folder), patterns):
            return load_folder(Path(folder), files)
    raise FileNotFoundError(f"{name} holds no weights under that name: give hf://owner/model/FILE")


def is_hub_name(name: str) -> bool:
    """Whether `name` reads as owner/model, and not as a file that is there or is missing."""
    parts = _HUB_NAME.fullmatch(name)
    looks_like_file = not parts or parts["file"] or name.lower().endswith(_FILE_SUFFIXES)
    return not looks_like_file and not os.path.exists(name)


def tensors_of(checkpoint: Any) -> dict[str, Tensor]:
    """The model's tensors, out of whatever dicts a training script has put around them."""
    if not isinstance(checkpoint, Mapping):
        return {}
    for container in _CONTAINERS:
        if isinstance(checkpoint.get(container), Mapping):
            return tensors_of(checkpoint[container])
    tensors = {}
    for key, value in checkpoint.items():
        if isinstance(value, Tensor | np.ndarray):
            tensors[str(key)] = value if isinstance(value, Tensor) else torch.from_numpy(value)
        tensors.update({f"{key}.{name}": inner for name, inner in tensors_of(value).items()})
    return tensors


def config_of(checkpoint: Any) -> dict[str, Any]:
    """The config.json that `load_folder` found, if any."""
    tensors = checkpoint.get("state_dict") if isinstance(checkpoint, Mapping) else None
    return getattr(tensors, "_metadata", {}).get("", {}).get("config", {})


def plain_meta(checkpoint: Any) -> dict[str, Any]:
    """What of a Runner's notes stays true when the weights go elsewhere: not its config."""
    meta = checkpoint.get("meta", {}) if isinstance(checkpoint, Mapping) else {}
    return {key: meta[key] for key in ("dataset_meta", "epoch", "iter") if key in meta}


def _find(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))
