"""Files, folders, URLs and hub names, good and bad."""

import functools
import http.server
import os
import pickle
import sys
import threading

import huggingface_hub
import pytest
import torch
import transformers
from mmengine.runner import load_checkpoint
from safetensors.torch import save_file

from tests.stack import ROOT, Regressor, python, regression_runner
from tests.weights.common import assert_same_state, initialised, save, swin, under
from vitswin_mm import SwinBackbone
from vitswin_mm.weights.sources import is_hub_name


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path`, and lists the paths asked for as `requests`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            served.requests.append(self.path)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        served.requests, served.url = [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """The folder of `owner/model` in a cache that is all there is of the hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repo, commit = tmp_path / "models--owner--model", "1" * 40
    (repo / "refs").mkdir(parents=True)
    (repo / "refs" / "main").write_text(commit)
    (repo / "snapshots" / commit).mkdir(parents=True)
    return repo / "snapshots" / commit


@pytest.mark.parametrize("container", ["state_dict", "model", "model_state_dict", "module", "net"])
def test_containers(tmp_path, container):
    state = swin().state_dict()
    checkpoint = {
        container: state,
        "epoch": 3,
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
    }
    assert_same_state(initialised(swin, save(checkpoint, tmp_path)), state)


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
def test_url_downloads_once(tmp_path, server, name):
    state = swin().state_dict()
    (torch.save if name.endswith(".pth") else save_file)(state, tmp_path / name)
    for _ in range(2):
        assert_same_state(initialised(swin, f"{server.url}/{name}"), state)
    assert server.requests == [f"/{name}"]


@pytest.mark.parametrize(
    "name, file",
    [
        ("hf://owner/model", "model.safetensors"),
        ("owner/model", "model.safetensors"),
        ("owner/model", "pytorch_model.bin"),
        (f"hf://owner/model@{'1' * 40}", "model.safetensors"),
        ("hf://owner/model/runs/best.pth", "runs/best.pth"),
    ],
)
def test_hub_cache_offline(offline_hub, name, file):
    state = swin().state_dict()
    (offline_hub / file).parent.mkdir(exist_ok=True)
    (save_file if file.endswith(".safetensors") else torch.save)(state, offline_hub / file)
    assert_same_state(initialised(swin, name), state)


@pytest.mark.parametrize(
    "name, message",
    [
        ("owner/other", "owner/other is no local file, and the Hugging Face hub did not supply it"),
        ("hf://owner/model", "holds no weights under that name"),
        ("checkpoints/swin.pth", "checkpoints/swin.pth"),
        ("swin.safetensors", "swin.safetensors"),
    ],
)
def test_missing_source(offline_hub, name, message):
    with pytest.raises(FileNotFoundError, match=message):
        initialised(swin, name)


def test_a_trained_model_on_the_hub_keeps_its_classes(offline_hub):
    meta = dict(dataset_meta=dict(classes=["cell"]))
    save(dict(state_dict=swin().state_dict(), meta=meta | dict(config="1/0")), offline_hub)
    assert load_checkpoint(swin(), "hf://owner/model/weights.pth")["meta"] == meta


def test_a_local_path_wins_over_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert is_hub_name("timm/swin_tiny_patch4_window7_224.ms_in1k")
    assert not is_hub_name("work_dirs/run/latest")
    os.makedirs("runs/first")
    assert not is_hub_name("runs/first")
    with pytest.raises(FileNotFoundError, match="runs/first holds no model.safetensors"):
        initialised(swin, "runs/first")


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("suffix", ["pth", "safetensors", "pkl"])
def test_cut_file_names_itself_and_the_cause(tmp_path, suffix, share):
    file, state = tmp_path / f"cut.{suffix}", swin().state_dict()
    if suffix == "pkl":
        file.write_bytes(pickle.dumps({key: tensor.numpy() for key, tensor in state.items()}))
    else:
        (torch.save if suffix == "pth" else save_file)(state, file)
    os.truncate(file, int(file.stat().st_size * share))
    with pytest.raises(ValueError, match=f"cut.{suffix}: the file is .*(empty|truncated)"):
        SwinBackbone.from_pretrained(file)


@pytest.mark.parametrize("route", ["file", "pkl", "url", "folder"])
def test_no_source_runs_code(tmp_path, server, route):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    state = swin().state_dict()
    file = save({"state_dict": state, "hook": MakesFolder()}, tmp_path, "pytorch_model.bin")
    arrays = {key: tensor.numpy() for key, tensor in state.items()}
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"model": arrays, "hook": MakesFolder()}))
    url = f"{server.url}/pytorch_model.bin"
    source = dict(file=file, pkl=tmp_path / "model.pkl", url=url, folder=tmp_path)[route]
    assert_same_state(initialised(swin, source), state)
    assert not (tmp_path / "ran").exists()


def test_prefix_chooses_among_backbones(tmp_path):
    student, teacher = swin().state_dict(), swin().state_dict()
    file = save(under("student.backbone.", student) | under("teacher.backbone.", teacher), tmp_path)
    assert_same_state(initialised(swin, file, dict(prefix="teacher.backbone.")), teacher)
    assert_same_state(SwinBackbone.from_pretrained(file, prefix="student"), student)
    for prefix in None, "backbone":
        with pytest.raises(ValueError, match="student.backbone.*teacher.backbone.*does not choose"):
            initialised(swin, file, dict(prefix=prefix))


def test_two_ranks_download_once_and_save_under_wrappers(tmp_path, server):
    save(swin().state_dict(), tmp_path)
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d")
    loopback = ("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    script = ("-m", "tests.weights.two_ranks", f"{server.url}/weights.pth")
    result = python(*torchrun, *loopback, *script, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert server.requests == ["/weights.pth"]


PEAK = """
import re, sys, vitswin_mm
def memory(name):
    return int(re.search(name + r":\\s+(\\d+) kB", open("/proc/self/status").read())[1]) * 1024
backbone = vitswin_mm.SwinBackbone(embed_dims=96, depths=(2, 2, 8, 2), pretrained=sys.argv[1])
backbone.reset_parameters()
before = memory("VmRSS")
backbone.init_weights()
print(memory("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_load_holds_one_copy_of_the_file(tmp_path):
    """Joining all the queries, keys and values at once would take a quarter more."""
    transformers.SwinModel(transformers.SwinConfig(depths=[2, 2, 8, 2])).save_pretrained(tmp_path)
    growth = int(python("-c", PEAK, tmp_path, check=True).stdout.split()[-1])
    assert growth < 1.1 * (tmp_path / "model.safetensors").stat().st_size


def test_a_backbones_file_as_load_from_fills_the_moving_average_too(tmp_path):
    source, model = swin(embed_dims=16), Regressor(swin(embed_dims=16))
    settings = dict(load_from=save(source.state_dict(), tmp_path))
    settings |= dict(optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.0)))
    runner = regression_runner(model, tmp_path, 1, custom_hooks=[dict(type="EMAHook")], **settings)
    runner.train()
    (average,) = (hook.ema_model.module for hook in runner.hooks if hasattr(hook, "ema_model"))
    assert_same_state(average.backbone, source.state_dict())
