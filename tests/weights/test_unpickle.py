import argparse
import collections
import io
import pickle
import tarfile

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer

from vitswin_mm.weights.unpickle import SkippedObject, load_torch_file

both_formats = pytest.mark.parametrize("zipped", [True, False])


def saved(content, zipped=True, **options):
    stream = io.BytesIO()
    torch.save(content, stream, _use_new_zipfile_serialization=zipped, **options)
    stream.seek(0)
    return stream


class Call:
    """Unpickles as ``function(*args)``."""

    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_data_comes_back_equal(zipped, protocol):
    state = torch.nn.BatchNorm1d(3).state_dict()
    tagged = torch.nn.Parameter(torch.randn(2))
    tagged.note = "an attribute"
    tensors = {"half": torch.randn(2, 3).bfloat16().t(), "tagged": tagged, **state}
    plain = {
        "milestones": collections.Counter([8, 11]),
        "values": [{1, 2}, b"\xff\x00", b"", np.float32(0.5), np.int64(7), torch.float16, None],
    }
    array = np.asfortranarray(np.random.rand(2, 3))
    content = {"state": state, "tensors": tensors, "plain": plain, "array": array}

    loaded = load_torch_file(saved(content, zipped, pickle_protocol=protocol))

    torch.testing.assert_close(loaded["tensors"], tensors, rtol=0, atol=0)
    assert loaded["state"]._metadata == state._metadata
    assert loaded["plain"] == plain
    np.testing.assert_array_equal(loaded["array"], array)


def test_log_history_resumes_and_cannot_replace_statistics(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(HistoryBuffer, "_statistics_methods", {"mean": print})
        stream = saved({"loss": HistoryBuffer([1.0, 3.0], [1, 1])})
    history = load_torch_file(stream)["loss"]
    history.update(5.0)
    assert history.statistics("mean") == 3.0


@both_formats
def test_foreign_objects_are_skipped_and_never_called(tmp_path, zipped):
    marker = tmp_path / "made-by-the-file"
    content = {
        "model": {"weight": torch.ones(2)},
        "args": argparse.Namespace(lr=0.1),
        "direct": Call(open, str(marker), "w"),
        "nested": Call(pickle.loads, pickle.dumps(Call(open, str(marker), "w"))),
    }
    loaded = load_torch_file(saved(content, zipped))
    assert not marker.exists()
    assert loaded["model"]["weight"].tolist() == [1, 1]
    assert all(isinstance(loaded[key], SkippedObject) for key in ("args", "direct", "nested"))


def tar_archive():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    return stream.getvalue()


def torchscript_archive():
    stream = io.BytesIO()
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: saved({"a": torch.ones(999)}).read(2000), "truncated"),
        (lambda: saved({"a": torch.ones(999)}, zipped=False).read(2000), "EOF"),
        (lambda: b"<html>Not found</html>", ""),
        (lambda: saved(torch.nn.Linear(1, 1)).read(), "state_dict"),
        (lambda: saved({"a": np.array([{}])}).read(), "Python objects"),
        (tar_archive, "tar archive"),
        (torchscript_archive, "TorchScript"),
    ],
)
def test_unreadable_file_is_named_with_the_cause(tmp_path, make, cause):
    path = tmp_path / "broken.pth"
    path.write_bytes(make())
    with pytest.raises(ValueError, match=f"broken.pth: .*{cause}"):
        load_torch_file(path)
