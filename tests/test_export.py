"""One exported graph serves every size, in torch and in onnxruntime."""

import pytest
import torch

from tests.helpers import assert_all_close, randomise
from vitswin_mm import SwinBackbone, ViTBackbone
from vitswin_mm.cli import main
from vitswin_mm.export import export_onnx, export_program

pytestmark = pytest.mark.skipif(torch.__version__ < "2.8", reason="exporting needs torch 2.8")
onnxruntime = pytest.importorskip("onnxruntime")

SWIN = dict(embed_dims=16, depths=(2, 1), num_heads=(1, 2))
VIT = dict(embed_dims=16, num_layers=2, num_heads=2, img_size=64)
MODELS = {
    "swin": lambda: SwinBackbone(**SWIN, use_abs_pos_embed=True),
    "swin-v2": lambda: SwinBackbone(**SWIN, version=2, window_size=4),
    "vit": lambda: ViTBackbone(**VIT),
    "dinov2-pyramid": lambda: ViTBackbone(**VIT, family="dinov2_reg", pyramid=True, out_indices=-1),
    "dinov3": lambda: ViTBackbone(**VIT, family="dinov3"),
    "vitdet": lambda: ViTBackbone(**VIT, family="vitdet", window_size=3, global_indices=[1]),
}
SIZES = [(1, 3, 112, 112), (2, 3, 61, 150), (4, 3, 9, 33), (1, 3, 1, 2)]


def assert_onnx_equals(path, model):
    session = onnxruntime.InferenceSession(path)
    for image in map(torch.randn, SIZES):
        outputs = session.run(None, {"image": image.numpy()})
        assert_all_close(list(map(torch.from_numpy, outputs)), model(image), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_onnx(name, tmp_path):
    model = randomise(MODELS[name]()).eval()
    assert export_onnx(model, tmp_path / "model.onnx") < 1e-4
    assert_onnx_equals(tmp_path / "model.onnx", model)
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("name", ["swin", "vit", "vitdet"])
def test_torch_export(name, device):
    model = randomise(MODELS[name]()).to(device).eval()
    program = export_program(model)
    assert "vitswin_mm" not in {getattr(n.target, "namespace", "") for n in program.graph.nodes}
    # torch.export, unlike ONNX, refuses a map that is one token wide.
    for size in [*SIZES[:2], (3, 3, 17, 33)]:
        image = torch.randn(size, device=device)
        assert_all_close(program.module()(image), model(image), 1e-5)


def test_the_command_exports_a_detectors_backbone_and_overwrites_nothing(tmp_path):
    model = randomise(SwinBackbone(**SWIN | dict(depths=(1, 1)))).eval()
    torch.save(dict(state_dict=model.state_dict(prefix="backbone.")), tmp_path / "detector.pth")
    command = ["export", str(tmp_path / "detector.pth"), str(tmp_path / "out" / "swin.onnx")]
    main(command)
    assert_onnx_equals(command[-1], model)
    with pytest.raises(SystemExit, match="--force"):
        main(command)
