"""The benchmark's peers compute what ours does, and the command reports on them."""

import pytest
import torch

from vitswin_mm.bench import cases
from vitswin_mm.bench.backbone_steps import BackboneSteps
from vitswin_mm.bench.cases import Case
from vitswin_mm.bench.contest import format_table
from vitswin_mm.bench.peers import PEERS
from vitswin_mm.bench.worker import Measurement
from vitswin_mm.cli import main

SMALL_SWIN = dict(embed_dims=16, depths=(2, 2, 1, 1), num_heads=(1, 2, 2, 4), window_size=3)
SMALL_VIT = dict(embed_dims=16, num_layers=4, num_heads=1)


@pytest.fixture
def small(monkeypatch, device):
    def make(family, name):
        size = SMALL_SWIN if family == "swin" else SMALL_VIT
        if family == "vitdet":
            size = size | dict(num_layers=8)
        monkeypatch.setitem(cases.BACKBONES, "small", (family, size))
        return BackboneSteps("small", name, device)

    return make


@pytest.mark.parametrize(("family", "name"), [(f, name) for f in PEERS for name in PEERS[f]])
def test_a_peer_passes_the_check_and_trains(family, name, small):
    subject = small(family, name)
    subject.check()
    reached = []
    next(subject.peer.parameters()).register_hook(reached.append)
    (step,) = subject.steps(Case("small", "200x237", 1, "train", "fp32"))
    step()
    assert reached and reached[0].isfinite().all()


def test_the_check_catches_another_function(small):
    subject = small("swin", "mmdet")
    subject.peer.model.stages[0].blocks[0].ffn.layers[0][1] = torch.nn.Sigmoid()
    with pytest.raises(ValueError, match="outputs differ"):
        subject.check()


def test_table_gives_ratios_and_failures():
    row = {"ours": Measurement(0.002, 3, 2**20), "a": Measurement(0.009, 1, 2**22), "b": "failed"}
    lines = format_table({Case("swin-t"): row}).splitlines()
    assert lines[3] == "| swin-t:800x1333:2:train:bf16 | a | 9.00 | 4 | 1.0 | 4.50x | 0.25 |"
    assert "| b | failed |" in lines[4]


def test_the_command_measures_ours_and_a_peer(capsys):
    main(["bench", "swin-t:32x48:1:train:fp32", "--peers", "torchvision", "--seconds", "0"])
    ours, peer = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[-2:])
    assert (ours[1], peer[1]) == ("ours", "torchvision")
    assert float(ours[2]) > 0 and peer[5].endswith("x")


@pytest.mark.parametrize(
    "arguments",
    [
        ["swin-x"],
        ["swin-t:big"],
        ["swin-t:8x8:0"],
        ["upernet:8x8:2:infer"],
        ["vit-b", "--peers", "tim"],
    ],
    ids=" ".join,
)
def test_a_mistake_is_named(arguments):
    with pytest.raises(SystemExit, match=arguments[-1]):
        main(["bench", *arguments])
