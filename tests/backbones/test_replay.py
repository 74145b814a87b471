"""A backbone that replays CUDA graphs behaves exactly as its twin that does not.

Without a GPU the graphs are imitated, which tests when they are used but not the capture itself.
"""

import copy
import itertools
import pickle
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from tests.backbones.imitated_graphs import imitate_cuda_graphs
from tests.helpers import randomise
from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.backbones import graph_pool, recording

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    if DEVICE == "cpu":
        imitate_cuda_graphs(monkeypatch)


def swin(**options):
    return SwinBackbone(
        embed_dims=32, depths=(2, 2), num_heads=(1, 2), drop_path_rate=0.4, **options
    )


def vit():
    # Few tokens, so that attention's backward pass sums in a fixed order.
    options = dict(family="dinov2", img_size=(42, 70), output_cls_token=True, drop_path_rate=0.4)
    return ViTBackbone(embed_dims=64, num_layers=2, num_heads=2, **options)


def image():
    return torch.randn(3, 3, 42, 70, device=DEVICE)


def loss(outputs):
    return sum(output.float().sin().mean() for output in tree_leaves(outputs))


def one_forward(model, step):
    loss(model(image())).backward()


def assert_twins_agree(model, step, recordings=1, trains=True):
    """Run `step` with an optimizer, and return the model that was allowed to record."""
    model = randomise(model).to(DEVICE)
    twin = copy.deepcopy(model)
    model.cuda_graphs, twin.cuda_graphs = True, False
    results = []
    for each in (model, twin):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(each.parameters(), 0.05, weight_decay=0.1)
        kept = []
        for index in range(8):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
                kept += [step(each, index), [p.grad for p in each.parameters()]]
            optimizer.step()
        results.append([x for x in tree_leaves([kept, list(each.parameters())]) if x is not None])
    for ours, expected in zip(*results, strict=True):
        assert torch.equal(ours, expected)
    assert len(model._replayer._slots[trains].recordings) == recordings
    return model


@pytest.mark.parametrize(
    "make", [swin, lambda: swin(frozen_stages=1), lambda: swin(version=2), vit]
)
def test_training(make):
    def step(model, index):
        outputs = model(image())
        loss(outputs).backward()
        return outputs

    model = assert_twins_agree(make(), step)
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.cpu()):
        assert not duplicate._replayer._slots[True].recordings


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_follows_changes_to_the_weights(mode):
    def step(model, index):
        model.load_state_dict(randomise(swin()).state_dict())
        torch.clear_autocast_cache()
        with mode():
            return model.eval()(image())

    model = assert_twins_agree(swin(), step, trains=False)
    assert not model.train()._replayer._slots[False].recordings


def test_two_forwards_two_backwards_and_accumulation():
    def step(model, index):
        first, second = loss(model(image())), loss(model(image()))
        first.backward(retain_graph=True)
        second.backward()
        first.backward()

    assert_twins_agree(swin(), step)


def test_another_size_in_between():
    def step(model, index):
        loss(model(image()[..., : 33 if index == 5 else 70])).backward()

    assert_twins_agree(swin(), step)


@pytest.mark.parametrize("widths", [(70, 33, 50), (33, 50, 70)])
def test_several_sizes_share_one_pool(widths):
    def step(model, index):
        losses = [loss(model(image()[..., :width])) for width in widths]
        for each in losses:
            each.backward()
        return losses

    model = assert_twins_agree(swin(), step, recordings=3)
    assert len({each.pool for each in model._replayer._slots[True].recordings.values()}) == 1


def test_sizes_that_seldom_repeat_are_not_recorded():
    def step(model, index):
        for width in (70, 20 + index, 40 + index):
            loss(model(image()[..., :width])).backward()

    assert_twins_agree(swin(), step, recordings=0)


def test_deterministic_mode_leaves_the_inputs_as_given(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        assert_twins_agree(swin(), one_forward)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_recording_that_runs_out_of_memory_is_given_up(monkeypatch):
    def no_room(tensor):
        raise torch.cuda.OutOfMemoryError(tensor + 1)

    monkeypatch.setattr(recording, "blank_like", no_room)
    assert_twins_agree(swin(), one_forward, recordings=0)


@pytest.mark.parametrize(("max_split_size", "segments"), [(-1, 1), (2**27, 0)])
def test_one_large_segment_only_where_it_can_be_split(max_split_size, segments, monkeypatch):
    allocated = itertools.count(0, 2**21 + 1)  # so each forward pass seems to keep this much
    monkeypatch.setattr(torch.cuda, "memory_allocated", allocated.__next__)
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda: dict(max_split_size=max_split_size))
    with mock.patch.object(graph_pool, "_allocate", wraps=graph_pool._allocate) as allocate:
        assert_twins_agree(swin(), one_forward)
    assert [call.args[0] for call in allocate.call_args_list].count(2**21 + 1) == segments


def test_another_allocator_gets_no_recording(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    assert_twins_agree(swin(), one_forward, recordings=0)


CHANGES = {
    "eval": lambda model: model.stages[1].eval(),
    "setting": lambda model: setattr(model.stages[1].blocks[1], "drop_path_rate", 0.1),
    "freezing": lambda model: model.norm0.requires_grad_(False),
    "hook": lambda model: model.stages[0].register_forward_hook(lambda *call: call[2] * 2),
    "module": lambda model: setattr(model.stages[0].blocks[0].mlp, "act", torch.nn.ReLU()),
    "storage": lambda model: setattr(model.norm1.weight, "data", model.norm1.weight.data * 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_recording_takes_effect(change):
    def step(model, index):
        if index == 5:
            CHANGES[change](model)
        one_forward(model, index)

    assert_twins_agree(swin(), step, recordings=0)


def test_an_output_that_the_loss_ignores_leaves_its_norm_alone():
    assert_twins_agree(swin(), lambda model, _: loss(model(image())[1]).backward(), recordings=0)


def test_checkpointing_is_not_recorded():
    def step(model, index):
        loss(checkpoint(model, image(), use_reentrant=False)).backward()

    assert_twins_agree(swin(), step, recordings=0)
    assert_twins_agree(swin(with_cp=True), one_forward, recordings=0)
