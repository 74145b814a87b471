"""Read a ``torch.save`` file without running any code that it names.

``torch.load(weights_only=True)`` refuses what training checkpoints hold (numpy arrays, log
histories, argument namespaces), and was itself unsafe before torch 2.6. Here a file can name only
the builders of plain data listed below; any other object becomes a placeholder.
"""

import codecs
import collections
import os
import pickle
import tarfile
import types
import zipfile
from contextlib import nullcontext
from typing import IO, Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer


class SkippedObject(dict):
    """Stands where the file held an object that only its own code could rebuild."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *args: Any) -> "SkippedObject":
        return SkippedObject()

    def extend(self, items: Any) -> None:
        """Pickle fills the subclasses of list through this."""


def _numpy_dtype(code: str, *flags: Any) -> np.dtype:
    dtype = np.dtype(code)
    if dtype.hasobject:
        raise pickle.UnpicklingError("it holds a numpy array of Python objects")
    return dtype


_PLAIN_TYPES = (bool, int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset)
_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_BUILDERS: dict[str, Any] = {
    **{f"builtins.{kind.__name__}": kind for kind in _PLAIN_TYPES},
    **{str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)},
    **{f"torch._utils.{name}": getattr(torch._utils, name) for name in _TENSOR_BUILDERS},
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    # Tensors that carry Python attributes, as mmengine's initialisation leaves them, lose those.
    "torch._utils._rebuild_parameter_with_state": lambda data, *state: data,
    "torch._tensor._rebuild_from_type_v2": lambda build, kind, args, state: build(*args),
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "_codecs.encode": lambda text, encoding: codecs.latin_1_encode(text)[0],
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "collections.defaultdict": lambda *factory: {},
    "numpy.dtype": _numpy_dtype,
    "numpy.core.multiarray._reconstruct": lambda *args: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "mmengine.config.config.ConfigDict": dict,
    "mmengine.logging.history_buffer.HistoryBuffer": HistoryBuffer,
}


# The Python unpickler, since the C one cannot be told which objects may receive state.
class _DataUnpickler(pickle._Unpickler):
    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        return _BUILDERS.get(f"{module}.{name}", SkippedObject)

    def load_build(self) -> None:
        """Give state only to the few types known to treat it as data."""
        state = self.stack.pop()
        target = self.stack[-1]
        if type(target) is np.ndarray:
            target.__setstate__(state)
        elif type(target) is HistoryBuffer:
            # Its own __setstate__ would install the file's callables for every buffer.
            history = state["_log_history"], state["_count_history"], state["max_length"]
            HistoryBuffer.__init__(target, *history)
        elif type(target) is collections.OrderedDict and "_metadata" in state:
            vars(target)["_metadata"] = state["_metadata"]
        elif isinstance(target, np.dtype) and state[1] == ">":
            raise pickle.UnpicklingError("it holds a big-endian numpy array")

    dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: load_build}  # type: ignore[dict-item]


_DATA_PICKLE = types.SimpleNamespace(
    __name__=__name__,
    Unpickler=_DataUnpickler,
    load=lambda stream, **options: _DataUnpickler(stream, **options).load(),
)


def _refuse_other_formats(stream: IO[bytes]) -> None:
    """Stop the two formats that ``torch.load`` would open without asking our unpickler."""
    magic = stream.read(4)
    stream.seek(0)
    if not magic:
        raise ValueError("the file is empty")
    if magic == b"PK\x03\x04":
        if not zipfile.is_zipfile(stream):
            raise ValueError("the file is truncated")
        if any(name.endswith("constants.pkl") for name in zipfile.ZipFile(stream).namelist()):
            raise ValueError("it is a TorchScript program; save its state_dict() instead")
    elif tarfile.is_tarfile(stream):
        raise ValueError("it is a tar archive; unpack it first")
    stream.seek(0)


def load_torch_file(file: str | os.PathLike[str] | IO[bytes], map_location: Any = "cpu") -> Any:
    """Return the tensors and plain data of a checkpoint, given as a path or a seekable file.

    Raises:
        ValueError: naming the file and the cause, if it is not a whole checkpoint.
    """
    with open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file) as stream:
        try:
            _refuse_other_formats(stream)
            content = torch.load(stream, map_location, _DATA_PICKLE, weights_only=False)
            if isinstance(content, SkippedObject) and not content:
                raise ValueError("it holds a pickled object; save its state_dict() instead")
        except (MemoryError, torch.cuda.OutOfMemoryError):
            raise
        except Exception as error:  # A damaged pickle can fail in any way.
            name = getattr(stream, "name", "in memory")
            cause = str(error) or "the file is truncated"
            raise ValueError(f"Cannot read the checkpoint {name}: {cause}") from error
    return content
