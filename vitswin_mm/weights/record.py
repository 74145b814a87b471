"""The entry of our state dict that says what its tensors cannot.

It is JSON in a tensor of bytes, so that safetensors, broadcasts and averaging all accept it.
"""

import json
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 1
RECORD_KEY = "_extra_state"  # Where torch keeps what `get_extra_state` returns.


def write_record(pos_grid: tuple[int, int], arguments: dict[str, Any]) -> Tensor:
    record = dict(format=FORMAT_VERSION, pos_grid=pos_grid, arguments=arguments)
    return torch.frombuffer(bytearray(_to_json(record).encode()), dtype=torch.uint8)


def read_record(tensor: Tensor) -> dict[str, Any]:
    # Scripts that halve or average every tensor leave floats here, which hold a byte exactly.
    record = json.loads(bytes(map(round, tensor.tolist())))
    if record["format"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format {record['format']}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade vitswin_mm"
        )
    return record


def as_plain_data(value: Any) -> Any:
    """`value` as it would come back from a record."""
    return json.loads(_to_json(value))


def _to_json(value: Any) -> str:
    # Pure-Python configs give a class as `type`.
    return json.dumps(value, default=lambda other: getattr(other, "__name__", str(other)))
