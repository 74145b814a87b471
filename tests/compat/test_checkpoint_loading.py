import functools
import http.server
import threading

import pytest
import safetensors.torch
import torch
from mmengine.runner.checkpoint import CheckpointLoader

from tests.helpers import randomise
from tests.stack import TINY_SWIN, Regressor, regression_runner
from vitswin_mm import SwinBackbone


class MakesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path on loopback, with an empty download cache."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize("remote", [False, True])
def test_neither_a_file_nor_a_url_runs_code(tmp_path, server, remote):
    marker = tmp_path / "marker"
    torch.save({"state_dict": {"a": torch.ones(1)}, "meta": MakesAFile(marker)}, tmp_path / "a.pth")
    loaded = CheckpointLoader.load_checkpoint(f"{server if remote else tmp_path}/a.pth")
    assert loaded["state_dict"]["a"] == 1
    assert not marker.exists()


def test_urls_that_end_alike_are_cached_apart(tmp_path, server):
    for value in (1, 2):
        file = tmp_path / str(value) / "model.safetensors"
        file.parent.mkdir()
        safetensors.torch.save_file({"a": torch.tensor([value])}, file)
        url = f"{server}/{value}/model.safetensors"
        assert CheckpointLoader.load_checkpoint(url)["state_dict"]["a"] == value
        file.unlink()
        assert CheckpointLoader.load_checkpoint(url)["state_dict"]["a"] == value


def test_resume_does_not_execute_a_config_in_the_checkpoint(tmp_path):
    model = randomise(Regressor(SwinBackbone(**TINY_SWIN)))
    regression_runner(model, tmp_path, 2).train()
    checkpoint = CheckpointLoader.load_checkpoint(str(tmp_path / "iter_2.pth"))
    checkpoint["meta"]["config"] = f"open({str(tmp_path / 'marker')!r}, 'w').close()"
    torch.save(checkpoint, tmp_path / "iter_2.pth")

    runner = regression_runner(model, tmp_path, 3, resume=True)
    runner.train()
    assert len(runner.message_hub.get_scalar("train/loss").data[0]) == 3
    assert not (tmp_path / "marker").exists()
